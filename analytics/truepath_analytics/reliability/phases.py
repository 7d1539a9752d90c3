"""A chain whose transitions change as a run gets longer, which is how step limits and giving up look."""

import numpy as np

from truepath_analytics.reliability.chain import NEGLIGIBLE, Chain, solve_stack
from truepath_analytics.reliability.corpus import Corpus, Floats, tally


def phased_curves(corpus: Corpus, chain: Chain, phases: int, steps: int) -> tuple[Floats, Floats]:
    """Success and failure curves at steps 0 to `steps`, and their limits. One phase is `chain` itself."""
    m, moves = len(corpus.states), corpus.moves
    if phases == 1:
        curves, limits, _ = solve_stack(np.vstack([chain.transitions, chain.start])[None], steps)
        return curves[0], limits[0]

    quantiles = np.quantile(corpus.lengths, np.arange(phases) / phases, method="inverted_cdf", weights=corpus.weights)
    edges = np.unique(quantiles)
    phase = np.searchsorted(edges, np.arange(max(steps, int(corpus.lengths.max())) + 1), side="right")
    cells = (phase[moves.step] * (m + 1) + moves.source) * (m + 2) + moves.target
    counts = tally(cells, corpus.weights[moves.path], len(edges) + 1, m + 1, m + 2)[:, :m]
    rows = (counts + chain.transitions) / (counts.sum(-1, keepdims=True) + 1)

    exits = np.zeros((len(phase), 2))
    occupied, exits[0] = chain.start[:m], chain.start[m:]
    for step in range(1, len(phase)):
        if occupied.sum() < NEGLIGIBLE:
            break
        flow = occupied @ rows[phase[step]]
        occupied, exits[step] = flow[:m], flow[m:]
    curves = exits.cumsum(0).clip(0, 1)
    _, limits, _ = solve_stack(np.vstack([rows[-1], np.concatenate([occupied, curves[-1]])])[None], 0)
    return curves[: steps + 1], limits[0]
