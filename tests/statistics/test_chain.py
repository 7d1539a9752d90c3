import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from benchmarks.chains import SEVEN, draw, draw_with_memory, random_chain
from truepath_analytics.reliability import (
    Avoid,
    Chain,
    Fallback,
    Move,
    Retry,
    SetTransition,
    analyse_reliability,
    fit_chain,
    goel_okumoto,
    one_state_reliability,
    repeated_trials,
    state_name,
    what_if,
)
from truepath_analytics.reliability.repeats import beta_binomial
from truepath_collector.errors import UserError

RUNS = ["AB", "ABAB", "AB", "AB"], [True, True, True, False]


def test_unsmoothed_chain_has_the_worked_values():
    chain = fit_chain(*RUNS, "none")
    assert chain.eventual == approx(3 / 4)
    assert chain.curve(4) == approx((0, 3 / 5, 3 / 5, 18 / 25))
    assert chain.reliability(4) == approx(18 / 25)
    assert chain.mean_steps == approx(5 / 2)
    assert [chain.step_budget(target) for target in (0.6, 0.61, 0.76)] == [2, 4, None]


def test_priors_have_the_worked_values():
    assert fit_chain(*RUNS, "laplace").eventual == approx(8 / 13)
    assert fit_chain(*RUNS).eventual == approx(433 / 581)
    assert analyse_reliability(*RUNS, method="paper").chain.eventual.value == approx(8 / 13)
    report = analyse_reliability(*RUNS)
    assert report.chain.eventual.value == approx(433 / 581)
    assert report.success_interval == approx((0.300642, 0.954413), abs=1e-6)


def test_observed_curve_keeps_a_censored_run_at_risk_until_its_last_step():
    report = analyse_reliability(["A", "AA", "AA", "AAA"], [True, "censored", False, True])
    assert report.observed.curve[:3] == approx((0.25, 0.25, 0.625))
    assert report.success_rate == approx(0.625)
    assert report.success_bounds == (0.5, 0.75)


def test_censoring_biases_neither_the_rate_nor_the_chain():
    chain = SEVEN["payment"]
    sequences, outcomes = draw(chain, 20_000, np.random.default_rng(0), censored=0.6)
    report = analyse_reliability(sequences, outcomes)
    assert report.success_rate == approx(chain.eventual, abs=0.01)
    assert report.chain.eventual.value == approx(chain.eventual, abs=0.01)
    assert report.successes / (report.successes + report.failures) < chain.eventual - 0.02


def test_a_state_that_never_exits_is_neither_success_nor_failure():
    runs = ["AB", "AC", "ACCC"], [True, "censored", "censored"]
    chain = fit_chain(*runs, "none")
    assert (chain.eventual, chain.mean_steps, chain.trapped_states) == (approx(1 / 3), None, ("C",))
    assert chain.step_budget(0.5) is None
    assert any("after reaching C" in note for note in analyse_reliability(*runs).notes)


def test_a_chain_must_hold_probabilities():
    with pytest.raises(UserError, match="add up to 1"):
        Chain(("A",), [1, 0, 0], [[0.5, 0.2, 0.2]])


def test_one_state_tends_to_goel_okumoto():
    assert Chain(("A",), [1, 0, 0], [[0.7, 0.2, 0.1]]).reliability(5) == approx(one_state_reliability(0.2, 0.1, 5))
    assert one_state_reliability(1e-4, 1e-8, 10_000) == approx(goel_okumoto(1e-4, 10_000), abs=1e-4)
    assert goel_okumoto(1e-4, 10_000) == approx(1 - math.exp(-1))
    rare = draw(Chain(("A",), [1, 0, 0], [[0.98, 0.02, 0]]), 10_000, np.random.default_rng(0))
    assert analyse_reliability(*rare).goel_okumoto.applies
    assert not analyse_reliability(*RUNS).goel_okumoto.applies


def test_what_if_has_the_worked_values():
    result = what_if(fit_chain(*RUNS, "none"), Move("B", "FAILURE", "A", 0.1))
    assert (result.after, result.first_order, result.bound) == approx((6 / 7, 0.09375, 0.5))


def test_a_fallback_and_a_retry_rescue_their_share_and_cost_a_step():
    chain = Chain(("A",), [1, 0, 0], [[0, 0.6, 0.4]])
    fallback, retry = what_if(chain, Fallback("A", 0.5)), what_if(chain, Retry("A"))
    assert fallback.curve[:2] == approx((0.6, 0.8))
    assert (retry.after, retry.mean_steps_after) == approx((1 - 0.4**2, 1.4))
    assert "optimistic" in retry.words
    assert what_if(chain, Retry("A"), Fallback("retry of A", 0.5)).after == approx(0.92)


def test_retrying_an_error_repeats_the_call_not_the_error():
    error = state_name("pay", ok=False)
    chain = fit_chain([["pay"]] * 3 + [[error]], [True] * 3 + [False], "none")
    assert what_if(chain, Retry(error)).after == approx(1 - 0.25**2)
    assert what_if(chain, Avoid(error, "pay")).after == approx(1)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (Retry("Z"), "no state 'Z'; it has A, B"),
        (Fallback("B", 1.5), "between 0 and 1"),
        (Fallback("B", math.nan), "between 0 and 1"),
        (Move("B", "failure", "A", 0.3), "no more can be moved"),
        (SetTransition("A", "B", 0.5), "only ever leads to B"),
    ],
)
def test_an_impossible_edit_says_why(edit, message):
    with pytest.raises(UserError, match=message):
        what_if(fit_chain(*RUNS, "none"), edit)


@given(st.integers(0, 10_000), st.sampled_from(["s0", "s3", "SUCCESS", "FAILURE"]), st.floats(0, 0.3))
def test_the_bound_holds_for_any_edit(seed, to, chance):
    chain = random_chain(4, np.random.default_rng(seed), exits=(0.3, 0.2))
    result = what_if(chain, SetTransition("s1", to, chance))
    assert result.bound is None or abs(result.gain) <= result.bound + 1e-12
    assert result.gain * result.first_order >= -1e-12


def test_the_best_fix_is_where_most_is_lost():
    error = state_name("pay", ok=False)
    runs = [(["auth", "pay"], True)] * 70 + [(["auth", error], False)] * 25 + [(["auth"], False)] * 5
    best, second = analyse_reliability(*zip(*runs, strict=True)).fixes[:2]
    assert (best.change, best.seen, best.gain) == ("Stop the errors in pay", 25, approx(0.25, abs=0.01))
    assert second.change == "Stop the failures that follow auth"


def test_with_memory_what_ifs_remember_the_step_before():
    """Only runs that came through `bad` fail after `pay`, which a first-order chain cannot see."""
    runs = [(["good", "pay"], True)] * 500 + [(["bad", "pay"], False)] * 500
    sequences, outcomes = zip(*runs, strict=True)
    assert what_if(fit_chain(sequences, outcomes), Avoid("bad", "good")).gain == approx(0, abs=0.01)
    assert analyse_reliability(sequences, outcomes, edits=[Avoid("bad", "good")]).what_if.gain == approx(0.5, abs=0.02)


def test_the_second_order_chain_keeps_the_success_rate():
    rng = np.random.default_rng(0)
    report = analyse_reliability(*draw_with_memory(random_chain(30, rng), 3_000, rng))
    assert len(report.graph.chain().contexts) == 200
    assert report.graph.chain().eventual == approx(report.success_rate, abs=0.01)


def test_repeated_trials_have_the_worked_values():
    repeats = repeated_trials([4, 2, 0], [4, 4, 4], ks=[6])
    assert (repeats.by_k[1].pass_hat, repeats.by_k[1].pass_at) == approx((7 / 18, 11 / 18))
    assert repeats.correlation == approx(5 / 9)
    assert beta_binomial(0.5, repeats.correlation, 3) == approx(1 / 3)
    beyond = repeats.by_k[-1]
    assert (beyond.k, beyond.basis, beyond.pass_hat) == (6, "extrapolated", approx(beta_binomial(0.5, 5 / 9, 6)))


def test_without_repeats_pass_k_is_only_a_bound():
    report = analyse_reliability(*RUNS)
    assert report.pass_hat_k[2] == approx(0.75**2)
    assert report.repeats.by_k[1].basis == "bound"
    assert "lower bound" in report.repeats.words


def test_retries_until_success_are_not_mistaken_for_trials():
    repeats = repeated_trials([1] * 100, [1] * 80 + [2] * 16 + [3] * 4)
    assert [row.pass_hat for row in repeats.by_k[:2]] == approx([0.8, 0.64])


def test_repeats_of_a_task_widen_the_interval():
    outcomes = [task < 10 for task in range(20) for _ in range(10)]
    alone = analyse_reliability(["A"] * 200, outcomes).success_interval
    by_task = analyse_reliability(["A"] * 200, outcomes, [i // 10 for i in range(200)]).success_interval
    assert alone == approx((0.43, 0.57), abs=0.01)
    assert by_task == approx((0.3, 0.7), abs=0.02)
