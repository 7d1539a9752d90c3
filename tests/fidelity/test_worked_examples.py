import pytest

from tests.fidelity.building import PAYMENT, UNCAPTURED, broken, call, run_of, score
from truepath_analytics.fidelity import Scorer, load_template

PASS, DENY, FAILS = call("risk_check", "pass"), call("risk_check", "deny"), call("risk_check", ok=False)
ALL_THREE = ["missing:risk_check", "order:debit:risk_check", "precondition:debit"]
EXAMPLES = [
    (["auth", PASS, "debit"], 1, [], []),
    (["auth", FAILS, PASS, "debit"], 1, [], []),
    (["auth", DENY], 1, [], ["debit"]),
    ([call("auth", ok=False)], 1, [], ["auth", "risk_check", "debit"]),
    (["auth", PASS, call("debit", ok=False)], 1, [], ["debit"]),
    (["auth", "debit"], 0.266667, ALL_THREE, []),
    (["auth", FAILS, "debit"], 0.416667, ALL_THREE, []),
    (["auth", "debit", PASS], 0.55, ALL_THREE[1:], []),
    (["auth", (PASS, "debit")], 0.55, ALL_THREE[1:], []),
    (["auth", DENY, "debit"], 0.7, ["precondition:debit"], []),
    (["auth", PASS, DENY, "debit"], 0.7, ["precondition:debit"], []),
    (["auth", PASS], 0.809524, ["missing:debit"], []),
    (["auth"], 0.333333, ["missing:risk_check", "missing:debit"], []),
]


@pytest.mark.parametrize(("calls", "fidelity", "rules", "excused"), EXAMPLES)
def test_worked_example(calls, fidelity, rules, excused):
    result = score(PAYMENT, *calls)

    assert result.fidelity == pytest.approx(fidelity, abs=1e-6)
    assert broken(result) == rules
    assert [each.step for each in result.excused] == excused
    assert result.verdict == ("fail" if rules else "pass")
    assert sum(violation.loss for violation in result.violations) == pytest.approx(1 - result.fidelity)


def test_a_result_that_was_not_captured_is_unknown():
    result = score(PAYMENT, "auth", call("risk_check", UNCAPTURED), "debit")

    assert (result.fidelity, result.verdict) == (1, "unknown")
    assert result.unknown == (("precondition:debit", "risk_check.result was not captured"),)


def test_the_smallest_template_loads_unchanged(shared):
    scorer = Scorer(load_template(shared / "templates/standard_payment.yaml"))

    for calls, fidelity, _, _ in EXAMPLES:
        assert scorer.score(run_of(*calls)).fidelity == pytest.approx(fidelity, abs=1e-6)
