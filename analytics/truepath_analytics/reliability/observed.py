"""The observed curve (Aalen–Johansen), which assumes nothing about how runs move, and its sampling noise."""

from dataclasses import dataclass
from math import log, sqrt

import numpy as np

from truepath_analytics.reliability.corpus import CENSORED, FAILED, SUCCEEDED, Corpus, Floats, Ints, tally
from truepath_analytics.reliability.intervals import DRAWS, effective_runs, resampled

_FEWEST_GROUPS = 30


def aalen_johansen(ended: Floats) -> Floats:
    """Success and failure curves, from the successes, failures and censored runs at each length in order."""
    at_least_this_long = np.flip(np.flip(ended.sum(-1), -1).cumsum(-1), -1)
    at_risk = (at_least_this_long - ended[..., CENSORED])[..., None]
    hazards = ended[..., :CENSORED] / np.maximum(at_risk, 1)
    going_on = np.cumprod(1 - hazards.sum(-1, keepdims=True), -2)
    hazards[..., 1:, :] *= going_on[..., :-1, :]
    curves: Floats = hazards.cumsum(-2).clip(0, 1)
    return curves


def ended_by_length(corpus: Corpus) -> Floats:
    return tally(corpus.lengths * 3 + corpus.endings, corpus.weights, int(corpus.lengths.max()) + 1, 3)


def extended(curve: Floats, steps: int) -> Floats:
    """A curve at steps 0 to `steps`, level after its end."""
    return curve[np.minimum(np.arange(steps + 1), len(curve) - 1)]


def largest_gap(model: Floats, limits: Floats, observed: Floats) -> Floats:
    """The largest gap at any step, on either curve. Past the longest run only the model moves, towards `limits`."""
    within = abs(model - observed).max((-2, -1))
    last = observed[..., -1, :]
    unresolved = 1 - last.sum(-1, keepdims=True)  # runs still going may end either way
    beyond = np.maximum(last - limits, limits - last - unresolved).max(-1)
    return np.asarray(np.maximum(within, beyond), float)


@dataclass(frozen=True)
class Observed:
    curves: Floats  # by step from 0: success, failure
    success_rate: float
    noise: float  # the true curves lie this near at every step, with 95% confidence
    effective_runs: Floats  # by step: how many independent, finished runs would be as precise
    effective_total: float


def observe(corpus: Corpus, tolerance: float, groups: Ints, rng: np.random.Generator) -> Observed:
    ended = ended_by_length(corpus)
    curves, lengths = aalen_johansen(ended), np.flatnonzero(ended.sum(1))
    rate, n, units = float(_success_rate(curves[-1])), corpus.runs, int(groups.max()) + 1
    independent = corpus.tasks in (1, n)
    if independent:
        tables = rng.multinomial(n, ended[lengths].ravel() / n, DRAWS).astype(float)
    else:
        cells = (np.searchsorted(lengths, corpus.lengths) * 3 + corpus.endings)[corpus.path]
        tables = resampled(tally(groups * len(lengths) * 3 + cells, None, units, len(lengths) * 3), DRAWS, rng)
    draws = aalen_johansen(tables.reshape(DRAWS, -1, 3))
    noise = float(np.quantile(abs(draws - curves[lengths]).max((1, 2)), 0.95))
    # Resampling a few runs, or identical ones, shows too little noise, so the Dvoretzky–Kiefer–Wolfowitz bound is a
    # floor. It is loose for whole numbers of steps, and gives way once there are runs enough for it to allow a pass.
    bound = sqrt(log(40) / (2 * (n if units >= _FEWEST_GROUPS else units)))
    noise = max(noise, bound if bound > tolerance else 3 / n)
    if independent and not corpus.count(CENSORED):
        return Observed(curves, rate, noise, np.full(len(curves), float(n)), n)

    finished = corpus.count(SUCCEEDED) + corpus.count(FAILED)
    unbiased = 1 if independent else units / (units - 1)
    flat = min(finished, corpus.tasks) if corpus.tasks > 1 else finished
    by_length = effective_runs(curves[lengths, 0], draws[..., 0].var(0) * unbiased, n, flat)
    total = effective_runs(np.array(rate), _success_rate(draws[:, -1]).var() * unbiased, n, flat)
    latest = (np.searchsorted(lengths, np.arange(len(curves)), side="right") - 1).clip(0)
    return Observed(curves, rate, noise, by_length[latest], float(total))


def _success_rate(last: Floats) -> Floats:
    """Runs that outlast every finished one are taken to end as the others did."""
    return np.asarray(last[..., 0] / np.maximum(last.sum(-1), 1e-300), float)
