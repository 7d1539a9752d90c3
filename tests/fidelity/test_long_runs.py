"""Long lists of calls are indexed and answers are remembered. Each is held here to what the plain reading gives."""

import gc
import json
import operator
import random
from dataclasses import replace

import pytest

from tests.fidelity.building import call, run_of, score, scorer_of
from truepath.wire import MASKED
from truepath_analytics.fidelity import Breach
from truepath_analytics.runs.model import Clock, Run, precedes

# Each as CEL, and as Python on the amounts of the calls that precede, oldest first.
CONDITIONS = {
    "size(a.calls) < 20": lambda amounts: len(amounts) < 20,
    "a.args.n < 50": lambda amounts: bool(amounts) and amounts[-1] < 50,
    "a.calls[11].args.n < 50": lambda amounts: len(amounts) > 11 and amounts[11] < 50,
    "a.calls.all(x, x.args.n < 97)": lambda amounts: all(n < 97 for n in amounts),
    "a.calls.exists(x, [3, 4].exists(n, n == x.args.n))": lambda amounts: 3 in amounts or 4 in amounts,
    "a.calls.exists(x, a.calls.exists(y, x.args.n == y.args.n + 90))": lambda ns: any(n + 90 in ns for n in ns),
    "[50].all(top, a.calls.exists(x, x.args.n == top))": lambda amounts: 50 in amounts,
    "a.calls.reverse().slice(0, math.least(3, size(a.calls))).all(x, x.args.n < 80)": (
        lambda amounts: all(n < 80 for n in amounts[-3:])
    ),
}


def crowded_run(rng, timing):
    calls, now = [], 0
    for row in range(120):
        now += rng.choice([0, 10]) if timing == "instants" else 10
        end = now if timing == "instants" else now + rng.choice([5, 5, rng.randrange(900)])
        each = replace(
            call(rng.choice("aab"), ok=rng.random() < 0.8, n=rng.randrange(100)), start=now, end=end, row=row
        )
        if timing == "parts":
            part, other = rng.sample("pq", 2)
            each.clock = Clock(part, now, end, {other: now - 100})
        calls.append(each)
    return Run("run", "test", calls)


@pytest.mark.parametrize("timing", ["overlapping", "instants", "parts"])
@pytest.mark.parametrize("source", CONDITIONS)
def test_a_condition_sees_just_the_calls_that_precede(source, timing):
    scorer = scorer_of(f"steps: [{{id: a}}, {{id: b, match: [a, b], precondition: {json.dumps(source)}}}]")
    rng, outcomes = random.Random(0), set()
    for run in (crowded_run(rng, timing) for _ in range(3)):
        history = scorer.history(run)
        for entry in history.entries:
            earlier = [each for each in run.calls if each.name == "a" and each.ok and precedes(each, entry.call)]
            ((_, finding),) = scorer.check(history, entry)
            outcomes.add(expected := CONDITIONS[source]([json.loads(each.arguments)["n"] for each in earlier]))
            assert finding is True if expected else isinstance(finding, Breach), entry
    assert outcomes == {True, False}


@pytest.mark.parametrize("timing", ["overlapping", "parts"])
def test_a_failure_is_recovered_only_by_a_call_that_follows_it(timing):
    scorer, run = scorer_of("steps: [{id: a, on_error: b}, {id: b}]"), crowded_run(random.Random(1), timing)
    history = scorer.history(run)
    found = [(e.call, finding) for e in history.entries for _, finding in scorer.check(history, e) if not e.call.ok]
    for failed, finding in found:
        assert (finding is True) == any(each.ok and precedes(failed, each) for each in run.calls)
    assert len({finding is True for _, finding in found}) == 2


def test_a_violation_quotes_every_call_though_few_were_needed_to_find_it():
    steps = "steps: [{id: a}, {id: b, precondition: 'a.calls.all(x, x.args.n < 15)'}]"
    (violation,) = score(steps, *(call("a", n=n) for n in range(20)), "b").violations
    assert violation.values == {"a.calls": [{"args": {"n": n}} for n in range(20)]}


def test_a_loop_may_go_over_more_calls_than_cel_would_allow():
    scorer = scorer_of("steps: [{id: a}, {id: b, precondition: 'a.calls.all(x, x.args.n == 1)'}]")
    assert scorer.score(run_of(*[call("a", n=1)] * 11_000, "b")).verdict == "pass"


@pytest.mark.parametrize(
    "loop",
    [
        "all(x, x.args.n.m == 1)",
        "all(x, type(x.args.n.m) == int)",
        "exists(x, has(x.args.k) && x.args.n.m == 1)",
        "all(x, x.args.n.m == 1 && x.args.k == 2)",
        "all(x, size(x.args.n) == 1 && x.args.n.m == 1)",
    ],
)
def test_a_loop_answers_as_if_it_had_seen_no_other_call(loop):
    steps = f"steps: [{{id: a}}, {{id: b, precondition: 'a.calls.{loop}'}}]"
    inner = [{"m": m} for m in (1, 1.0, True, "1", None, 2, [1], MASKED)] + [{"m": 1, "o": 0}, {}, 1, MASKED]
    runs = [run_of(call("a", n=n, **more), "b") for n in inner for more in ({}, {"k": 2}, {"k": 3})]
    seasoned = scorer_of(steps)

    statuses = [seasoned.score(run).statuses for run in runs * 2]

    assert statuses == [scorer_of(steps).score(run).statuses for run in runs] * 2
    assert len({each["precondition:b"] for each in statuses}) > 1


@pytest.mark.parametrize("enabled", [True, False])
def test_scoring_leaves_the_garbage_collector_as_it_was(enabled):
    scorer, run = scorer_of("steps: [{id: a, mandatory: true}]"), run_of(*["a"] * 2000)
    (gc.enable if enabled else gc.disable)()
    try:
        assert scorer.align(run, scorer.score(run)).edit_distance == 0
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.parametrize(("sign", "holds"), [("<", operator.lt), (">=", operator.ge), ("==", operator.eq)])
def test_a_remembered_comparison_is_right_for_every_value(sign, holds):
    scorer = scorer_of(
        f"steps: [{{id: a, precondition: {{x: args.n {sign} 5, y: '5.5 {sign} args.n', z: args.n {sign} args.m}}}}]"
    )
    numbers = [4, 5, 6, 5.0, 5.5, 4.999, -5, 0, 1e300, 2**53 - 1]
    for n, m in ((n, m) for n in numbers for m in numbers):
        statuses = scorer.score(run_of(call("a", n=n, m=m))).statuses.values()
        assert [status == "kept" for status in statuses] == [holds(n, 5), holds(5.5, n), holds(n, m)], (n, m)
    assert scorer.score(run_of(call("a", n="5", m=5))).statuses["precondition:a:x"] != "kept"


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("args.v == 'pass'", "pass\0ed"),
        ("'pass' in args.v", ["pass\0ed"]),
        ("'pass' in args.v", {"pass\0ed": 1}),
        ("args.v.matches('^pass$')", "pass\0ed"),
    ],
)
def test_text_does_not_end_at_a_nul(source, value):
    steps = f"steps: [{{id: a, precondition: {json.dumps(source)}}}]"
    assert score(steps, call("a", v=value)).verdict == "fail"
    assert score(steps, call("a", v=json.loads(json.dumps(value).replace("\\u0000ed", "")))).verdict == "pass"


def test_a_bad_pattern_leaves_the_rule_unknown_and_says_why():
    (unknown,) = score("""steps: [{id: a, precondition: "args.v.matches('(')"}]""", call("a", v="x")).unknown
    assert "invalid regular expression: missing )" in unknown.reason
