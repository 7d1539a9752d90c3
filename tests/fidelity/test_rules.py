"""Each rule: kept, broken (with its blame), unknown and not applicable."""

import pytest

from tests.fidelity.building import UNCAPTURED, blamed, broken, call, handoff, run_of, said, score, scorer_of
from truepath_analytics.fidelity import Judgement, python_rule
from truepath_analytics.runs.model import Call, Kind

MASKED = "[truepath:masked]"


@python_rule
def small_amount(call, run):
    return None if not call.arguments else "100" not in call.arguments or "that is too much"


def culprit(name, result="ok", /, **arguments):
    return call(name, result, by="culprit", **arguments)


# A rule, its template, and a run in which it is kept, broken by "culprit", unknown and not applicable.
CASES = {
    "missing:a": (
        "steps: [{id: a, mandatory: true, per: [id]}, {id: b}]",
        [call("a", id=1), call("b", id=1)],
        [culprit("b", id=1)],
        [call("a", id=MASKED), call("b", id=1)],
        [call("a", ok=False)],
    ),
    "order:b:a": (
        "steps: [{id: a}, {id: b, must_follow: [{step: a, same: [id]}]}]",
        [call("a", id=1), call("a", id=2), call("b", id=1.0)],
        [call("a", id=1), culprit("b", id="1")],
        [call("a", raw=""), call("b", id=1)],
        ["a"],
    ),
    "repeat:a": (
        "steps: [{id: a, max_count: 1, per: [id]}]",
        [call("a", id=1, ok=False), call("a", id=1), call("a", id=2)],
        [call("a", id=1), culprit("a", id=1)],
        [call("a", id=1), call("a", id=MASKED)],
        ["other"],
    ),
    "forbidden:a": (
        "steps: [{id: a, forbidden: true, when: b.result == 'stop'}, {id: b}]",
        [call("b", "stop")],
        [call("b", "stop"), culprit("a", ok=False)],
        [call("b", UNCAPTURED), "a"],
        [call("b", "go"), "a"],
    ),
    "precondition:a:small": (
        "steps: [{id: a, precondition: {small: args.n < 10}}]",
        [call("a", n=9.5)],
        [call("a", n=1), culprit("a", n=10, ok=False)],
        [call("a", raw="")],
        ["other"],
    ),
    "postcondition:a": (
        "steps: [{id: a, postcondition: result.paid == args.n}]",
        [call("a", {"paid": 5.0}, n=5)],
        [culprit("a", {"paid": 6}, n=5)],
        [call("a", UNCAPTURED, n=5)],
        [call("a", n=5, ok=False)],
    ),
    "arguments:a": (
        "steps: [{id: a, arguments: {required: [n], properties: {n: {maximum: 9}}}}]",
        [call("a", n=9)],
        [culprit("a", n=10)],
        [call("a", raw="")],
        ["other"],
    ),
    "agent:a": ("steps: [{id: a, agent: bot}]", ["a"], ["a", culprit("a")], [call("a", by="")], ["other"]),
    "python:a:small_amount": (
        "steps: [{id: a, python: small_amount}]",
        [call("a", n=1)],
        [culprit("a", n=100)],
        [call("a", raw="")],
        ["other"],
    ),
    "contract:*:ledger": (
        "contracts: [{from: '*', to: ledger, schema: {required: [id]}}]",
        [handoff("risk", "ledger", {"id": 1})],
        [handoff("culprit", "ledger", {"ID": 1})],
        [handoff("risk", "ledger")],
        [handoff("ledger", "risk", {})],
    ),
    "consistent:n": (
        "steps: [{id: a}]\nconsistent: [n]",
        [call("a", n=1), handoff("x", "y", {"n": 1.0}), call("a", {"n": 1})],
        [call("a", n=1), handoff("culprit", "y", {"n": 2}), call("a", by="y", n=2)],
        [call("a", n=1), call("a", n=MASKED)],
        ["a"],
    ),
    "recovery:a": (
        "steps: [{id: a, on_error: b, per: [id]}, {id: b}]",
        [call("a", id=1, ok=False), call("a", id=1), call("a", id=2, ok=False), "b"],
        ["b", culprit("a", id=1, ok=False), call("a", id=2), call("b", ok=False)],
        [call("a", id=1, ok=False), call("a", id=MASKED)],
        ["a"],
    ),
}


@pytest.mark.parametrize("rule", CASES)
@pytest.mark.parametrize(("index", "status"), [(1, "kept"), (2, "broken"), (3, "unknown"), (4, "not_applicable")])
def test_status(rule, index, status):
    result = score(CASES[rule][0], *CASES[rule][index])

    assert result.statuses == {rule: status}
    assert blamed(result) == ({rule: "culprit"} if status == "broken" else {})
    assert result.verdict == {"broken": "fail", "unknown": "unknown"}.get(status, "pass")
    assert result.fidelity == {"broken": 0, "unknown": None}.get(status, 1)


@pytest.mark.parametrize(("rating", "status"), [(4, "kept"), (3, "broken"), (None, "unknown")])
def test_judge(rating, status):
    scorer, run = (
        scorer_of("steps: [{id: a, judge: Be fair, when: args.n > 1}]"),
        run_of(call("a", n=1), culprit("a", n=2)),
    )
    [question] = scorer.questions(run)

    result = scorer.score(run, {question.key: Judgement(rating, "Because.")})

    assert result.statuses == {"judge:a": status}
    assert [(v.agent, v.call, v.model_labelled) for v in result.violations] == [("culprit", 1, True)] * (rating == 3)
    assert scorer.score(run).statuses == {"judge:a": "not_applicable"}


def test_a_rating_is_void_once_the_rubric_changes():
    run = run_of("a")
    keys = [
        scorer_of(f"steps: [{{id: a, judge: {judge}}}]").questions(run)[0].key
        for judge in ("Be fair", "{rubric: Be fair, pass_mark: 2}", "Be quick")
    ]

    assert keys[0] == keys[1] != keys[2]


def test_a_python_rule_that_raises_is_unknown():
    @python_rule
    def faulty(call, run):
        return 1 / 0

    assert "ZeroDivisionError" in score("steps: [{id: a, python: faulty}]", "a").unknown[0].reason


SAME = "steps: [{id: a}, {id: b, must_follow: [{step: a, same: [id]}], precondition: a.result.ok}]"


def test_same_reads_the_result_and_binds_the_call_that_matched():
    calls = call("a", {"id": 1, "ok": True}), call("a", {"id": 2, "ok": False})

    assert broken(score(SAME, *calls, call("b", id=1))) == []
    assert broken(score(SAME, *calls, call("b", id=2))) == ["precondition:b"]


@pytest.mark.parametrize(("first", "second"), [({}, {}), ({"id": None}, {"id": None}), ({"id": 1}, {"id": True})])
def test_an_absent_or_different_field_equals_nothing(first, second):
    assert "order:b:a" in broken(score(SAME, call("a", **first), call("b", **second)))


def test_dots_reach_into_a_field():
    template = "steps: [{id: a}, {id: b, must_follow: {step: a, same: order.id}}]"

    assert score(template, call("a", order={"id": 1, "x": 1}), call("b", order={"id": 1})).verdict == "pass"
    assert score(template, call("a", order={"id": 2}), call("b", order={"id": 1})).verdict == "fail"


def test_one_call_may_match_several_steps_but_does_not_precede_itself():
    template = "steps: [{id: seen, match: [get, 'set_*']}, {id: change, match: 'set_*', must_follow: [seen]}]"

    assert broken(score(template, "set_a")) == ["order:change:seen"]
    assert broken(score(template, "get", "set_a", "set_b")) == []


CONSENT = "steps: [{id: user, message: user}, {id: pay, precondition: \"user.text.matches('(?i)yes')\"}]"


def test_messages_are_steps():
    assert score(CONSENT, said("user", "Yes"), said("assistant", "No"), "pay").verdict == "pass"
    assert score(CONSENT, said("user", "Yes"), said("user", "Wait"), "pay").violations[0].values == {
        "user.text": "Wait"
    }
    assert score(CONSENT, "pay").verdict == "fail"
    assert score(CONSENT, said("user", ""), "pay").verdict == "unknown"


def test_a_model_call_with_no_captured_messages_is_unknown():
    assert score(CONSENT, Call(Kind.MODEL, "gpt"), "pay").verdict == "unknown"


def test_a_message_step_has_rules_of_its_own():
    template = "steps: [{id: reply, message: assistant, precondition: \"!text.contains('guarantee')\"}]"

    assert broken(score(template, said("user", "guarantee?"), said("assistant", "I guarantee it"))) == [
        "precondition:reply"
    ]
    assert broken(score(template, said("user", "guarantee?"), said("assistant", "No"))) == []


def test_weights_and_severities():
    template = """
    weights: {completeness: 3, order: 1}
    steps:
      - {id: a, mandatory: true, weight: 3}
      - {id: b, mandatory: true, max_count: 1, severity: critical}
      - {id: c, mandatory: true, severity: advisory, precondition: args.n > 0}
    """
    result = score(template, "b")

    assert result.dimensions == {"completeness": 0.25, "order": 1, "decisions": None, "state": None}
    assert result.fidelity == (3 * 0.25 + 1) / 4
    assert [(v.rule, v.loss) for v in result.violations] == [("missing:a", 0.5625), ("missing:c", 0)]
    assert result.grade.kinds == ("required", "advisory")
    assert (score(template, "a", "b").verdict, score(template, "a", "b", call("c", raw="")).verdict) == ("pass", "pass")


def test_two_agents_that_break_one_rule_share_its_loss():
    result = score("steps: [{id: a, forbidden: true}]", call("a", by="x"), call("a", by="y"), call("a", by="x"))

    assert result.grade.broken == (("forbidden:a", "x", 0.5), ("forbidden:a", "y", 0.5))


def test_a_prevented_call_is_listed_and_costs_nothing():
    blocked = Call(Kind.PREVENTED, "a", agent="bot", result='[{"rule": "forbidden:a", "message": "No."}]')

    result = score("steps: [{id: a, forbidden: true}]", blocked)

    assert (result.fidelity, result.prevented) == (1, (("forbidden:a", "bot", "No.", 0),))
