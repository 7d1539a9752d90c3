"""The whole pipeline: states, chain, audit, intervals, repeated trials and fixes."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from truepath_analytics.reliability.audit import audit_as_published, audit_chain
from truepath_analytics.reliability.chain import MAX_STEPS, NEGLIGIBLE, Chain, Prior, goel_okumoto
from truepath_analytics.reliability.corpus import (
    CENSORED,
    FAILED,
    OTHER,
    SUCCEEDED,
    UNKNOWN,
    Corpus,
    Floats,
    Ints,
    Result,
    build_corpus,
    usable,
)
from truepath_analytics.reliability.edits import Edit, rank_fixes, what_if
from truepath_analytics.reliability.graph import Graph
from truepath_analytics.reliability.intervals import Estimate, IntervalMethod, chain_bounds, wilson, wilson_bounds
from truepath_analytics.reliability.observed import Observed, extended, observe
from truepath_analytics.reliability.phases import phased_curves
from truepath_analytics.reliability.repeats import repeated_trials
from truepath_analytics.reliability.results import (
    Band,
    Budget,
    CurveSource,
    Extrapolation,
    FirstOrder,
    GoelOkumoto,
    Method,
    Reliability,
    Segment,
    Within,
)
from truepath_analytics.reliability.states import cluster_by_rules
from truepath_collector.errors import UserError

_LONGEST_USUAL_CURVE = 200
_EXACT_INTERVALS_FROM = 500
_MOST_SEGMENTS = 8


def analyse_reliability(
    sequences: Iterable[Sequence[str]],
    outcomes: Iterable[Result],
    task_ids: Iterable[Hashable] | None = None,
    *,
    segments: Sequence[str] | None = None,
    method: Method = "corrected",
    states: Literal["names", "features"] = "names",
    intervals: IntervalMethod | None = None,
    within: int = 20,
    target: float | None = None,
    ks: Iterable[int] = (),
    tolerance: float = 0.02,
    step_limit: int | None = None,
    edits: Sequence[Edit] = (),
    seed: int = 0,
) -> Reliability:
    """How reliable some runs are, from each one's step names and outcome.

    An outcome is True or "success", False or "failure", "censored" for a run that has not ended, and None or
    "unknown" when none was recorded. Raises NotEnoughData when no run has ended with an outcome.
    """
    _check_options(method, within, target, tolerance, step_limit)
    everything = build_corpus(sequences, outcomes, task_ids)
    corpus, silhouette = usable(everything), None
    if corpus.states and states == "features":
        corpus, clusters = cluster_by_rules(corpus, seed)
        silhouette = clusters.silhouette
    prior: Prior = "laplace" if method == "paper" else "pooled"
    rng = np.random.default_rng(seed)
    groups = corpus.groups(rng)
    counts = corpus.counts()
    chain = Chain.from_counts(corpus.states, counts, prior)
    observed = observe(corpus, tolerance, groups, rng)
    if method == "paper":
        audit = audit_as_published(corpus, chain, rng)
    else:
        audit = audit_chain(corpus, chain, observed, tolerance, groups, rng)

    longest = len(observed.curves) - 1
    steps = max(within, min(longest, _LONGEST_USUAL_CURVE))
    effective = extended(observed.effective_runs, steps)
    seen = extended(observed.curves[:, 0], steps)
    modelled = phased_curves(corpus, chain, audit.phased.phases if audit.phased else 1, max(steps, longest))[0][:, 0]
    rate = wilson(observed.success_rate, observed.effective_total)
    intervals = intervals or ("bootstrap" if 1 < corpus.tasks < corpus.runs else "dirichlet")
    first_order = _first_order(corpus, chain, prior, intervals, steps, rate, groups, rng)
    source: CurveSource = "observed" if not audit.supports_curve else "phased" if audit.phased else "chain"
    bands = {
        "observed": _band(seen, *wilson_bounds(seen, effective)),
        "phased": _band(modelled[: steps + 1], *wilson_bounds(modelled[: steps + 1], effective)),
        "chain": first_order.band,
    }
    band = bands[source]

    ending = corpus.endings[corpus.path]
    repeats = repeated_trials(
        np.bincount(corpus.task[ending == SUCCEEDED], minlength=corpus.tasks),
        np.bincount(corpus.task[ending != CENSORED], minlength=corpus.tasks),
        ks,
        rate.value,
    )
    graph = Graph.of(corpus, chain, prior, with_memory=audit.memory is not None and audit.memory.flagged)
    editable = graph.chain()
    successes, failures, censored = (corpus.count(kind) for kind in (SUCCEEDED, FAILED, CENSORED))
    chance = Estimate(band.curve[within - 1], band.low[within - 1], band.high[within - 1])
    reached = observed.curves[:, 0] if source == "observed" else modelled
    return Reliability(
        method=method,
        runs=corpus.runs,
        successes=successes,
        failures=failures,
        censored=censored,
        without_outcome=everything.count(UNKNOWN),
        success_rate=rate.value,
        success_interval=(rate.low, rate.high),
        success_bounds=(successes / corpus.runs, (successes + censored) / corpus.runs),
        pass_hat_k={row.k: row.pass_hat for row in repeats.by_k},
        pass_at_k={row.k: row.pass_at for row in repeats.by_k},
        repeats=repeats,
        curve=band.curve,
        curve_low=band.low,
        curve_high=band.high,
        curve_source=source,
        observed=bands["observed"],
        model_curve=tuple(modelled[1 : steps + 1].tolist()),
        chain=first_order,
        within=Within(within, chance),
        budget=_budget(reached, chain if source == "chain" else None, target),
        audit=audit,
        segments=tuple(_segments(everything, segments, tolerance, rng)) if segments and audit.verdict != "pass" else (),
        graph=graph,
        silhouette=silhouette,
        fixes=rank_fixes(editable, counts) if successes and failures else (),
        what_if=what_if(editable, *edits, steps=steps) if edits else None,
        extrapolation=_extrapolation(corpus, prior, step_limit, steps) if step_limit else None,
        goel_okumoto=_goel_okumoto(chain, band.curve, tolerance),
        words=f"{rate.value:.1%} of runs succeed (95% interval {rate.low:.1%} to {rate.high:.1%}), "
        f"and {chance.value:.1%} succeed within {_steps(within)}.",
        notes=tuple(_notes(everything, corpus, counts, observed)),
    )


def _check_options(method: str, within: int, target: float | None, tolerance: float, step_limit: int | None) -> None:
    if method not in ("corrected", "paper"):
        raise UserError(f"the method is 'corrected' or 'paper', not {method!r}")
    if not 1 <= within <= 10_000:
        raise UserError(f"the number of steps must be between 1 and 10,000, not {within:,}")
    if step_limit is not None and not 1 <= step_limit <= MAX_STEPS:
        raise UserError(f"the step limit must be between 1 and {MAX_STEPS:,}, not {step_limit:,}")
    if target is not None and not 0 < target <= 1:
        raise UserError(f"the target is a chance above 0 and at most 1, such as 0.9, not {target:g}")
    if not 0 < tolerance < 1:
        raise UserError(f"the tolerance lies between 0 and 1, such as 0.02, not at {tolerance:g}")


def _steps(count: int) -> str:
    return f"{count:,} step{'s' * (count != 1)}"


def _band(*curves_from_step_0: Floats) -> Band:
    return Band(*(tuple(curve[1:].tolist()) for curve in curves_from_step_0))


def _first_order(
    corpus: Corpus,
    chain: Chain,
    prior: Prior,
    method: IntervalMethod,
    steps: int,
    rate: Estimate,
    groups: Ints,
    rng: np.random.Generator,
) -> FirstOrder:
    bounds = chain_bounds(corpus, prior, method, steps, groups, rng)
    curve = np.array([chain.start[-2], *chain.curve(steps)])
    (low, high), (least, most) = bounds.curve, bounds.eventual
    if prior == "pooled":
        # Draws cannot imagine an ending that was seldom or never seen; Wilson's interval on the rate can.
        shape = curve / chain.eventual if chain.eventual else np.ones_like(curve)
        low, high = np.minimum(low, shape * rate.low), np.maximum(high, shape * rate.high)
        least, most = min(least, rate.low), max(most, rate.high)
    mean_steps = chain.mean_steps or 0.0  # a smoothed chain always ends

    def around(value: float, low: float, high: float) -> Estimate:
        return Estimate(value, min(value, float(low)), max(value, float(high)))

    return FirstOrder(
        _band(curve, np.minimum(low, curve), np.maximum(high, curve).clip(0, 1)),
        around(chain.eventual, least, most),
        around(mean_steps, *bounds.mean_steps),
        method,
        bounds.draws,
        corpus.runs < _EXACT_INTERVALS_FROM,
    )


def _budget(curve: Floats, chain: Chain | None, target: float | None) -> Budget:
    ceiling = chain.eventual if chain else float(curve[-1])
    goal = 0.95 * ceiling if target is None else target
    if not ceiling:
        return Budget(goal, None, "No run succeeded, so no step budget can be given.")
    enough = np.flatnonzero(curve >= goal - NEGLIGIBLE)
    steps = chain.step_budget(goal) if chain else int(enough[0]) if len(enough) else None
    if steps is None:
        return Budget(goal, None, f"No step budget reaches {goal:.1%}: success levels off at {ceiling:.1%}.")
    if target is None:
        return Budget(goal, steps, f"A budget of {_steps(steps)} keeps 95% of the successes.")
    return Budget(goal, steps, f"A budget of {_steps(steps)} gives a {goal:.1%} chance of success.")


def _segments(
    everything: Corpus, names: Sequence[str], tolerance: float, rng: np.random.Generator
) -> Iterator[Segment]:
    """Runs of different workflows, versions or models rarely follow one chain, so audit each kind apart."""
    if len(names) != everything.runs:
        raise UserError(f"each run needs a segment: {everything.runs} runs, {len(names)} segments")
    number = {name: i for i, name in enumerate(dict.fromkeys(names))}
    segment = np.fromiter(map(number.__getitem__, names), np.intp)
    ended = np.bincount(segment[everything.endings[everything.path] <= FAILED], minlength=len(number))
    if np.count_nonzero(ended) < 2:
        return
    for name in sorted(number, key=lambda name: -ended[number[name]])[
        : min(_MOST_SEGMENTS, int(np.count_nonzero(ended)))
    ]:
        corpus = usable(everything.select(segment == number[name]))
        groups = corpus.groups(rng)
        observed = observe(corpus, tolerance, groups, rng)
        chain = Chain.from_counts(corpus.states, corpus.counts())
        verdict = audit_chain(corpus, chain, observed, tolerance, groups, rng, remedy=False).verdict
        yield Segment(name, corpus.runs, observed.success_rate, verdict)


def _extrapolation(corpus: Corpus, prior: Prior, step_limit: int, steps: int) -> Extrapolation:
    freed = corpus.censor_failures_at(step_limit)
    stopped = freed.count(CENSORED) - corpus.count(CENSORED)
    chain = Chain.from_counts(freed.states, freed.counts(), prior)
    words = (
        f"Extrapolation: {stopped:,} of the failures came at the limit of {_steps(step_limit)}. If they had gone on "
        f"as other runs do, {chain.eventual:.1%} of runs would succeed. No run shows that they would."
    )
    return Extrapolation(step_limit, stopped, chain.eventual, chain.curve(steps), words)


def _goel_okumoto(chain: Chain, curve: tuple[float, ...], tolerance: float) -> GoelOkumoto | None:
    if not chain.mean_steps:
        return None
    success, failure = chain.eventual / chain.mean_steps, (1 - chain.eventual) / chain.mean_steps
    gap = max(abs(goel_okumoto(success, steps) - chance) for steps, chance in enumerate(curve, 1))
    return GoelOkumoto(success, failure, gap, gap <= tolerance and failure <= tolerance * success)


def _notes(everything: Corpus, corpus: Corpus, counts: Floats, observed: Observed) -> Iterator[str]:
    successes, censored, runs = corpus.count(SUCCEEDED), corpus.count(CENSORED), corpus.runs
    if left_out := everything.count(UNKNOWN):
        yield f"Left out for having no known outcome: {left_out:,} of {everything.runs:,} runs."
    if censored:
        yield (
            f"Not ended yet: {censored:,} of {runs:,} runs, which count for the steps they took. However they end, "
            f"the success rate lies between {successes / runs:.1%} and {(successes + censored) / runs:.1%}."
        )
    if not successes:
        yield "No run succeeded, so there is no good path to rank fixes by. The chain's small chances are its prior."
    elif not corpus.count(FAILED):
        yield "No run failed, so there is nothing to fix. The interval says how often one still might."
    if not corpus.states:
        yield "No run has a step, so the chain has no states and the curve is level."
    if OTHER in corpus.states:
        yield f"The rarest steps share the state {OTHER}."
    if len(observed.curves) - 1 > _LONGEST_USUAL_CURVE:
        yield f"The longest run has {_steps(len(observed.curves) - 1)}; ask for more steps to see more of the curve."
    stuck = Chain.from_counts(corpus.states, counts, "none").trapped_states
    if stuck:
        yield f"No run was seen to end after reaching {', '.join(stuck[:10])}: the chain's way out is only its prior."
