import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conftest import ROOT
from tests.fidelity.building import call, fetched
from tests.fidelity.simulation import FAULTS, simulate
from truepath.wire import CUT, MASKED
from truepath_analytics.fidelity import Breach, Scorer, grader, load_template
from truepath_analytics.runs.model import Kind, Run

SCORER = Scorer(load_template(ROOT / "examples/templates/payment.yaml"))
runs = st.builds(simulate, st.integers().map(random.Random), st.sampled_from([None, *FAULTS]))


def test_each_planted_fault_is_found_and_blamed_and_no_clean_run_is_flagged():
    rng, seen = random.Random(0), Counter()
    for number in range(10_000):
        fault = rng.choice(list(FAULTS)) if number % 2 else None
        result = SCORER.score(simulate(rng, fault))
        found = [(violation.rule, violation.agent) for violation in result.violations]

        assert found[:1] == ([FAULTS[fault]] if fault else []), (number, fault, found)
        assert result.verdict == ("pass" if fault in (None, "race", "no_receipt") else "fail")
        assert not result.unknown
        # The ledger answers for a debit with no check, too. Otherwise nobody else is blamed.
        assert len({agent for _, agent in found}) <= (2 if fault in ("skip_risk", "skip_auth") else 1), (fault, found)
        seen[fault] += 1
    assert min(seen.values()) > 200


@given(runs, st.randoms(use_true_random=False))
def test_unrelated_calls_never_change_a_score(run, rng):
    noisy = list(run.calls)
    for _ in range(5):
        at = rng.randrange(len(noisy) + 1)
        other = call(
            "search", by="stranger", ok=rng.random() < 0.7, raw=rng.choice(["", '{"payment_id": 1, "amount": 2}'])
        )
        noisy = [
            replace(each, within=each.within + 1) if each.within is not None and each.within >= at else each
            for each in noisy
        ]
        noisy.insert(at, other)

    assert SCORER.score(replace(run, calls=noisy)).grade is SCORER.score(run).grade


def hide(run, rng):
    """The run with some content not captured, cut or masked."""
    ways = [
        lambda text: "",
        lambda text: f'"{MASKED}"',
        lambda text: f'{{"{CUT}": "{CUT}"}}',
        *[lambda text: text] * 12,
    ]
    return replace(
        run,
        calls=[
            each
            if each.kind is Kind.READ
            else replace(each, arguments=rng.choice(ways)(each.arguments), result=rng.choice(ways)(each.result))
            for each in run.calls
        ],
    )


def test_hiding_content_never_makes_up_a_violation():
    rng = random.Random(1)
    for number in range(700):
        result = SCORER.score(hide(simulate(rng), rng))
        assert not result.violations, (number, result.violations)


def test_losing_spans_never_makes_up_a_violation():
    rng = random.Random(2)
    for number in range(500):
        run = simulate(rng)
        result = SCORER.score(replace(run, calls=[each for each in run.calls if rng.random() < 0.8], lost=True))
        assert not result.violations, (number, result.violations)


@pytest.mark.parametrize("room", [grader.MAX_NODES, 40])
def test_the_grader_agrees_with_the_scorer(monkeypatch, room):
    monkeypatch.setattr(grader, "MAX_NODES", room)
    rng, graders, reused = random.Random(3), {}, 0
    for _ in range(400):
        run = simulate(rng, rng.choice([None, *FAULTS]))
        run = hide(run, rng) if rng.random() < 0.3 else run
        shape = tuple((each.kind, each.name, each.agent, each.ok, each.start) for each in run.calls)
        reused += shape in graders

        assert graders.setdefault(shape, SCORER.grader(run))(*fetched(SCORER, run)) is SCORER.score(run).grade
    assert reused > 40


@given(runs)
def test_checking_calls_as_they_come_finds_what_the_score_finds(run):
    history, found = SCORER.history(Run("live")), set()
    for each in run.calls:
        entry = history.add(replace(each, ok=True, result="", end=2**62))
        found |= {
            rule.id for rule, finding in SCORER.check(history, entry, guardable=True) if isinstance(finding, Breach)
        }
        entry.call = each
        history.update(entry)

    guardable = {rule.id for rule in SCORER.template.rules if getattr(rule, "guardable", False)}
    assert found == {violation.rule for violation in SCORER.score(run).violations} & guardable


def test_a_call_in_flight_counts_and_a_removed_one_does_not():
    history = SCORER.history(Run("live"))

    def repeats():
        entry = history.add(replace(call("debit", payment_id="A"), end=2**62))
        return entry, any(
            rule.id == "repeat:debit" and finding is not True for rule, finding in SCORER.check(history, entry)
        )

    (first, first_repeats), (second, second_repeats) = repeats(), repeats()
    history.remove(first)
    history.remove(second)

    assert (first_repeats, second_repeats, repeats()[1]) == (False, True, False)
