"""`when`, `per`, excusals, blame for a missing step, races, and runs that are not whole."""

from dataclasses import replace
from itertools import permutations

import pytest

from tests.fidelity.building import PAYMENT, UNCAPTURED, blamed, broken, call, handoff, read, run_of, score, scorer_of
from truepath_analytics.runs.model import Call, Clock, Kind, Run

PASS, DENY = call("risk_check", "pass"), call("risk_check", "deny")
CONFIRM = """
steps:
  - {id: confirm, mandatory: true, when: debit.args.amount > 50000}
  - {id: debit, must_follow: [confirm]}
"""
BIG, SMALL = call("debit", amount=90_000), call("debit", amount=100)
BATCH = """
steps:
  - {id: auth, mandatory: true}
  - {id: risk_check, mandatory: true, per: [id], must_follow: [auth]}
  - {id: confirm, mandatory: true, per: [id], when: debit.args.amount > 50000}
  - id: debit
    mandatory: true
    per: [id]
    max_count: 1
    must_follow: [risk_check, confirm]
    precondition: risk_check.result == 'pass'
"""
CHECKED = ("auth", call("risk_check", "pass", id="A"), call("risk_check", "deny", id="B"))


@pytest.mark.parametrize(
    ("calls", "rules"),
    [
        ([SMALL], []),
        (["confirm", BIG, SMALL], []),
        ([SMALL, "confirm", BIG], []),
        ([BIG, SMALL], ["missing:confirm", "order:debit:confirm"]),
        ([BIG, "confirm", SMALL], ["order:debit:confirm"]),
        ([replace(BIG, ok=False)], ["missing:confirm", "order:debit:confirm"]),
    ],
)
def test_when(calls, rules):
    assert broken(score(CONFIRM, *calls)) == rules


def test_an_unknown_when_matters_only_if_the_rule_would_be_broken():
    assert score(CONFIRM, call("debit", raw="")).verdict == "unknown"
    assert score(CONFIRM, "confirm", call("debit", raw="")).verdict == "pass"


def test_when_can_read_the_run():
    template = "steps: [{id: kyc, mandatory: true, when: run.input.new && run.region == 'EU'}]"

    assert score(template, input='{"new": true}', attributes={"region": "EU"}).verdict == "fail"
    assert score(template, input='{"new": true}', attributes={"region": "US"}).verdict == "pass"
    assert score(template, attributes={"region": "EU"}).verdict == "unknown"


@pytest.mark.parametrize(
    ("calls", "rules"),
    [
        ([call("debit", id="A", amount=1)], []),
        ([call("debit", id="A", amount=1), call("debit", id="B", amount=1)], ["precondition:debit"]),
        ([], ["missing:debit"]),
        ([call("debit", id="A", amount=1, ok=False)], []),
        ([call("debit", id="A", amount=1)] * 2, ["repeat:debit"]),
        ([call("confirm", id="B"), call("debit", id="A", amount=60_000)], ["missing:confirm", "order:debit:confirm"]),
        ([call("confirm", id="A"), call("debit", id="A", amount=60_000)], []),
        (
            [call("debit", id="A", amount=1), call("debit", id="C", amount=1)],
            ["missing:risk_check", "order:debit:risk_check", "precondition:debit"],
        ),
    ],
)
def test_batches(calls, rules):
    assert broken(score(BATCH, *CHECKED, *calls)) == rules


def test_a_batch_names_the_value():
    result = score(BATCH, *CHECKED)

    assert result.violations[0].message == 'debit for id "A" is mandatory but was skipped'
    assert 'id "B"' in result.excused[0].reason


def test_a_failed_check_excuses_only_its_own_payment():
    calls = "auth", call("risk_check", id="A", ok=False), call("risk_check", "pass", id="B")

    assert broken(score(BATCH, *calls, call("debit", id="B", amount=1))) == []
    assert score(BATCH, *calls).violations[0].values == {"id": "B"}


def test_going_on_past_a_failure_is_not_stopping():
    assert "missing:auth" in broken(score(PAYMENT, call("auth", ok=False), "debit"))


def test_an_unknown_precondition_makes_missing_unknown():
    assert score(PAYMENT, "auth", call("risk_check", UNCAPTURED)).statuses["missing:debit"] == "unknown"


@pytest.mark.parametrize(("result", "status"), [("deny", "not_applicable"), ("pass", "broken")])
def test_a_precondition_excuses_only_if_it_is_false_without_the_call(result, status):
    template = "steps: [{id: a}, {id: b, mandatory: true, precondition: args.n > 0 && a.result == 'pass'}]"

    assert score(template, call("a", result)).statuses["missing:b"] == status


def test_a_step_that_was_not_called_for_excuses_nothing():
    template = """
    steps:
      - {id: check}
      - {id: review, when: check.result == 'odd', precondition: check.result == 'odd'}
      - {id: pay, mandatory: true, must_follow: [review]}
    """
    assert broken(score(template, call("check", "fine"))) == ["missing:pay"]
    assert broken(score(template, call("check", "odd"), call("review", ok=False))) == []


def agent(name):
    return Call(Kind.AGENT, name, agent=name)


AUTH, DEBIT = call("auth", by="intake"), call("debit", by="ledger")


@pytest.mark.parametrize(
    ("calls", "rule", "culprit"),
    [
        ([AUTH, agent("risk"), agent("ledger"), DEBIT], "missing:risk_check", "risk"),
        ([AUTH, handoff("intake", "risk"), handoff("intake", "ledger"), DEBIT], "missing:risk_check", "risk"),
        ([AUTH, handoff("intake", "ledger"), DEBIT], "missing:risk_check", "ledger"),
        ([AUTH, call("risk_check", by="risk", ok=False), DEBIT], "missing:risk_check", "risk"),
        ([agent("intake"), agent("risk"), replace(PASS, agent="risk"), DEBIT], "missing:auth", "intake"),
        ([AUTH, replace(PASS, agent="risk"), handoff("risk", "ledger")], "missing:debit", "ledger"),
        ([AUTH, replace(PASS, agent="risk"), call("log", by="logger")], "missing:debit", "risk"),
        ([AUTH, agent("risk"), agent("ledger")], "missing:risk_check", "risk"),
        ([AUTH, agent("risk"), agent("ledger")], "missing:debit", "ledger"),
    ],
)
def test_who_was_in_control(calls, rule, culprit):
    assert blamed(score(PAYMENT, *calls))[rule] == culprit


def test_the_declared_agent_owes_a_missing_step():
    assert blamed(score("steps: [{id: a, mandatory: true, agent: owner}]", "other")) == {"missing:a": "owner"}


def test_the_first_wrong_step():
    result = score(PAYMENT, "auth", "debit")

    assert (result.first_wrong_step, result.first_wrong_call) == ("risk_check", 1)


RACE = """
steps:
  - {id: balance}
  - {id: debit, must_follow: [balance], precondition: balance.result >= args.n, on_error: refund}
  - {id: refund}
"""


def raced(debit, *between, seen="2"):
    return score(
        RACE, call("balance", 5), read("account", "1", 0), *between, debit, read("account", seen, 2 + len(between))
    )


@pytest.mark.parametrize(
    ("debit", "rule"), [(call("debit", n=9), "precondition:debit"), (call("debit", n=1, ok=False), "recovery:debit")]
)
def test_a_race_blames_nobody(debit, rule):
    result = raced(debit)

    assert [(v.rule, v.cause, v.agent, v.loss) for v in result.violations] == [(rule, "external", "", 0)]
    assert (result.fidelity, result.verdict, result.grade.kinds) == (1, "pass", ("external",))
    assert blamed(raced(debit, seen="1")) == {rule: "bot"}
    assert blamed(raced(debit, read("account", "2", 0, Kind.WRITE))) == {rule: "bot"}


def test_a_failed_call_that_rests_on_a_stale_read_is_reported():
    result = score(PAYMENT, "auth", PASS, read("k", "1", 1), call("debit", ok=False), read("k", "2", 3))

    assert [(v.rule, v.cause) for v in result.violations] == [("race:debit", "external")]


def test_acting_against_a_fresh_read_is_no_race():
    calls = call("balance", 99), read("k", "1", 0), call("balance", 5), read("k", "2", 2), call("debit", n=9)

    assert blamed(score(RACE, *calls)) == {"precondition:debit": "bot"}


def test_lost_spans_leave_only_a_calls_own_faults():
    template = PAYMENT + "  - {id: refund, agent: clerk, precondition: args.n < 5}"

    result = score(template, "auth", "debit", call("refund", n=9), lost=True)

    assert broken(result) == ["agent:refund", "precondition:refund"]
    assert [each.rule for each in result.unknown] == [
        "missing:risk_check",
        "order:debit:risk_check",
        "precondition:debit",
    ]


def test_a_pending_run_is_broken_only_where_nothing_outstanding_could_mend_it():
    waiting = handoff("intake", "risk", claimed=False)

    assert score(PAYMENT, "auth", pending=True).verdict == "unknown"
    assert score(PAYMENT, "auth", waiting, "debit", pending=True).verdict == "unknown"
    assert broken(score(PAYMENT, "auth", "debit", waiting, pending=True)) == [
        "order:debit:risk_check",
        "precondition:debit",
    ]


@pytest.mark.parametrize(("gap", "verdict"), [(1, "unknown"), (9, "fail")])
def test_an_order_that_only_skewed_clocks_contradict_is_unknown(gap, verdict):
    auth, debit, risk = run_of("auth", "debit", PASS).calls
    late = replace(risk, host="b", start=gap * 10**9, end=gap * 10**9 + 5)

    assert (
        scorer_of(PAYMENT).score(Run("r", calls=[replace(auth, host="a"), replace(debit, host="a"), late])).verdict
        == verdict
    )


def test_causality_beats_clocks():
    calls = [
        replace(call("auth"), start=900, end=910, clock=Clock("a", 1, 2, {})),
        replace(PASS, start=500, end=510, clock=Clock("b", 1, 2, {"a": 3})),
        replace(call("debit"), start=100, end=110, clock=Clock("a", 5, 6, {"b": 3})),
    ]

    assert scorer_of(PAYMENT).score(Run("r", calls=calls)).verdict == "pass"


@pytest.mark.parametrize("calls", list(permutations([call("auth"), PASS, call("debit")])))
def test_instants_that_a_coarse_clock_cannot_tell_apart_keep_any_order(calls):
    template = PAYMENT + "  - {id: first, match: debit, precondition: size(auth.calls) == 1 && size(debit.calls) == 0}"

    assert scorer_of(template).score(Run("r", calls=list(calls))).verdict == "pass"
