"""Calls filed by step and by the values of their fields, so that finding a match never means reading the whole run."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import product
from operator import attrgetter
from typing import Literal

from truepath_analytics.fidelity.content import HIDDEN_VALUE, NO_VALUE
from truepath_analytics.runs.model import Call

_SOME_VALUE = -3
position_of = attrgetter("position")


@dataclass(slots=True, eq=False)
class Entry:
    """A call in a history."""

    call: Call
    position: int
    slot: int  # where its texts are
    steps: tuple[str, ...]  # the template steps that it matches
    labels: dict[str, int] = field(default_factory=dict)
    filed: list[list["Entry"]] = field(default_factory=list)


# What a call that lacks the field matches: `nothing`, `anything`, or only `others` that lack it.
Lacking = Literal["nothing", "anything", "others"]
Match = tuple[tuple[str, int, Lacking], ...]  # a field, the label wanted, and the above
Found = list[tuple[Sequence[Entry], bool]]  # calls in order, and whether they are sure to match


class Shelves:
    def __init__(self, label: Callable[[Entry, str], int]) -> None:
        self._label = label
        self._all: dict[Hashable, list[Entry]] = {}
        self._indexes: dict[Hashable, dict[tuple[str, ...], dict[tuple[int, ...], list[Entry]]]] = {}

    def all(self, shelf: Hashable) -> Sequence[Entry]:
        return self._all.get(shelf, ())

    def add(self, shelf: Hashable, entry: Entry) -> None:
        _file(self._all.setdefault(shelf, []), entry)
        if shelf in self._indexes:
            for fields, index in self._indexes[shelf].items():
                self._index(index, fields, entry)

    def remove(self, entry: Entry) -> None:
        for entries in entry.filed:
            del entries[count_before(entries, entry.position)]
        entry.filed.clear()

    def find(self, shelf: Hashable, match: Match) -> Found:
        entries = self._all.get(shelf)
        if not entries:
            return []
        if not match:
            return [(entries, True)]
        fields, choices = [], []
        for name, label, lacking in match:
            if label == NO_VALUE and lacking == "anything":
                continue
            if label == NO_VALUE:
                wanted = [(NO_VALUE, True)] if lacking == "others" else []
            else:
                wanted = [(_SOME_VALUE, False)] if label == HIDDEN_VALUE else [(label, True), (HIDDEN_VALUE, False)]
                if lacking == "anything":
                    wanted.append((NO_VALUE, True))
                elif lacking == "others" and label == HIDDEN_VALUE:  # What was not captured may lack it too.
                    wanted.append((NO_VALUE, False))
            fields.append(name)
            choices.append(wanted)
        indexes = self._indexes.setdefault(shelf, {})
        if (index := indexes.get(tuple(fields))) is None:
            index = indexes[tuple(fields)] = {}
            for entry in entries:
                self._index(index, fields, entry)
        if len(choices) == 1:
            return [(found, sure) for label, sure in choices[0] if (found := index.get((label,)))]
        return [
            (found, all(sure for _, sure in choice))
            for choice in product(*choices)
            if (found := index.get(tuple(label for label, _ in choice)))
        ]

    def _index(self, index: dict[tuple[int, ...], list[Entry]], fields: Sequence[str], entry: Entry) -> None:
        labels = [self._label(entry, name) for name in fields]
        for key in product(*[(label,) if label == NO_VALUE else (label, _SOME_VALUE) for label in labels]):
            _file(index.setdefault(key, []), entry)


def count_before(entries: Sequence[Entry], position: int) -> int:
    if not entries or entries[-1].position < position:
        return len(entries)
    return bisect_left(entries, position, key=position_of)


def _file(entries: list[Entry], entry: Entry) -> None:
    if entries and entries[-1].position > entry.position:
        insort(entries, entry, key=position_of)
    else:
        entries.append(entry)
    entry.filed.append(entries)
