"""Calls filed by step and by the values of their fields, so that finding a match never means reading the whole run."""

from bisect import insort
from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import Literal

from truepath_analytics.fidelity.content import HIDDEN_VALUE, NO_VALUE
from truepath_analytics.fidelity.entries import Contents, Entry, count_before, position_of

_SOME_VALUE = -3

# What a call that lacks the field matches: `nothing`, `anything`, or only `others` that lack it.
Lacking = Literal["nothing", "anything", "others"]
Match = tuple[tuple[str, int, Lacking], ...]  # a field, the label wanted, and the above
Found = Sequence[tuple[Sequence[Entry], bool]]  # calls in order, and whether they are sure to match

_Fields = str | tuple[str, ...]
_Index = dict[int | tuple[int, ...], list[Entry]]  # by the label of one field, or the labels of several


class Shelves:
    """Each shelf has its calls in order. An index of it is made when a rule first matches on those fields."""

    __slots__ = ("_contents", "_indexes", "all")

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self.all: dict[Hashable, list[Entry]] = {}
        self._indexes: dict[Hashable, dict[_Fields, _Index]] = {}

    def on(self, shelf: Hashable) -> Sequence[Entry]:
        return self.all.get(shelf, ())

    def add(self, shelf: Hashable, entry: Entry) -> None:
        if not (entries := self.all.get(shelf)):
            self.all[shelf] = [entry]
        elif entries[-1].position < entry.position:
            entries.append(entry)
        else:
            insort(entries, entry, key=position_of)
        if shelf in self._indexes:
            for fields, index in self._indexes[shelf].items():
                label = entry.labels.get(fields)  # type: ignore[arg-type]
                if label is None or label in index:
                    self._index(index, fields, entry)
                else:  # the first call for its payment, say
                    index[label] = [entry]

    def remove(self, shelf: Hashable, entry: Entry) -> None:
        """Takes a call off the shelf, if it is there. Its labels must be those that it was filed by."""
        entries = self.all.get(shelf, [])
        if (at := count_before(entries, entry.position)) == len(entries) or entries[at] is not entry:
            return
        del entries[at]
        for fields, index in self._indexes.get(shelf, {}).items():
            for key in (entry.labels[fields],) if isinstance(fields, str) else self._keys(fields, entry):
                del index[key][count_before(index[key], entry.position)]

    def find(self, shelf: Hashable, match: Match) -> Found:
        if not (entries := self.all.get(shelf)):
            return ()
        if not match:
            return ((entries, True),)
        field, label, lacking = match[0]
        if label >= 0 and len(match) == 1:  # nearly always, and five times as fast
            indexes = self._indexes.get(shelf)
            index = (indexes and indexes.get(field)) or self._new_index(shelf, field)
            if HIDDEN_VALUE not in index or not index[HIDDEN_VALUE]:
                same, without = index.get(label), lacking == "anything" and index.get(NO_VALUE)
                if same:
                    return ((same, True), (without, True)) if without else ((same, True),)
                return ((without, True),) if without else ()
        return self._find_any(shelf, [part for part in match if part[1] != NO_VALUE or part[2] != "anything"])

    def _find_any(self, shelf: Hashable, match: Sequence[tuple[str, int, Lacking]]) -> Found:
        if not match:
            return ((self.all[shelf], True),)
        fields = tuple([field for field, _, _ in match])
        index = self._indexes.get(shelf, {}).get(fields) or self._new_index(shelf, fields)
        choices = [_choices(label, lacking) for _, label, lacking in match]
        return [
            (found, all(map(dict.get, choices, labels))) for labels in product(*choices) if (found := index.get(labels))
        ]

    def _new_index(self, shelf: Hashable, fields: _Fields) -> _Index:
        index: _Index = {}
        for entry in self.all[shelf]:
            self._index(index, fields, entry)
        self._indexes.setdefault(shelf, {})[fields] = index
        return index

    def _index(self, index: _Index, fields: _Fields, entry: Entry) -> None:
        for key in (self._contents.label(entry, fields),) if isinstance(fields, str) else self._keys(fields, entry):
            if not (entries := index.get(key)):
                index[key] = [entry]
            elif entries[-1].position < entry.position:
                entries.append(entry)
            else:
                insort(entries, entry, key=position_of)

    def _keys(self, fields: tuple[str, ...], entry: Entry) -> Iterator[tuple[int, ...]]:
        labels = [self._contents.label(entry, field) for field in fields]
        return product(*[(label,) if label == NO_VALUE else (label, _SOME_VALUE) for label in labels])


def _choices(label: int, lacking: Lacking) -> dict[int, bool]:
    """The labels that match this one, and whether each is sure to."""
    if label == NO_VALUE:
        return {NO_VALUE: True} if lacking == "others" else {}
    choices = {_SOME_VALUE: False} if label == HIDDEN_VALUE else {label: True, HIDDEN_VALUE: False}
    if lacking == "anything":
        choices[NO_VALUE] = True
    elif lacking == "others" and label == HIDDEN_VALUE:  # What was not captured may lack it too.
        choices[NO_VALUE] = False
    return choices


def any_sure(found: Found) -> bool:
    for _, sure in found:  # noqa: SIM110 - four times as fast as `any` on so few
        if sure:
            return True
    return False
