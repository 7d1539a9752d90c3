"""Reading captured text: JSON or plain, whole, cut or masked.

Rules reach content only through probes. A probe is a pure function of a run's texts with a small hashable outcome,
so two runs of one shape whose probes agree have the same grade.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeVar

import orjson

from truepath.wire import CUT, MASKED

Subject = TypeVar("Subject")
Outcome = TypeVar("Outcome", bound=Hashable)
Texts = Sequence[str]
Labels = dict[Hashable, int]
Probe = Callable[[Subject, Texts, Texts, Labels], Outcome]  # what to read; arguments, results, the values met so far
Keys = tuple[str | int, ...]

MARK = "[truepath:"  # how both marks begin: one search clears most texts

# A field's label is one of these, or else numbers its value among those met in the run.
NO_VALUE = -1
HIDDEN_VALUE = -2


@dataclass(frozen=True, slots=True)
class Gap:
    """Why there is no value: a step that `never` happened, an `absent` field, `no_call` yet, or an `unknown` one."""

    kind: Literal["never", "absent", "no_call", "unknown"]
    reason: str


ABSENT = Gap("absent", "is absent")
NOT_CAPTURED = Gap("unknown", "was not captured")
WAS_CUT = Gap("unknown", "was cut short")
WAS_MASKED = Gap("unknown", "was masked")
TOO_DEEP = Gap("unknown", "is nested too deeply")
NOT_JSON = Gap("unknown", "is in text that is not valid JSON")


def parse(text: str) -> Any:
    """The JSON value of a text, else the text itself."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text or NOT_CAPTURED


# Several rules read one call in turn. They share the value, so nothing may change it.
parsed = lru_cache(maxsize=32)(parse)


def mark_in(value: Any) -> Gap | None:
    """Why some part of a value, at any depth, is hidden."""
    if isinstance(value, Gap):
        return value
    if isinstance(value, (dict, list)):
        gaps: list[Gap] = []
        try:
            value = orjson.dumps(value, default=gaps.append, option=orjson.OPT_PASSTHROUGH_DATACLASS).decode()
        except orjson.JSONEncodeError:
            return TOO_DEEP
        if gaps:
            return gaps[0]
    if not isinstance(value, str) or MARK not in value:
        return None
    return WAS_MASKED if MASKED in value else WAS_CUT if CUT in value else None


def is_cut(value: Any) -> bool:
    """Whether an object or array has lost some of its members."""
    return CUT in value if isinstance(value, dict) else isinstance(value, list) and value[-1:] == [CUT]


def descend(value: Any, keys: Keys) -> Any:
    """What lies under those keys, or the gap that hides it."""
    for key in keys:
        if type(value) is dict:
            if key not in value:
                return WAS_CUT if CUT in value else ABSENT
        elif type(value) is list and isinstance(key, int):
            if not 0 <= key < len(value) - is_cut(value):
                return WAS_CUT if is_cut(value) else ABSENT
        elif type(value) is str:
            if value.lstrip().startswith(("{", "[")) or value.endswith(CUT):
                return mark_in(value) or NOT_JSON
            return ABSENT
        else:
            return value if isinstance(value, Gap) else ABSENT
        value = value[key]
    return value


def comparable(value: Any) -> Hashable:
    """A key under which 1 and 1.0 are one value, and true, "1" and 1 are three."""
    if isinstance(value, dict):
        return frozenset((key, comparable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(comparable(item) for item in value)
    return (bool, value) if isinstance(value, bool) else value


def field_value(field: str, arguments: str, result: str | None) -> Any:
    """A field from the arguments, else from the result. Dots reach into objects, and null counts as absent."""
    for text in (arguments, result):
        if text is None:
            break
        whole = parsed(text)
        if type(whole) is dict and field not in whole and CUT not in whole and "." not in field:
            continue  # Most calls lack most of the fields that rules compare.
        value = descend(whole, (field,))
        if "." in field and isinstance(value, Gap):
            value = descend(whole, tuple(field.split(".")))
        if value is not None and value is not ABSENT:
            return mark_in(value) or value
    return ABSENT


def field_label(value: Any, labels: Labels) -> int:
    if isinstance(value, Gap):
        return NO_VALUE if value is ABSENT else HIDDEN_VALUE
    return labels.setdefault(comparable(value), len(labels))


def show(value: Any, limit: int = 80) -> str:
    """A value as it reads in a message."""
    if isinstance(value, Gap):
        return f"({value.reason})"
    text = orjson.dumps(value).decode()
    return text if len(text) <= limit else text[: limit - 1] + "…"
