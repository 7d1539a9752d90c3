"""Means over all pairs of runs. Equal values are compared once, and too many pairs are sampled."""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# By Hoeffding's bound, this many pairs give a mean score within 0.01 with 95% confidence.
SAMPLED_PAIRS = 20_000
# Edit distance is quick enough to stay exact for longer.
_MOST_SEQUENCES_IN_FULL = 2_000
_MOST_EDIT_WORK = 500_000_000  # machine words: comparing two texts takes their lengths' product over 64
_FEWEST_PAIRS = 100
_ROWS_A_BLOCK = 128
_EARLIER = np.tri(_ROWS_A_BLOCK, k=-1)


class Pairs(NamedTuple):
    """Pairs of distinct values, by position, each standing for `weights` pairs of runs."""

    first: Ints
    second: Ints
    weights: Floats

    def mean(self, scores: Floats | Sequence[float]) -> float:
        return float((self.weights * scores).sum() / self.weights.sum())


@cache
def _upper_triangle(size: int) -> tuple[Ints, Ints]:
    first, second = np.triu_indices(size)
    return first, second


def _edit_work(texts: Sequence[str]) -> float:
    """Of a typical pair."""
    length = 1 + sum(map(len, texts)) / len(texts)
    return length * max(1, length / 64)


def pairs_of(counts: Iterable[int], seed: int, texts: Sequence[str] = ()) -> Pairs:
    """The pairs of runs, where `counts` says how many runs have each distinct value. Very long `texts` get fewer."""
    most = min(SAMPLED_PAIRS, max(_FEWEST_PAIRS, int(_MOST_EDIT_WORK / _edit_work(texts or [""]))))
    runs = np.fromiter(counts, np.intp)
    if len(runs) * (len(runs) - 1) // 2 > most:
        rng, total = np.random.default_rng(seed), int(runs.sum())
        one = rng.integers(total, size=most)
        another = (one + rng.integers(1, total, size=most)) % total
        value = np.repeat(np.arange(len(runs)), runs)
        return Pairs(value[one], value[another], np.ones(most))
    first, second = _upper_triangle(len(runs))
    weights = np.where(first == second, runs[first] * (runs[first] - 1) / 2, runs[first] * runs[second])
    return Pairs(first[weights > 0], second[weights > 0], weights[weights > 0])


def equal_share(counts: Iterable[int]) -> float:
    """The share of pairs of runs whose values are equal."""
    runs = list(counts)
    return sum(count * (count - 1) for count in runs) / (sum(runs) * (sum(runs) - 1))


def as_text(sequences: Iterable[Sequence[Hashable]]) -> list[str]:
    """One character for each distinct item, which rapidfuzz compares far faster than lists."""
    characters: dict[Hashable, int] = {}
    codes = (
        [characters.setdefault(item, len(characters) % (sys.maxunicode + 1)) for item in items] for items in sequences
    )
    return ["".join(map(chr, each)) for each in codes]


def score_pairs(texts: Sequence[str], pairs: Pairs, scorer: Callable[..., float]) -> Floats:
    first, second = ([texts[i] for i in side.tolist()] for side in (pairs.first, pairs.second))
    return np.asarray(process.cpdist(first, second, scorer=scorer, dtype=np.float64), float)


class EditMeans(NamedTuple):
    distance: float
    similarity: float
    squared_similarity: float


def edit_means(sequences: Counter[tuple[str, ...]], seed: int) -> EditMeans:
    """Over the pairs of two or more runs: Levenshtein distance, and 1 − distance / the longer length (TSS)."""
    if len(sequences) == 1:
        return EditMeans(0.0, 1.0, 1.0)
    texts = as_text(sequences)
    lengths = np.maximum(np.fromiter(map(len, texts), float), 1)
    if len(texts) > _MOST_SEQUENCES_IN_FULL or len(texts) ** 2 * _edit_work(texts) > _MOST_EDIT_WORK:
        pairs = pairs_of(sequences.values(), seed, texts)
        distances = score_pairs(texts, pairs, Levenshtein.distance)
        similarities = 1 - distances / np.maximum(lengths[pairs.first], lengths[pairs.second])
        return EditMeans(pairs.mean(distances), pairs.mean(similarities), pairs.mean(similarities**2))

    # Shortest first, so that the longer of a pair is its later one. Blocks of rows stay in the processor's cache.
    order = np.argsort(lengths)
    texts, lengths = [texts[place] for place in order.tolist()], lengths[order]
    runs = np.fromiter(sequences.values(), float)[order]
    to_earlier = np.empty((3, len(texts)))
    for start in range(0, len(texts), _ROWS_A_BLOCK):
        rows = texts[start : (end := start + _ROWS_A_BLOCK)]
        block = np.asarray(process.cdist(rows, texts[:end], scorer=Levenshtein.distance, dtype=np.float64), float)
        block[:, start:] *= _EARLIER[: len(rows), : len(rows)]
        to_earlier[:2, start:end] = block @ runs[:end]
        to_earlier[2, start:end] = np.square(block, out=block) @ runs[:end]
    to_earlier[1:] /= lengths
    to_earlier[2] /= lengths
    total = sequences.total()
    distance, apart, squared = (to_earlier @ runs / (total * (total - 1) / 2)).tolist()
    # A similarity that is exactly at a threshold must not fall on either side by the order of a sum.
    return EditMeans(distance, round(1 - apart, 12), 1 - 2 * apart + squared)
