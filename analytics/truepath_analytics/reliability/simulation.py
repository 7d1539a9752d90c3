"""Runs drawn from a first-order chain, many at once."""

from collections.abc import Iterator

import numpy as np

from truepath_analytics.reliability.chain import Chain
from truepath_analytics.reliability.corpus import Floats, Ints


def walk(
    chain: Chain, runs: int, rng: np.random.Generator, steps: int, cut_off: Floats | None = None
) -> Iterator[tuple[Ints, Ints, Ints]]:
    """For step 0 (START), 1, …, `steps`: the runs still going, where each is, and where it goes next.

    `cut_off[t]` is the chance that a run is censored at step t, before its next move is seen.
    """
    m = len(chain.states)
    # Row i's cumulative chances fill (i, i + 1], so one search serves every row.
    rows = np.vstack([chain.transitions, chain.start]).cumsum(1)
    ladder = (rows / rows[:, -1:] + np.arange(m + 1)[:, None]).ravel()
    going, source = np.arange(runs), np.full(runs, m)
    for step in range(steps + 1):
        if cut_off is not None and step < len(cut_off) and cut_off[step]:
            kept = rng.random(len(going)) >= cut_off[step]
            going, source = going[kept], source[kept]
        if not len(going):
            return
        draws = source + rng.random(len(going)) * (1 - 1e-12)
        target = np.searchsorted(ladder, draws, side="right") - source * (m + 2)
        yield going, source, target
        going, source = going[target < m], target[target < m]
