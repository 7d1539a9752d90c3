"""A template's expression, evaluated on whatever was captured: true, false, or the gap that kept it from an answer."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from cel_expr_python import cel

from truepath_analytics.fidelity.content import (
    ABSENT,
    MARK,
    NOT_CAPTURED,
    WAS_CUT,
    Gap,
    Keys,
    Labels,
    Probe,
    Texts,
    descend,
    is_cut,
    mark_in,
    parse,
)
from truepath_analytics.fidelity.language import compile_expression, suggest
from truepath_analytics.fidelity.shelves import Entry
from truepath_analytics.fidelity.syntax import Path, Use
from truepath_analytics.runs.model import Kind

OWN_NAMES = ("args", "result", "text")
RUN = "run"
_PARTS = ("args", "result", "agent", "text")
_NOT_THERE = re.compile(r"Key not found in map|Applying SELECT to non-message|Index error")

Reader = Callable[[Texts, Texts], Any]
Truth = bool | Gap


@dataclass(frozen=True, slots=True)
class _Holed:
    """A value whose hidden fields were left out: an answer that never touches them stands."""

    value: Any
    gap: Gap


def _plain(value: Any) -> Any:
    return value.value if type(value) is _Holed else [] if type(value) is tuple else value


class Expression:
    def __init__(self, source: str, steps: Collection[str], own: Collection[str]) -> None:
        """`own` names what it may read of the call itself. Raises ValueError with the cause."""
        self.source = " ".join(source.split())
        self._program, self.paths = compile_expression(source, {*steps, *own, RUN})
        self.steps = tuple(dict.fromkeys(path.root for path in self.paths if path.root in steps))
        self.reads_own_call = any(path.root in own and path.root not in steps for path in self.paths)
        self.reads_run = any(path.root == RUN for path in self.paths)
        for path in self.paths:
            if path.root in steps and path.keys and path.keys[0] not in (*_PARTS, "calls"):
                hint = suggest(str(path.keys[0]), (*_PARTS, "calls"))
                raise ValueError(f"a step has no '{path.keys[0]}' (in {path}){hint}")
        self._variables = [path.variable for path in self.paths]
        self._remembered = lru_cache(maxsize=512, typed=True)(self._decide)

    def keys(self, path: Path) -> Keys:
        """A path's keys from the call that it starts at."""
        return path.keys if path.root in self.steps or path.root == RUN else (path.root, *path.keys)

    def probe(self, readers: Sequence[Reader], hypothetical: bool = False) -> Probe[Truth]:
        """With `hypothetical`, the question is whether it could be false, not whether it could be true."""
        remembered, decide = self._remembered, self._decide

        def probe(arguments: Texts, results: Texts, labels: Labels) -> Truth:
            values = [read(arguments, results) for read in readers]
            try:
                return remembered(hypothetical, *values)
            except TypeError:  # an object or array cannot be a key
                return decide(hypothetical, *values)

        return probe

    def values(self, readers: Sequence[Reader], arguments: Texts, results: Texts) -> dict[str, object]:
        """What it read, by path."""
        found = ((path, read(arguments, results)) for path, read in zip(self.paths, readers, strict=True))
        return {str(p): _plain(v) for p, v in found if not isinstance(v, Gap)}

    def _decide(self, hypothetical: bool, *values: Any) -> Truth:
        data = {
            variable: _plain(value)
            for variable, value in zip(self._variables, values, strict=True)
            if type(value) is not Gap
        }
        try:
            outcome = self._program.eval(data=data)
            answer = outcome.value()
        except RuntimeError as error:  # such as a number too large for CEL
            return self._explain(str(error), values, hypothetical)
        if answer is True or answer is False:
            return answer
        if outcome.type() != cel.Type.ERROR:
            return Gap("unknown", f"`{self.source}` gave {outcome.type().name().lower()}, not true or false")
        return self._explain(answer, values, hypothetical)

    def _explain(self, error: str, values: Sequence[Any], hypothetical: bool) -> Gap:
        gaps = [
            (path, Gap(gap.kind, f"{path.root if gap.kind == 'never' else path} {gap.reason}"))
            for path, value in zip(self.paths, values, strict=True)
            if isinstance(gap := value.gap if isinstance(value, _Holed) else value, Gap)
        ]
        fatal = ("absent",) if hypothetical else ("never", "absent")
        for path, gap in gaps:
            if path.needed and gap.kind in fatal:
                return gap
        if "No value with name" in error or _NOT_THERE.search(error):
            for kind in ("unknown", "never", "no_call", "absent"):
                for _, gap in gaps:
                    if gap.kind == kind:
                        return gap
            key = re.search(r"in map : (.*)", error)
            return Gap("absent", f"the field {key[1]} is absent" if key else "a value that it reads is absent")
        return Gap("unknown", f"`{self.source}` could not be evaluated: {re.sub(r'^[A-Z_]+: ', '', error)}")


def constant(value: Any) -> Reader:
    return lambda arguments, results: value


def read_value(path: Path, value: Any) -> Reader:
    """Reads a path from a value that is not a call's, such as the run's."""
    return constant(_extract(path, path.keys, value))


def read_call(path: Path, keys: Keys, entry: Entry) -> Reader:
    if not keys or keys[0] not in ("args", "result") or entry.call.kind is not Kind.STEP or not entry.call.ok:
        return lambda arguments, results: _extract(path, keys, _record(entry, keys, path.use, arguments, results))
    slot, rest, from_result, plain = entry.slot, keys[1:], keys[0] == "result", path.mode == "value"

    def read(arguments: Texts, results: Texts) -> Any:
        whole = parse(results[slot] if from_result else arguments[slot])
        if plain:
            value = descend(whole, rest)
            kind = type(value)
            if kind is int or kind is float or (kind is str and MARK not in value):
                return value
        return _extract(path, rest, whole)

    return read


def read_calls(path: Path, entries: Sequence[Entry]) -> Reader:
    """Reads a path under `STEP.calls`."""
    keys = path.keys[1:]
    if keys:
        index = keys[0]
        found = isinstance(index, int) and 0 <= index < len(entries)
        return read_call(path, keys[1:], entries[int(index)]) if found else constant(ABSENT)
    if path.mode == "has":
        return constant(True)
    if not entries and path.mode == "value":
        return constant(())  # Unlike a list, it lets the answer be remembered.
    use = path.use.each if path.use.each and not (path.use.whole or path.use.searched) else Use(whole=True)
    return lambda arguments, results: _extract(path, (), [_record(e, (), use, arguments, results) for e in entries])


def parts_read(keys: Keys, use: Use) -> Collection[str | int]:
    """Which of a call's parts a path touches."""
    return keys[:1] or (_PARTS if use.whole or use.each else use.fields)


def _record(entry: Entry, keys: Keys, use: Use, arguments: Texts, results: Texts) -> dict[str, Any]:
    call, parts = entry.call, parts_read(keys, use)
    unnamed = "" if call.kind is Kind.MESSAGE else NOT_CAPTURED
    record: dict[str, Any] = {"agent": call.agent or unnamed} if "agent" in parts else {}
    if call.kind is Kind.MESSAGE:
        if "text" in parts:
            record["text"] = arguments[entry.slot] or NOT_CAPTURED
        return record
    if "args" in parts:
        record["args"] = parse(arguments[entry.slot])
    if "result" in parts and call.ok:
        record["result"] = parse(results[entry.slot])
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
    return _Holed(value, holes[0]) if holes and not isinstance(value, Gap) else value


def _project(value: Any, use: Use, holes: list[Gap]) -> Any:
    """The parts of a value that are used. A hidden field is left out, and noted in `holes`."""
    if use.whole or (use.each and use.fields) or (use.searched and not isinstance(value, dict)):
        return mark_in(value) or value
    if not use.each and not use.fields:
        return True  # only its being there matters
    if not isinstance(value, dict | list):
        gap = descend(value, ("",))
        return (use.each and mark_in(value)) or (value if gap is ABSENT else gap)
    if use.each:
        if is_cut(value):
            return WAS_CUT
        members = value.values() if isinstance(value, dict) else value
        items = [_project(member, use.each, holes) for member in members]
        hidden = next((item for item in items if isinstance(item, Gap)), None)
        return hidden or (dict(zip(value, items, strict=True)) if isinstance(value, dict) else items)
    kept = {}
    for name, inner in use.fields.items():
        item = descend(value, (name,))
        if item is ABSENT:
            continue
        if not isinstance(item, Gap):
            item = _project(item, inner, holes)
        if not isinstance(item, Gap):
            kept[name] = item
        elif inner.tested:
            return item  # leaving it out would tell has() that it was absent
        else:
            holes.append(item)
    return kept
