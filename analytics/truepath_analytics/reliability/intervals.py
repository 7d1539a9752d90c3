"""95% intervals: Wilson's for a share, and Dirichlet or bootstrap draws for what follows from a chain."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from truepath_analytics.reliability.chain import Prior, normalised, smoothed, solve_stack
from truepath_analytics.reliability.corpus import Corpus, Floats, Ints, tally

IntervalMethod = Literal["dirichlet", "bootstrap"]

Z = 1.959963984540054
DRAWS = 1_000
MIN_DRAWS = 200
_CELLS_IN_ALL_DRAWS = 4_000_000
_CELLS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def wilson_bounds(share: ArrayLike, runs: ArrayLike) -> tuple[Floats, Floats]:
    p, n = np.asarray(share, float), np.asarray(runs, float)
    centre, reach = p * n + Z**2 / 2, Z * np.sqrt(p * (1 - p) * n + Z**2 / 4)
    return np.clip((centre - reach) / (n + Z**2), 0, p), np.clip((centre + reach) / (n + Z**2), p, 1)


def wilson(share: float, runs: float) -> Estimate:
    low, high = wilson_bounds(share, runs)
    return Estimate(share, float(low), float(high))


def effective_runs(share: Floats, variance: Floats, most: float, without_variance: float) -> Floats:
    """The number of independent runs at which an estimate of `share` would have this variance."""
    varies = (variance > 1e-15) & (share > 0) & (share < 1)
    return np.where(varies, np.minimum(most, share * (1 - share) / np.maximum(variance, 1e-15)), without_variance)


def resampled(by_group: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Column totals of `draws` resamples of the rows."""
    groups = len(by_group)
    picks = rng.integers(groups, size=(draws, groups)) + groups * np.arange(draws)[:, None]
    return tally(picks.ravel(), None, draws, groups) @ by_group


@dataclass(frozen=True)
class ChainBounds:
    """The 2.5th and 97.5th percentiles, along the first axis."""

    curve: Floats  # by step from 0
    eventual: Floats
    mean_steps: Floats
    draws: int


def chain_bounds(
    corpus: Corpus, prior: Prior, method: IntervalMethod, steps: int, groups: Ints, rng: np.random.Generator
) -> ChainBounds:
    counts = corpus.counts()
    draws = int(np.clip(_CELLS_IN_ALL_DRAWS // counts.size, MIN_DRAWS, DRAWS))
    at_once = max(1, _CELLS_AT_ONCE // counts.size)
    sizes = [min(at_once, draws - done) for done in range(0, draws, at_once)]
    if method == "dirichlet":
        concentration = smoothed(counts, prior)
        stacks: Iterator[Floats] = (rng.standard_gamma(concentration, (size, *counts.shape)) for size in sizes)
    else:
        stacks = (smoothed(stack, prior) for stack in _resampled_counts(corpus, counts, groups, sizes, rng))
    curves, limits, mean_steps = zip(*(solve_stack(normalised(stack), steps) for stack in stacks), strict=True)

    def percentiles(values: Floats) -> Floats:
        return np.asarray(np.quantile(values, [0.025, 0.975], axis=0), float)

    return ChainBounds(
        percentiles(np.concatenate(curves)[..., 0]),
        percentiles(np.concatenate(limits)[:, 0]),
        percentiles(np.concatenate(mean_steps)),
        draws,
    )


def _resampled_counts(
    corpus: Corpus, counts: Floats, groups: Ints, sizes: list[int], rng: np.random.Generator
) -> Iterator[Floats]:
    moves, paths = corpus.moves, len(corpus.lengths)
    seen = counts.ravel() > 0
    cell = (seen.cumsum() - 1)[moves.source * counts.shape[1] + moves.target]
    cells = int(seen.sum())
    groups = groups % max(MIN_DRAWS, _CELLS_IN_ALL_DRAWS // cells)  # fewer, larger groups keep the table small
    # List the moves of each distinct (group, path) once, with the number of runs behind it.
    pairs, runs = np.unique(groups * paths + corpus.path, return_counts=True)
    group, path = np.divmod(pairs, paths)
    moves_in = np.bincount(moves.path, minlength=paths)
    size = moves_in[path]
    move = np.arange(size.sum()) + np.repeat((moves_in.cumsum() - moves_in)[path] - (size.cumsum() - size), size)
    by_group = tally(
        np.repeat(group * cells, size) + cell[move], np.repeat(runs.astype(float), size), int(groups.max()) + 1, cells
    )
    for totals in np.split(resampled(by_group, sum(sizes), rng), np.cumsum(sizes)[:-1]):
        stack = np.zeros((len(totals), counts.size))
        stack[:, seen] = totals
        yield stack.reshape(-1, *counts.shape)
