"""Whether the chain describes the runs well enough to predict with, and the remedies when it does not.

Both checks are effect sizes. A significance test would reject a harmless misfit in a million runs, and accept a
gross one in fifty.
"""

from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np

from truepath_analytics.reliability.chain import Chain, normalised, smoothed, solve_stack
from truepath_analytics.reliability.corpus import CENSORED, Corpus, Ints, tally
from truepath_analytics.reliability.memory import Memory, check_memory
from truepath_analytics.reliability.observed import Observed, aalen_johansen, ended_by_length, largest_gap
from truepath_analytics.reliability.paper import PaperTests, paper_tests
from truepath_analytics.reliability.phases import phased_curves
from truepath_analytics.reliability.simulation import walk

Verdict = Literal["pass", "fail", "inconclusive"]

PHASES = (4, 8, 16, 32)
_REPLICATES = 199
_FEWEST_REPLICATES = 39
_MOST_RUNS_FOR_P_VALUE = 10_000
_WORK_FOR_P_VALUE = 20_000_000  # simulated moves


@dataclass(frozen=True)
class Timing:
    verdict: Verdict
    gap: float  # between the model's curves and the observed ones, at the worst step
    noise: float
    tolerance: float
    phases: int
    runs_needed: int | None  # in all, for a verdict, if the gap stays as it is


@dataclass(frozen=True)
class Audit:
    verdict: Verdict  # on the first-order chain
    supports_curve: bool  # whether that chain, or its phased remedy, may stand in for the observed curve
    words: str
    remedies: tuple[str, ...] = ()
    timing: Timing | None = None
    p_value: float | None = None  # how often runs drawn from the chain fit it this badly
    memory: Memory | None = None
    phased: Timing | None = None
    paper: PaperTests | None = None


def audit_chain(
    corpus: Corpus,
    chain: Chain,
    observed: Observed,
    tolerance: float,
    groups: Ints,
    rng: np.random.Generator,
    remedy: bool = True,
) -> Audit:
    """Without `remedy`, only what the verdict needs is worked out."""
    timing = _timing(corpus, chain, observed, tolerance, 1)
    memory = check_memory(corpus, groups)
    p_value = _p_value(corpus, chain, timing.gap, rng) if remedy else None
    # Phases that no evidence calls for would only fit the noise.
    suspect = timing.verdict == "fail" or memory.flagged or p_value is None or p_value <= 0.05
    phased = None
    if remedy and timing.verdict != "pass" and timing.gap > tolerance / 2 and suspect:
        tried: list[Timing] = []
        while len(tried) < len(PHASES) and not (tried and tried[-1].gap <= tolerance / 2):
            tried.append(_timing(corpus, chain, observed, tolerance, PHASES[len(tried)]))
        phased = min(tried, key=lambda candidate: candidate.gap)

    remedies = []
    if phased:
        outcome = {"pass": "which passes", "fail": "which still fails", "inconclusive": "too few runs to certify it"}
        remedies.append(
            f"Letting transitions change over {phased.phases} phases of a run leaves a gap of {phased.gap:.3f}: "
            f"{outcome[phased.verdict]}."
        )
    if memory.flagged:
        remedies.append("What-ifs and fixes use states that remember the step before.")
    supported = timing.verdict == "pass" or (phased is not None and phased.verdict == "pass")
    verdict: Verdict = "fail" if memory.flagged else timing.verdict
    words = _words(timing, memory, p_value, supported, 1 < corpus.tasks < corpus.runs)
    return Audit(verdict, supported, words, tuple(remedies), timing, p_value, memory, phased)


def audit_as_published(corpus: Corpus, chain: Chain, rng: np.random.Generator) -> Audit:
    tests = paper_tests(corpus, chain, rng)
    words = (
        f"The published tests {'accept' if tests.accepted else 'reject'} the chain: KS p = {tests.ks_p_value:.3g} on "
        f"run lengths (needs more than 0.05), ΔAIC = {tests.delta_aic:,.1f} (needs more than 0)."
    )
    return Audit("pass" if tests.accepted else "fail", tests.accepted, words + _shown(tests.accepted), paper=tests)


def _timing(corpus: Corpus, chain: Chain, observed: Observed, tolerance: float, phases: int) -> Timing:
    gap = float(largest_gap(*phased_curves(corpus, chain, phases, len(observed.curves) - 1), observed.curves))
    if gap + observed.noise <= tolerance:
        return Timing("pass", gap, observed.noise, tolerance, phases, None)
    if gap - observed.noise > tolerance:
        return Timing("fail", gap, observed.noise, tolerance, phases, None)
    # A gap within the noise is mostly noise, and will shrink with it.
    shrink = (gap + observed.noise) / tolerance
    if gap > observed.noise:
        shrink = observed.noise / max(abs(gap - tolerance), tolerance / 4)
    needed = max(corpus.runs + 1, ceil(corpus.runs * shrink**2))
    return Timing("inconclusive", gap, observed.noise, tolerance, phases, needed)


def _p_value(corpus: Corpus, chain: Chain, gap: float, rng: np.random.Generator) -> float | None:
    """A parametric bootstrap that refits each simulated corpus, censored as the real one is. None if too costly."""
    m, n, real = len(corpus.states), corpus.runs, ended_by_length(corpus)
    steps = 4 * len(real) + 50
    work = float(corpus.weights @ (corpus.lengths + 1)) + steps * (m + 10) ** 2 / 50
    replicates = min(_REPLICATES, int(_WORK_FOR_P_VALUE / work))
    if n >= _MOST_RUNS_FOR_P_VALUE or replicates < _FEWEST_REPLICATES:
        return None

    cut_off = real[:, CENSORED] / real.sum(1)[::-1].cumsum()[::-1]
    size = (m + 1) * (m + 2)
    counts = np.zeros(replicates * size)
    ended = np.zeros((replicates, steps + 2, 3))
    arrived, step = np.full(replicates, float(n)), -1
    for step, (going, source, target) in enumerate(walk(chain, replicates * n, rng, steps, cut_off)):
        replicate = going // n
        np.add.at(counts, replicate * size + source * (m + 2) + target, 1.0)
        fates = tally(replicate * 3 + np.maximum(target - m + 1, 0), None, replicates, 3)
        ended[:, step, :CENSORED], ended[:, step, CENSORED] = fates[:, 1:], arrived - fates.sum(1)
        arrived = fates[:, 0]
    ended[:, step + 1, CENSORED] = arrived
    refitted = normalised(smoothed(counts.reshape(replicates, m + 1, m + 2), "pooled"))
    curves, limits, _ = solve_stack(refitted, step + 1)
    gaps = largest_gap(curves, limits, aalen_johansen(ended[:, : step + 2]))
    return (1 + int((gaps >= gap - 1e-12).sum())) / (replicates + 1)


def _words(timing: Timing, memory: Memory, p_value: float | None, supported: bool, by_task: bool) -> str:
    gap = f"{timing.gap:.3f} from the observed one at the worst step, give or take {timing.noise:.3f}"
    lacking = "tasks" if by_task else "runs"
    sentences = [
        {
            "pass": f"The chain's curve is {gap}: within the tolerance of {timing.tolerance:g}.",
            "fail": f"The chain's curve is {gap}: beyond the tolerance of {timing.tolerance:g}.",
            "inconclusive": f"The chain's curve is {gap}. Judging that against the tolerance of "
            f"{timing.tolerance:g} needs more {lacking}: about {timing.runs_needed or 0:,} runs in all.",
        }[timing.verdict]
    ]
    if timing.verdict == "inconclusive" and p_value is not None and p_value <= 0.05:
        sentences.append(f"Chance alone would seldom leave such a gap (p = {p_value:.3f}).")
    if memory.flagged:
        sentences.append("The next step depends on more than the current one, which a first-order chain ignores.")
    return " ".join(sentences) + _shown(supported)


def _shown(supported: bool) -> str:
    return "" if supported else " The audit does not support a prediction, so the curve shown is the observed one."
