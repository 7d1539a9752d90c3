import json
import random

from tests.support import PAYMENT_TEMPLATE, Trace, cli, cli_json, request_of
from truepath_analytics.fidelity import Scorer, parse_template
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.table import Selection
from truepath_console.sources import StoreSource

RULES = """
from truepath_analytics.fidelity import python_rule

@python_rule
def in_office_hours(call, run):
    return True
"""


def test_validate_and_python_rules(tmp_path):
    (tmp_path / "t.yaml").write_text(PAYMENT_TEMPLATE + "    - {id: refund, python: in_office_hours}\n")
    (tmp_path / "rules.py").write_text(RULES)

    refused = cli("template", "validate", tmp_path, status=2, cwd=tmp_path)
    [loaded] = cli_json("template", "validate", tmp_path, env={"TRUEPATH_RULES": str(tmp_path / "rules.py")})

    assert refused.stderr.startswith(f"error: {tmp_path / 't.yaml'}:7: no Python rule 'in_office_hours'")
    assert loaded["rules"][-1]["id"] == "python:refund:in_office_hours"


def test_discover_and_preview_on_stored_runs(server, tmp_path):
    release = {"version": "to-preview"}
    for number in range(20):
        server.send(*Trace(f"preview-{number}").payment(skip_risk=number == 0, **release))
    for number in range(20):
        server.run(f"preview-{number}")
    where = ("--server", server.url, "--workflow", "standard_payment", "--version", release["version"])
    edited = tmp_path / "edited.yaml"
    edited.write_text(
        json.dumps(
            {"workflow_template": {"name": "standard_payment", "steps": [{"id": "risk_check", "agent": "nobody"}]}}
        )
    )

    cli("discover", *where, "-o", tmp_path / "draft.yaml")
    changes = cli_json("template", "preview", edited, *where)

    assert "order:debit:risk_check" in {rule.id for rule in parse_template((tmp_path / "draft.yaml").read_text()).rules}
    assert "already exists" in cli("discover", *where, "-o", edited, status=2).stderr
    assert [each["id"] for each in changes["newly_passing"]] == ["preview-0"]
    assert [each["rules"] for each in changes["newly_failing"]] == [["agent:risk_check"]] * 19
    assert server.run("preview-0")["verdict"] == "fail"


def test_arrival_order_and_repeated_spans_never_change_a_score(store):
    template = parse_template(
        PAYMENT_TEMPLATE.replace("[risk_check]", "[{step: risk_check, same: id}], max_count: 1, per: id")
        + "  consistent: [amount]\n"
    )
    rng, in_order, jumbled = random.Random(0), [], []
    for number in range(60):
        steps = [
            (
                rng.choice(["auth", "risk_check", "debit"]),
                at,
                {"id": rng.randrange(2), "amount": rng.choice([1] * 9 + [2])},
            )
            for at in sorted(rng.choices(range(1, 9), k=rng.randrange(7)))
        ]
        details = [
            {"agent": rng.choice("xy"), "result": rng.choice(["pass", "deny"]), "failed": rng.random() < 0.2}
            for _ in steps
        ]
        for spans, trace in ((in_order, Trace(f"a{number}")), (jumbled, Trace(f"b{number}"))):
            spans.append(trace.workflow())
            for place, ((name, at, arguments), detail) in enumerate(zip(steps, details, strict=True)):
                spans.append(trace.step(name, at + place / 100, arguments=arguments, **detail))
    jumbled += rng.sample(jumbled, len(jumbled) // 2)
    rng.shuffle(jumbled)
    source = StoreSource(store, Library([template]))

    for spans in (in_order, jumbled[::3], jumbled[1::3], jumbled[2::3]):
        source.load([request_of(spans)])

    stored = {
        each.id: (each.fidelity, each.verdict, each.broken, each.unknown) for each in source.summaries(Selection())
    }
    assert all(stored[f"a{number}"] == stored[f"b{number}"] for number in range(60))
    assert len({score[0] for score in stored.values()}) > 10
    assert all(Scorer(template).score(run).fidelity == stored[run.id][0] for run in source.runs(Selection()))
