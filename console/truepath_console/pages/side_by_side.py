"""Two runs' steps, row against row."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from truepath_analytics.consistency.attempts import canonical
from truepath_analytics.runs.model import Call, Run

MOST_ROWS = 200


class Side(NamedTuple):
    number: int
    call: Call


class Pair(NamedTuple):
    first: Side | None
    second: Side | None
    difference: str  # "step", "arguments", "result", or nothing


@dataclass(frozen=True)
class SideBySide:
    alike: int  # steps before the first difference
    before: list[Pair]  # the last of those
    pairs: list[Pair]  # from the first difference on
    more: int


def side_by_side(first: Run, second: Run) -> SideBySide:
    one, other = ([Side(n, call) for n, call in enumerate(run.steps, 1)] for run in (first, second))
    edits = Levenshtein.opcodes([side.call.name for side in one], [side.call.name for side in other])
    pairs = [
        Pair(left, right, _difference(left, right))
        for edit in edits
        for left, right in zip_longest(one[edit.src_start : edit.src_end], other[edit.dest_start : edit.dest_end])
    ]
    alike = next((n for n, pair in enumerate(pairs) if pair.difference), len(pairs))
    rest = pairs[alike:]
    return SideBySide(alike, pairs[:alike][-MOST_ROWS:], rest[:MOST_ROWS], max(0, len(rest) - MOST_ROWS))


def _difference(left: Side | None, right: Side | None) -> str:
    if not left or not right or left.call.name != right.call.name:
        return "step"
    one, other = left.call, right.call
    if one.arguments != other.arguments and canonical(one.arguments) != canonical(other.arguments):
        return "arguments"
    if one.ok != other.ok or (one.result != other.result and canonical(one.result) != canonical(other.result)):
        return "result"
    return ""
