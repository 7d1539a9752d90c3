"""`check` adds up scores by shape, and reads only a few runs. That must say what reading them all would."""

import random
import time
import uuid

import pytest

from tests.spine.pipeline import Pipeline
from tests.support import PAYMENT_TEMPLATE, SECOND, Server, Trace, cli, cli_json, request_of
from truepath_analytics.fidelity import parse_template
from truepath_analytics.jobs.removal import RemovalJob
from truepath_analytics.runs import table
from truepath_analytics.runs.table import Selection
from truepath_console.reports.fidelity import check_runs
from truepath_console.sources import StoreSource

LIMIT = "    - {id: limit, match: debit, precondition: args.amount < 8, severity: critical}\n"
EDITS = {
    "none": "",
    "presence": "    - {id: receipt, mandatory: true}\n",
    "content": LIMIT,
    "the run": "    - {id: release, match: auth, precondition: run.version == '1'}\n",
    "timeout": "  timeout: 1\n",
}
RULES = """
from truepath_analytics.fidelity import python_rule

@python_rule
def never(call, run):
    return False
"""


def varied(count, workflow="standard_payment"):
    rng = random.Random(0)
    for number in range(count):
        trace = Trace(f"{workflow}-{number}", workflow, began=time.time_ns() - rng.randrange(200, 900) * SECOND)
        for at, name in enumerate(("auth", "risk_check", "debit", "receipt")):
            if rng.random() < 0.85:
                content = {"arguments": {"amount": rng.randrange(10)}, "result": rng.choice(["pass", "pass", "deny"])}
                yield trace.step(name, at + 3 * (rng.random() < 0.1), agent=rng.choice("xy"), **content)
        outcome = rng.choice(["success", "success", "failure", "paused"])
        yield trace.workflow(attributes={"truepath.version": rng.choice("12"), "truepath.outcome": outcome})


@pytest.fixture
def flow(store):
    yield (made := Pipeline(store))
    made.collector.close()


@pytest.mark.parametrize("edit", EDITS)
def test_by_shape_and_in_full_agree(flow, monkeypatch, edit):
    monkeypatch.setattr(table, "_RUNS_A_PAGE", 50)
    monkeypatch.setattr(table, "_SPANS_A_CHUNK", 200)
    monkeypatch.setattr(table, "_BYTES_A_CHUNK", 600)
    stored = flow.send(*varied(120))
    source, template, entries = StoreSource(flow.database), parse_template(PAYMENT_TEMPLATE + EDITS[edit]), []

    quick = check_runs(source, template, Selection(), spans=None, show=5, listed=200)
    full = check_runs(source, template, Selection(), spans=None, show=5, listed=200, on_entry=entries.append)

    assert (quick.totals, quick.listed, quick.examples) == (full.totals, full.listed, full.examples)
    assert sorted(entry["id"] for entry in entries) == sorted(stored) and len(stored) == 120
    failed = sorted((entry for entry in entries if entry["verdict"] == "fail"), key=lambda entry: entry["fidelity"])
    assert [each.run.id for each in quick.shown] == [entry["id"] for entry in failed[:5]]
    assert quick.totals.overall.verdicts["fail"] == len(failed) > 20
    assert quick.notable == sum(bool(entry["violations"] or entry["unknown"]) for entry in entries)
    assert flow.runs() == stored


def test_runs_whose_spans_have_expired(flow, monkeypatch):
    flow.send(*Trace("old").payment(skip_risk=True))
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() + 5 * 86_400 * SECOND)
    flow.send(*Trace("new").payment(skip_risk=True))
    removal = RemovalJob(flow.database, clock=lambda: time.time_ns() / 1e9, keep_spans=3)
    while removal.run():
        pass

    same, edited = (
        check_runs(StoreSource(flow.database), parse_template(PAYMENT_TEMPLATE + edit), Selection(), spans=None, show=1)
        for edit in ("", LIMIT)
    )

    assert [report.totals.overall.verdicts["fail"] for report in (same, edited)] == [2, 1]
    assert [each.run.id for report in (same, edited) for each in report.shown] == ["new", "new"]
    assert set(edited.warnings) - set(same.warnings) == {
        "1 run cannot be scored by this template, as spans have been removed."
    }


def test_a_server_scores_by_a_template_that_it_does_not_hold(server, tmp_path):
    name = uuid.uuid4().hex
    spans = list(varied(30, name))
    server.post(request_of(spans), truepath_import="1").raise_for_status()
    server.run(f"{name}-29")
    (file := tmp_path / "spans.pb").write_bytes(request_of(spans).SerializeToString())
    (rules := tmp_path / "rules.py").write_text(RULES)
    template = tmp_path / "t.yaml"

    # This server has no Python rules, so the command scores by the second template itself.
    for edit in LIMIT, "    - {id: odd, match: auth, python: never}\n":
        template.write_text(PAYMENT_TEMPLATE.replace("standard_payment", name) + edit)
        options = {"status": 1, "env": {"TRUEPATH_RULES": str(rules)}}
        served = cli("check", "--server", server.url, "-t", template, **options)
        assert served.stdout == cli("check", file, "-t", template, **options).stdout
        assert "30 runs" in served.stdout


def test_a_token_that_may_only_read_can_check(tmp_path):
    tokens = cli_json("tokens", "create", "--data", tmp_path / "data")
    (template := tmp_path / "t.yaml").write_text(PAYMENT_TEMPLATE)
    with Server(tmp_path, "--grace", 0) as server:
        server.http.headers["authorization"] = f"Bearer {tokens['admin']}"
        server.send(*Trace("skipped").payment(skip_risk=True))
        server.run("skipped")

        done = cli("check", "--server", server.url, "-t", template, status=1, env={"TRUEPATH_TOKEN": tokens["read"]})

    assert "FAIL  run skipped" in done.stdout and "missing:risk_check" in done.stdout
