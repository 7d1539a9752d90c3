import csv
import gzip
import random
from collections import defaultdict
from dataclasses import replace
from datetime import datetime

import pytest

from tests.conftest import ROOT
from tests.fidelity.building import call, run_of
from truepath_analytics.fidelity import Scorer, discover, load_template, parse_template
from truepath_analytics.runs.model import Call, Kind, Run
from truepath_collector.errors import UserError

DEMO = load_template(ROOT / "console/truepath_console/demo/standard_payment.yaml")
NOISES = {
    "skip_risk": lambda calls, rng: [each for each in calls if each.name != "risk_check"],
    "skip_any": lambda calls, rng: [each for each in calls if each is not calls[rng.randrange(len(calls))]],
    "swap": lambda calls, rng: [*calls[:-2], calls[-1], calls[-2]],
    "repeat": lambda calls, rng: [*calls, calls[-1]],
    "other_agent": lambda calls, rng: [*calls[:-1], replace(calls[-1], agent="intake")],
}


def demo_run(rng, noises):
    """What the demo's agents do in a run that succeeds."""
    payment = {"order_id": f"order-{rng.randrange(60)}", "amount": rng.randrange(10, 10_000)}
    verdict = "deny" if payment["amount"] > 9_400 else "pass"
    calls = [call("auth", "verified", by="intake", customer=f"customer-{rng.randrange(60)}")]
    calls += [call("risk_check", by="risk", ok=False, **payment)] * (rng.random() < 0.08)
    calls += [call("risk_check", verdict, by="risk", **payment)]
    calls += [call("debit", {"receipt": str(payment)}, by="ledger", **payment)] * (verdict == "pass")
    return run_of(*(NOISES[rng.choice(noises)](calls, rng) if rng.random() < 0.05 else calls), outcome="success")


@pytest.mark.parametrize("noises", [list(NOISES), *([name] for name in NOISES)], ids="+".join)
def test_the_demos_rules_are_recovered_through_noise(noises):
    rng = random.Random(0)

    text = discover(demo_run(rng, noises) for _ in range(400))

    draft = parse_template(text)
    extra = {"repeat:auth", "repeat:risk_check"}  # true of the demo's agents, though its template does not ask it
    assert {rule.id for rule in draft.rules} - extra == {rule.id for rule in DEMO.rules}, text
    assert [step.agents for step in draft.steps] == [step.agents for step in DEMO.steps]
    assert draft.steps[2].follows == {"risk_check": ("order_id", "amount")}
    assert draft.steps[2].preconditions[0].source == "risk_check.result == 'pass'"
    assert "not what they should do" in text and text.count("# kept in") >= len(draft.rules)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_draft_from_half_of_a_real_log_passes_the_other_half(shared, shuffled):
    cases = defaultdict(list)
    with gzip.open(shared / "data/process-mining/receipt.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            at = int(datetime.fromisoformat(row["time:timestamp"]).timestamp() * 1000)
            cases[row["case:concept:name"]].append(Call(Kind.STEP, row["concept:name"], start=at, end=at))
    runs = [Run(id, "receipt", calls) for id, calls in cases.items()]
    if shuffled:
        random.Random(0).shuffle(runs)

    scorer = Scorer(parse_template(discover(runs[:717])))

    assert len(scorer.template.rules) >= 10
    assert sum(scorer.score(run).verdict == "pass" for run in runs[717:]) >= 0.95 * 717


def test_any_name_stays_a_name():
    names = ["run", "a*", "x: y # z\n  forbidden: true", "1st", "null", "支払い", "A b", "a-b", "\x1b[2J\x85'\""]
    runs = [run_of(*(call(name, by=name) for name in names))] * 12

    scorer = Scorer(parse_template(discover(runs, name="no: #")))

    assert (scorer.template.name, len(scorer.template.steps)) == ("no: #", len(names))
    assert set(scorer.score(runs[0]).statuses.values()) == {"kept"}
    assert scorer.template.process.matching(Kind.STEP, "anything") == ()


def test_only_successful_whole_runs_teach():
    bad = [run_of("a", outcome="failure"), run_of("a", lost=True), run_of("a", pending=True)] * 20

    assert [step.id for step in parse_template(discover([*bad, run_of("b", outcome="success")])).steps] == ["b"]
    with pytest.raises(UserError, match="nothing to learn"):
        discover(bad)
