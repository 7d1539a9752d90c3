"""Where an expression's paths get their values: from a call, a list of calls, or the run."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from truepath_analytics.fidelity.content import (
    ABSENT,
    MARK,
    NOT_CAPTURED,
    WAS_CUT,
    Gap,
    Keys,
    Probe,
    Texts,
    descend,
    is_cut,
    mark_in,
    parsed,
)
from truepath_analytics.fidelity.entries import MESSAGE, STEP, Entry
from truepath_analytics.fidelity.syntax import Path, Use

RUN = "run"
PARTS = ("args", "result", "agent", "text")
_NEVER = Gap("never", "had not succeeded")

Read = Callable[[Any, Texts, Texts], Any]
Reader = tuple[Read | None, Any]  # how to read a value and from what; or None and the value itself


@dataclass(frozen=True, slots=True)
class Holed:
    """A value whose hidden fields were left out: an answer that never touches them stands."""

    value: Any
    gap: Gap


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """What was read from some calls, standing for all calls that give the same answer. Unlike a list, it is a key."""

    value: Any


def plain(value: Any) -> Any:
    return value.value if type(value) is Holed or type(value) is Sample else value


_NO_CALLS = Sample([])


class Source:
    """How to read one path."""

    def __init__(self, path: Path, steps: Collection[str]) -> None:
        self.path = path
        self.step = path.root if path.root in steps else ""
        self.is_run = path.root == RUN
        self.keys = keys = path.keys if self.step or self.is_run else (path.root, *path.keys)  # from the call or run
        self.is_calls = bool(self.step) and keys[:1] == ("calls",)
        self.counts = self.is_calls and len(keys) == 1 and path.mode == "size"
        self.read = _call_reader(path, keys[2:] if self.is_calls else keys)
        # When a few of a long list of calls give the same answer: the first or last so many, or one of each sort.
        self.first: int | None = None
        self.last = path.last if keys == ("calls",) else None
        self.sample_of: Probe[Entry, Sample] | None = None
        self.of_samples = lru_cache(maxsize=256)(_joined)
        self.of_no_calls: Reader = None, _NEVER
        if self.is_calls:
            use = path.use
            self._each = None if use.whole or use.searched or use.fields else use.each  # how each call is used
            self._parts = parts_read((), self._each) if self._each else PARTS
            self._leaves = _leaves(self._each) if self._each else None
            if len(keys) > 1 or path.mode == "has":
                self.first = max(0, keys[1] + 1) if len(keys) > 1 and isinstance(keys[1], int) else 0
            self.of_no_calls = None, 0 if self.counts else self.read_list((), (), ())

    def of_value(self, value: Any) -> Any:
        """Reads from a value that is not a call's, such as the run's."""
        return _extract(self.path, self.keys, value)

    def read_list(self, entries: Sequence[Entry], arguments: Texts, results: Texts) -> Any:
        """Reads a path under `STEP.calls`."""
        path = self.path
        if len(self.keys) > 1:
            found = self.first and self.first <= len(entries)
            return self.read(entries[int(self.keys[1])], arguments, results) if found else ABSENT
        if path.mode == "has":
            return True
        if not entries:
            return _NO_CALLS
        holes: list[Gap] = []
        if self._each is None:
            value = _project([_record(entry, PARTS, arguments, results) for entry in entries], path.use, holes)
        else:
            value = []
            for entry in entries:
                if type(item := _project(_record(entry, self._parts, arguments, results), self._each, holes)) is Gap:
                    return item
                value.append(item)
        return Holed(value, holes[0]) if holes and type(value) is not Gap else value

    def plain_values(self, entry: Entry, arguments: Texts, results: Texts) -> tuple[Any, ...]:
        """All that `read_list` would take from this call, with its types, if that is only plain, unhidden values."""
        if not self._leaves:
            return ()
        record = _record(entry, self._parts, arguments, results)
        values: tuple[Any, ...] = ()
        for keys in self._leaves:
            value: Any = record
            for key in keys:
                value = value.get(key) if type(value) is dict else None
            kind = type(value)
            if not (kind is int or kind is float or kind is bool or (kind is str and MARK not in value)):
                return ()
            values += kind, value
        return values


def _leaves(use: Use) -> list[Keys] | None:
    """The fields that are used whole, if nothing else is used."""
    if use.whole:
        return [()]
    if use.each or use.searched or not use.fields:
        return None
    leaves: list[Keys] = []
    for name, inner in use.fields.items():
        if (below := _leaves(inner)) is None:
            return None
        leaves += [(name, *keys) for keys in below]
    return leaves


def _joined(samples: tuple[Sample, ...]) -> Any:
    """What `read_list` would give for one call of each sort."""
    values = [sample.value for sample in samples]
    if hidden := next((value for value in values if type(value) is Gap), None):
        return hidden
    calls = [call for value in values for call in plain(value)]
    return next((Holed(calls, value.gap) for value in values if type(value) is Holed), Sample(calls))


def _call_reader(path: Path, keys: Keys) -> Read:
    parts, rest = parts_read(keys, path.use), keys[1:]
    from_result, is_plain = keys[:1] == ("result",), path.mode == "value"

    def read_record(entry: Entry, arguments: Texts, results: Texts) -> Any:
        return _extract(path, keys, _record(entry, parts, arguments, results))

    def read_content(entry: Entry, arguments: Texts, results: Texts) -> Any:
        if entry.call.kind is not STEP or not entry.call.ok:
            return read_record(entry, arguments, results)
        value = whole = parsed(results[entry.slot] if from_result else arguments[entry.slot])
        if is_plain:  # nearly always, and three times as fast
            for key in rest:
                value = value.get(key) if type(value) is dict else None
            kind = type(value)
            if kind is int or kind is float or (kind is str and MARK not in value):
                return value
        return _extract(path, rest, whole)

    return read_content if keys[:1] in (("args",), ("result",)) else read_record


def parts_read(keys: Keys, use: Use) -> Collection[str | int]:
    """Which of a call's parts a path touches."""
    return keys[:1] or (PARTS if use.whole or use.each else use.fields)


def _record(entry: Entry, parts: Collection[str | int], arguments: Texts, results: Texts) -> dict[str, Any]:
    call = entry.call
    unnamed = "" if call.kind is MESSAGE else NOT_CAPTURED
    record: dict[str, Any] = {"agent": call.agent or unnamed} if "agent" in parts else {}
    if call.kind is MESSAGE:
        if "text" in parts:
            record["text"] = arguments[entry.slot] or NOT_CAPTURED
        return record
    if "args" in parts:
        record["args"] = parsed(arguments[entry.slot])
    if "result" in parts and call.ok:
        record["result"] = parsed(results[entry.slot])
    return record


def _extract(path: Path, keys: Keys, whole: Any) -> Any:
    if path.mode == "has" and keys:
        parent = descend(whole, keys[:-1])
        if isinstance(parent, Gap):
            return parent
        value = descend(parent, keys[-1:])
        return value is not ABSENT if value is ABSENT or not isinstance(value, Gap) else value
    value = descend(whole, keys)
    if path.mode == "size":
        if isinstance(value, dict | list):
            return WAS_CUT if is_cut(value) else len(value)
        if isinstance(value, str | Gap):
            return mark_in(value) or len(value)  # type: ignore[arg-type]
        return ABSENT if value is None else Gap("unknown", "has no size")
    holes: list[Gap] = []
    value = _project(value, path.use, holes)
    return Holed(value, holes[0]) if holes and not isinstance(value, Gap) else value


def _project(value: Any, use: Use, holes: list[Gap]) -> Any:
    """The parts of a value that are used. A hidden field is left out, and noted in `holes`."""
    if use.whole or (use.each and use.fields) or (use.searched and not isinstance(value, dict)):
        return mark_in(value) or value
    if not use.each and not use.fields:
        return True  # only its being there matters
    if type(value) is not dict and type(value) is not list:
        gap = descend(value, ("",))
        return (use.each and mark_in(value)) or (value if gap is ABSENT else gap)
    if use.each:
        if is_cut(value):
            return WAS_CUT
        items = []
        for member in value.values() if type(value) is dict else value:
            if type(item := _project(member, use.each, holes)) is Gap:
                return item
            items.append(item)
        return dict(zip(value, items, strict=True)) if type(value) is dict else items
    kept = {}
    for name, inner in use.fields.items():
        item = value[name] if type(value) is dict and name in value else descend(value, (name,))
        kind = type(item)
        if inner.whole and (kind is int or kind is float or (kind is str and MARK not in item)):
            kept[name] = item
        elif item is ABSENT:
            continue
        elif kind is not Gap and type(item := _project(item, inner, holes)) is not Gap:
            kept[name] = item
        elif inner.tested:
            return item  # leaving it out would tell has() that it was absent
        else:
            holes.append(item)
    return kept
