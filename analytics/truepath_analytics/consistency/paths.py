"""How alike the step sequences of a task's runs are, and their arguments."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from truepath_analytics.consistency.attempts import Arguments
from truepath_analytics.consistency.pairs import edit_means, equal_share, pairs_of

_MOST_POSITIONS_LISTED = 100


@dataclass(frozen=True)
class Choice:
    position: int  # from 1
    step: str | None  # the commonest choice there; None is having stopped
    share: float


@dataclass(frozen=True)
class SequenceConsistency:
    runs: int
    distinct: int
    similarity: float  # TSS
    edit_distance: float
    modal_share: float
    position_agreement: float  # the commonest choice's share, averaged over positions
    choices: tuple[Choice, ...]
    identical_pairs: float
    mean_divergence: float | None  # the first differing position, over the pairs that differ


def sequence_consistency(sequences: Iterable[Sequence[str]], *, seed: int = 0) -> SequenceConsistency | None:
    """None for fewer than two runs, which can be neither consistent nor inconsistent."""
    paths = Counter(map(tuple, sequences))
    runs = paths.total()
    if runs < 2:
        return None
    edits, choices = edit_means(paths, seed), _choices(paths)
    return SequenceConsistency(
        runs=runs,
        distinct=len(paths),
        similarity=edits.similarity,
        edit_distance=edits.distance,
        modal_share=max(paths.values()) / runs,
        position_agreement=sum(choice.share for choice in choices) / len(choices) if choices else 1.0,
        choices=tuple(choices[:_MOST_POSITIONS_LISTED]),
        identical_pairs=equal_share(paths.values()),
        mean_divergence=_mean_divergence(paths),
    )


def _choices(paths: Counter[tuple[str, ...]]) -> list[Choice]:
    runs = paths.total()
    tallies: list[dict[str, int]] = [{} for _ in range(max(map(len, paths)))]
    for path, count in paths.items():
        for tally, step in zip(tallies, path, strict=False):
            tally[step] = tally.get(step, 0) + count
    choices = []
    for position, tally in enumerate(tallies, 1):
        step, stopped = max(tally, key=tally.__getitem__), runs - sum(tally.values())
        choices.append(Choice(position, step if tally[step] >= stopped else None, max(tally[step], stopped) / runs))
    return choices


def _mean_divergence(paths: Counter[tuple[str, ...]]) -> float | None:
    """Two runs part one step after their common prefix, so count the pairs under each prefix, not pair by pair."""
    if len(paths) == 1:
        return None
    prefixes: dict[tuple[int, str], int] = {}
    sharing = [0]
    pairs_sharing = 0
    for path, count in paths.items():
        prefix = 0
        for step in path:
            prefix = prefixes.setdefault((prefix, step), len(sharing))
            if prefix == len(sharing):
                sharing.append(0)
            pairs_sharing += sharing[prefix] * count
            sharing[prefix] += count
    differing = (paths.total() ** 2 - sum(count**2 for count in paths.values())) / 2
    return 1 + pairs_sharing / differing


def argument_consistency(runs: Iterable[tuple[tuple[str, Arguments], ...]], *, seed: int = 0) -> float | None:
    """The mean Jaccard similarity of arguments, over pairs of runs and the positions that both reach."""
    distinct = Counter(runs)
    if distinct.total() < 2:
        return None
    calls, pairs = list(distinct), pairs_of(distinct.values(), seed)
    totals, positions = np.zeros(len(pairs.weights)), np.zeros(len(pairs.weights))
    for pair, (i, j) in enumerate(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True)):
        total = 0.0
        for (name, ours), (other, theirs) in zip(calls[i], calls[j], strict=False):
            if name == other:
                shared = len(ours & theirs)
                total += shared / (len(ours) + len(theirs) - shared) if ours or theirs else 1.0
        totals[pair], positions[pair] = total, min(len(calls[i]), len(calls[j]))
    return pairs.mean(totals) / pairs.mean(positions) if positions.any() else None
