"""Whether the step before last helps to predict the next one, and the second-order chain for when it does."""

from dataclasses import dataclass

import numpy as np

from truepath_analytics.reliability.chain import Chain, normalised, smoothed
from truepath_analytics.reliability.corpus import Corpus, Floats, Ints, tally

THRESHOLD = 0.02
BACK_OFF = 5  # observations' worth of the first-order row in each second-order one
MAX_CONTEXTS = 200


@dataclass(frozen=True)
class Memory:
    gain: float | None  # held-out log-likelihood gained per transition; None without two halves to compare
    flagged: bool


def _triples(corpus: Corpus) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """The distinct (previous, source, target), then the triple and path of each move out of a state."""
    m, moves = len(corpus.states), corpus.moves
    inner = moves.step > 0
    keys = ((moves.previous * m + moves.source) * (m + 2) + moves.target)[inner]
    seen = np.zeros((m + 1) * m * (m + 2), bool)
    seen[keys] = True
    distinct = np.flatnonzero(seen)
    number = np.zeros(len(seen), np.intp)
    number[distinct] = np.arange(len(distinct))
    previous, source, target = np.unravel_index(distinct, (m + 1, m, m + 2))
    return previous, source, target, number[keys], moves.path[inner]


def check_memory(corpus: Corpus, groups: Ints) -> Memory:
    m, paths = len(corpus.states), len(corpus.lengths)
    if not m or not groups.any():
        return Memory(None, False)
    previous, source, target, triple, path = _triples(corpus)
    context = previous * m + source
    gains = np.zeros(corpus.runs)
    for half in (0, 1):
        fitted = groups % 2 == half
        weights = tally(corpus.path[fitted], None, paths)
        first = normalised(smoothed(corpus.counts(weights), "pooled"))[source, target]
        counts = tally(triple, weights[path], len(source))
        second = (counts + BACK_OFF * first) / (tally(context, counts, (m + 1) * m)[context] + BACK_OFF)
        gains[~fitted] = tally(path, np.log(second / first)[triple], paths)[corpus.path[~fitted]]
    by_group = np.bincount(groups, gains)
    transitions = float(corpus.weights[path].sum())
    if not transitions:
        return Memory(None, False)
    gain = float(by_group.sum()) / transitions
    # A few dozen runs can reach the threshold by chance, so the gain must also stand clear of its own noise.
    error = float(by_group.std(ddof=1) * np.sqrt(len(by_group))) / transitions
    return Memory(gain, len(by_group) >= 10 and gain > max(THRESHOLD, 2.5 * error))


def context_counts(corpus: Corpus) -> list[tuple[int, int, int, int]]:
    """(previous, source, target, count) for the commonest pairs of states. A previous state of -1 is START."""
    m = len(corpus.states)
    previous, source, target, triple, path = _triples(corpus)
    counts = tally(triple, corpus.weights[path], len(source))
    context = previous * m + source
    kept = np.isin(context, np.argsort(-np.bincount(context, counts), kind="stable")[:MAX_CONTEXTS])
    table = np.column_stack([np.where(previous == m, -1, previous), source, target, counts.astype(np.intp)])
    return [(h, i, j, count) for h, i, j, count in table[kept].tolist()]


def second_order(chain: Chain, counts: Floats, triples: Ints) -> Chain:
    """`chain` with a row for each context in `triples`. A state's own row serves its remaining contexts."""
    m = len(chain.states)
    contexts, row = np.unique(triples[:, :2], axis=0, return_inverse=True)
    seen = triples[:, 3].astype(float)
    own = tally(row.ravel() * (m + 2) + triples[:, 2], seen, len(contexts), m + 2)
    remaining = counts[:m] - tally(triples[:, 1] * (m + 2) + triples[:, 2], seen, m, m + 2)
    backing = np.vstack([chain.transitions, chain.transitions[contexts[:, 1]]])
    return Chain(chain.states, chain.start, normalised(np.vstack([remaining, own]) + BACK_OFF * backing), contexts)
