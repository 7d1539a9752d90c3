from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from benchmarks.compare_study import simulate, verdicts
from tests.statistics.checks import numbers_in
from truepath_analytics.compare import Trial, compare_versions
from truepath_collector.errors import UserError

GOOD = Trial(steps="AB", success=True, fidelity=1.0, kept=["order"])


def by_name(comparison):
    return {measure.name: measure for measure in comparison.measures}


@pytest.mark.parametrize("tasks", [None, 25])
def test_equal_versions_seldom_fail(tasks):
    noisy = {"success": 0.5, "noise": 0.2}
    assert verdicts(np.random.default_rng(0), 100, 100, tasks=tasks, baseline=noisy)["fail"] <= 0.05


def test_a_step_skipped_in_5_percent_of_500_runs_fails():
    assert verdicts(np.random.default_rng(0), 40, 500, candidate={"skip": 0.05})["fail"] >= 0.9


def test_equal_versions_of_5000_runs_pass():
    assert verdicts(np.random.default_rng(0), 5, 5_000)["pass"] >= 0.8


def test_a_few_perfect_runs_prove_nothing_and_the_runs_asked_for_are_enough():
    few = compare_versions([GOOD] * 10, [GOOD] * 10)
    assert few.verdict == "inconclusive"
    assert f"{few.more_runs} more runs" in few.words
    assert compare_versions(*[[GOOD] * (10 + few.more_runs)] * 2).verdict == "pass"
    assert compare_versions(*[[GOOD] * (5 + few.more_runs)] * 2).verdict == "inconclusive"


def test_the_upper_bound_is_newcombes():
    """His example: 56/70 against 48/80 differ by 0.2, from 0.0524 to 0.3339."""
    old, new = ([Trial(success=i < won) for i in range(runs)] for won, runs in ((48, 80), (56, 70)))
    measure = compare_versions(old, new).measures[0]
    assert (measure.change, measure.high) == approx((0.2, 0.3339), abs=0.002)


def test_pairing_finds_one_broken_task_among_tasks_that_differ():
    old = [Trial(success=task < 10, task_id=str(task)) for task in range(20) for _ in range(20)]
    new = [replace(trial, success=False) if trial.task_id == "0" else trial for trial in old]
    assert compare_versions(old, new).verdict == "fail"
    assert compare_versions(*([replace(t, task_id="") for t in side] for side in (old, new))).verdict == "inconclusive"


def test_a_different_mix_of_tasks_is_not_a_regression():
    easy, hard = Trial(success=True, task_id="easy"), Trial(success=False, task_id="hard")
    assert by_name(compare_versions([easy] * 900 + [hard] * 300, [easy] * 300 + [hard] * 900))["success"].change == 0


def test_paths_that_scatter_fail_on_reproducibility_alone():
    old = [Trial("ABCD", True, task_id=str(i // 4)) for i in range(400)]
    new = [replace(trial, steps="ABDC") if i % 2 else trial for i, trial in enumerate(old)]
    measures = by_name(compare_versions(old, new))
    assert {name for name, measure in measures.items() if measure.verdict == "fail"} == {"reproducibility"}
    assert (measures["pass^4"].candidate, measures["pass^4"].tolerance) == approx((1, 0.08))


def test_one_new_critical_violation_fails_but_an_old_one_is_judged_by_its_rate():
    bad = Trial(success=True, fidelity=0.5, broken=["order"], id="run-7")
    assert compare_versions([GOOD] * 999, [GOOD] * 999 + [bad]).verdict == "pass"
    found = compare_versions([GOOD] * 999, [GOOD] * 999 + [bad], critical=["order"])
    assert (found.verdict, found.new_critical[0].examples) == ("fail", ("run-7",))
    assert compare_versions(*[[GOOD] * 999 + [bad]] * 2, critical=["order"]).verdict == "pass"


@pytest.mark.parametrize("blind", [replace(GOOD, kept=[], unknown=["order"]), replace(GOOD, success=None)])
def test_a_candidate_that_stopped_reporting_cannot_pass(blind):
    found = compare_versions([GOOD] * 999, [blind] * 999)
    assert found.verdict == "inconclusive"
    assert "unknown in every run of the candidate" in found.words


def test_runs_that_hang_cannot_pass_on_the_rest():
    found = compare_versions([GOOD] * 999, [GOOD] * 800 + [replace(GOOD, success=None)] * 200)
    assert (found.verdict, found.words.endswith("fell from 100.0% to 80.0%.")) == ("inconclusive", True)


def test_a_rule_that_neither_version_can_show_is_named():
    blind = [replace(GOOD, unknown=["precondition"])] * 200
    assert "not compared: precondition" in compare_versions(blind, blind).notes[0]


def test_an_improvement_passes():
    rng = np.random.default_rng(0)
    assert compare_versions(simulate(rng, 500, noise=0.1, success=0.8), simulate(rng, 500)).verdict == "pass"


@pytest.mark.parametrize(
    ("baseline", "options", "message"),
    [
        ([], {}, "baseline has no runs"),
        ([GOOD], {"tolerance": 0}, "tolerance"),
        ([GOOD], {"confidence": 95}, "confidence"),
        ([GOOD], {"k": 3}, "needs 3 finished runs"),
        ([Trial(fidelity=7)], {}, "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(baseline, options, message):
    with pytest.raises(UserError, match=message):
        compare_versions(baseline, [GOOD], **options)


any_trials = st.lists(
    st.builds(
        Trial,
        steps=st.text("AB", max_size=2),
        success=st.none() | st.booleans(),
        fidelity=st.floats(0, 1),
        broken=st.sets(st.sampled_from("xy")),
        unknown=st.sets(st.just("y")),
        task_id=st.sampled_from(["", "a", "b"]),
    ),
    min_size=1,
    max_size=6,
)


@given(any_trials, any_trials)
@pytest.mark.filterwarnings("error")
def test_any_runs_give_an_interval_around_the_change_and_never_nan(old, new):
    found = compare_versions(old, new)
    assert all(np.isfinite(number) for number in numbers_in(found))
    assert all(each.low <= each.change <= each.high for each in found.measures if each.change is not None)
    assert compare_versions(old, old).verdict != "fail"
