"""A call in a history, and the one way in which rules reach its content."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

from truepath_analytics.fidelity.content import (
    HIDDEN_VALUE,
    MARK,
    NO_VALUE,
    Labels,
    Probe,
    Texts,
    field_label,
    field_value,
    mark_in,
    parsed,
)
from truepath_analytics.runs.model import Call, Kind

Subject = TypeVar("Subject")
Outcome = TypeVar("Outcome", bound=Hashable)
Trail = list[tuple[Probe[Any, Any], Any, Hashable]]  # each probe, its subject and its outcome

# Looking up a member of an enum is as slow as a call, and these are wanted for every step.
STEP, MESSAGE = Kind.STEP, Kind.MESSAGE
position_of = attrgetter("position")


@dataclass(slots=True, eq=False)
class Entry:
    call: Call
    position: int
    slot: int  # where its texts are
    steps: tuple[str, ...]  # the template steps that it matches
    labels: dict[str, int]


def count_before(entries: Sequence[Entry], position: int) -> int:
    if not entries or entries[-1].position < position:
        return len(entries)
    return bisect_left(entries, position, key=position_of)


class Contents:
    """The texts of a run's calls, by `Entry.slot`."""

    __slots__ = ("_labels", "arguments", "results", "trail")

    def __init__(self, arguments: Texts, results: Texts, trail: Trail | None = None) -> None:
        self.arguments, self.results, self.trail = arguments, results, trail
        self._labels: Labels = {}

    def ask(self, probe: Probe[Subject, Outcome], subject: Subject) -> Outcome:
        outcome = probe(subject, self.arguments, self.results, self._labels)
        if self.trail is not None:
            self.trail.append((probe, subject, outcome))
        return outcome

    def label(self, entry: Entry, field: str) -> int:
        """A number for the field's value, so that rules can compare and index values without seeing them."""
        if field in entry.labels:
            return entry.labels[field]
        if entry.call.kind is MESSAGE:
            label = NO_VALUE
        elif self.trail is None:
            label = _field((entry, field), self.arguments, self.results, self._labels)
        else:
            label = self.ask(_field, (entry, field))
        entry.labels[field] = label
        return label

    def text_label(self, entry: Entry) -> int:
        """A number for the whole text of a note, such as the version of a read."""
        return self.ask(_text, entry.slot)

    def value(self, entry: Entry, field: str) -> Any:
        """A field's value, for messages only: no rule may decide by it."""
        return _value(entry, field, self.arguments, self.results)


def _value(entry: Entry, field: str, arguments: Texts, results: Texts) -> Any:
    has_result = entry.call.ok and entry.call.kind is STEP
    return field_value(field, arguments[entry.slot], results[entry.slot] if has_result else None)


def _field(subject: tuple[Entry, str], arguments: Texts, results: Texts, labels: Labels) -> int:
    entry, field = subject
    whole = parsed(arguments[entry.slot])
    value = whole.get(field) if type(whole) is dict else None
    if (type(value) is str and MARK not in value) or type(value) is int:  # nearly always, and twice as fast
        return labels.setdefault(value, len(labels))
    return field_label(_value(entry, field, arguments, results), labels)


def _text(slot: int, arguments: Texts, results: Texts, labels: Labels) -> int:
    text = arguments[slot]
    return labels.setdefault(text, len(labels)) if text and not mark_in(text) else HIDDEN_VALUE
