import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from benchmarks.chains import SEVEN, draw, draw_with_memory, random_chain
from tests.statistics.checks import numbers_in
from truepath_analytics.observations import as_json
from truepath_analytics.reliability import Graph, NotEnoughData, analyse_reliability
from truepath_collector.errors import UserError

CHAIN = SEVEN["coding"]


def capped(runs, limit):
    sequences, outcomes = draw(CHAIN, runs, np.random.default_rng(1))
    return [steps[:limit] for steps in sequences], [
        won and len(steps) <= limit for steps, won in zip(sequences, outcomes, strict=True)
    ]


def test_a_true_chain_is_inconclusive_at_300_runs_and_shows_the_observed_curve():
    report = analyse_reliability(*draw(CHAIN, 300, np.random.default_rng(0)))
    assert (report.audit.verdict, report.curve_source) == ("inconclusive", "observed")
    assert report.curve == report.observed.curve
    assert "does not support a prediction" in report.audit.words
    assert report.audit.timing.runs_needed >= 4_612
    assert report.audit.p_value > 0.05


def test_a_true_chain_passes_with_enough_runs_and_its_band_holds_the_truth():
    report = analyse_reliability(*draw(CHAIN, 20_000, np.random.default_rng(0)), target=0.3)
    assert (report.audit.verdict, report.curve_source) == ("pass", "chain")
    assert report.within.chance.low <= CHAIN.reliability(20) <= report.within.chance.high
    assert report.budget.steps == approx(CHAIN.step_budget(0.3), abs=1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["corrected", "paper"])
def test_memory_is_rejected_at_300_runs(seed, method):
    rng = np.random.default_rng(seed)
    report = analyse_reliability(*draw_with_memory(random_chain(5, rng), 300, rng), method=method)
    assert report.audit.verdict == "fail"


def test_the_papers_tests_match_their_definitions():
    from scipy.stats import ks_2samp

    sequences, outcomes = capped(2_000, 8)
    report = analyse_reliability(sequences, outcomes, method="paper", states="names")
    simulated = draw(report.graph.chain(), 20_000, np.random.default_rng(0))[0]
    expected = ks_2samp([len(steps) for steps in sequences], [len(steps) for steps in simulated]).statistic
    assert report.audit.paper.ks_statistic == approx(expected, abs=0.02)
    # Both orders predict ABAB… perfectly, so only their 2 and 4 parameters differ.
    assert analyse_reliability(["AB"] * 9, [True] * 9, method="paper").audit.paper.delta_aic == approx(4)


def test_a_step_limit_fails_the_chain_and_phases_mend_it():
    report = analyse_reliability(*capped(20_000, 12), step_limit=12)
    assert (report.audit.verdict, report.audit.phased.verdict, report.curve_source) == ("fail", "pass", "phased")
    assert report.curve == approx(report.observed.curve, abs=0.01)
    assert report.success_rate < CHAIN.eventual - 0.05
    assert report.extrapolation.eventual == approx(CHAIN.eventual, abs=0.02)


def test_the_p_value_sees_a_step_limit_in_few_runs():
    assert analyse_reliability(*capped(300, 8)).audit.p_value <= 0.01


def test_the_p_value_is_calibrated_under_censoring():
    rng = np.random.default_rng(0)
    values = [analyse_reliability(*draw(SEVEN["payment"], 100, rng, censored=0.4)).audit.p_value for _ in range(30)]
    assert np.mean(values) == approx(0.5, abs=0.15)


def test_a_mixture_is_audited_by_segment():
    fast = draw(SEVEN["payment"], 10_000, np.random.default_rng(0))
    slow = [("auth",) * 12] * 10_000, [True] * 10_000
    report = analyse_reliability(fast[0] + slow[0], fast[1] + slow[1], segments=["v1"] * 10_000 + ["v2"] * 10_000)
    assert report.audit.verdict == "fail"
    assert [(segment.name, segment.verdict) for segment in report.segments] == [("v1", "pass"), ("v2", "fail")]


def test_one_run():
    report = analyse_reliability([["a", "b"]], [True])
    assert (report.success_rate, report.curve[:2], report.audit.verdict) == (1, (0, 1), "inconclusive")
    assert report.success_interval[0] == approx(0.2065, abs=1e-4)


@pytest.mark.parametrize("won", [True, False])
def test_runs_that_all_end_alike_leave_doubt(won):
    report = analyse_reliability(["AB"] * 10, [won] * 10)
    assert (report.success_rate, report.pass_hat_k[4], report.fixes) == (won, won, ())
    assert report.chain.eventual.high - report.chain.eventual.low > 0.27
    assert (report.budget.steps is None) == (not won)


def test_runs_with_no_steps_end_at_once():
    report = analyse_reliability([[], [], []], [True, True, False])
    assert report.curve[0] == report.chain.band.curve[0] == approx(2 / 3)
    assert report.chain.mean_steps.value == 0


@pytest.mark.parametrize(
    ("outcomes", "reason"), [([None, "unknown"], "records an outcome"), (["censored"], "has ended"), ([], "no runs")]
)
def test_no_outcomes_gives_the_reason(outcomes, reason):
    with pytest.raises(NotEnoughData, match=reason):
        analyse_reliability(["A"] * len(outcomes), outcomes)


@pytest.mark.parametrize(
    "options",
    [{"within": 0}, {"target": 90}, {"tolerance": float("nan")}, {"ks": [0]}, {"method": "x"}, {"step_limit": 0}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UserError):
        analyse_reliability(["A"], [True], **options)


def test_rare_steps_merge_and_reserved_names_stay_steps():
    sequences = [["SUCCESS", f"tool{i}"] for i in range(300)]
    report = analyse_reliability(sequences, [i % 2 == 0 for i in range(300)])
    names = [state.name for state in report.graph.states]
    assert (len(names), names[0], names[-1]) == (201, "SUCCESS (step)", "OTHER")
    assert report.graph.chain().eventual == approx(0.5, abs=0.01)


any_run = st.tuples(
    st.text("ABC", max_size=5), st.sampled_from([True, False, "censored", None]), st.sampled_from(["", "x", "y"])
)


@settings(max_examples=80)
@given(st.lists(any_run, max_size=8), st.sampled_from(["corrected", "paper"]))
@pytest.mark.filterwarnings("error")
def test_any_runs_give_ordered_chances_and_never_nan(runs, method):
    runs = [("AB", False, "x"), *runs][1 if any(isinstance(run[1], bool) for run in runs) else 0 :]
    report = analyse_reliability(*zip(*runs, strict=True), method=method, ks=[9], step_limit=3)
    assert all(np.isfinite(number) for number in numbers_in(report))
    assert all(0 <= a <= b <= c <= 1 for a, b, c in zip(report.curve_low, report.curve, report.curve_high, strict=True))
    assert list(report.curve) == sorted(report.curve)
    assert report.success_bounds[0] - 1e-9 <= report.success_rate <= report.success_bounds[1] + 1e-9
    assert Graph.from_json(orjson.loads(orjson.dumps(as_json(report)))["graph"]) == report.graph
