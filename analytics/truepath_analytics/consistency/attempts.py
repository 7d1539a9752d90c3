"""One run of a task, in the canonical form in which runs are compared."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Literal

Arguments = frozenset[tuple[str, str]]

_LONGEST_REMEMBERED = 4096


@dataclass(frozen=True, slots=True)
class Attempt:
    """Arguments, input and output are values or JSON text. Whatever was not captured is left out."""

    steps: Sequence[str]
    arguments: Sequence[object] | None = None  # one for each step
    output: object = None
    success: bool | None = None
    task_id: str = ""
    input: object = None  # groups the runs that have no task id
    id: str = ""
    workflow: str = ""


@dataclass(frozen=True)
class Fingerprints:
    """Short hashes, the same on every machine. Equal hashes mean equal runs, at three depths."""

    path: str
    calls: str | None  # names and arguments
    output: str | None


@dataclass(frozen=True)
class Divergence:
    first: str  # the two runs' ids
    second: str
    kind: Literal["step", "arguments", "output"]
    position: int | None  # from 1; None when only the outputs differ
    words: str


def _number(text: str) -> float | int:
    value = float(text)
    return int(value) if value.is_integer() else value


_DECODER = json.JSONDecoder(parse_float=_number)
_ENCODER = json.JSONEncoder(sort_keys=True, ensure_ascii=False, default=str)


def parsed(content: object) -> object:
    """The value behind JSON text, where 5.0 is 5. Other text stays as it is."""
    try:
        return _DECODER.decode(content if isinstance(content, str) else _ENCODER.encode(content))
    except (ValueError, TypeError, RecursionError):
        return content if isinstance(content, str) else repr(content)


def canonical(content: object) -> str | None:
    """Text that is equal for equal values, whatever their key order and spacing. None when nothing was captured."""
    if content is None or content == "":
        return None
    value = parsed(content)
    return value.strip() if isinstance(value, str) else _ENCODER.encode(value)


def argument_set(arguments: object) -> Arguments:
    # Repeats of a task mostly repeat their arguments too.
    short = isinstance(arguments, str) and len(arguments) < _LONGEST_REMEMBERED
    return _remembered_fields(arguments) if short else _fields(arguments)


def _fields(arguments: object) -> Arguments:
    value = parsed(arguments) if arguments is not None and arguments != "" else {}
    fields = value.items() if isinstance(value, Mapping) else [("", value)]
    return frozenset((key, _ENCODER.encode(item)) for key, item in fields)


_remembered_fields = lru_cache(maxsize=1024)(_fields)


def calls_of(attempt: Attempt) -> tuple[tuple[str, Arguments], ...] | None:
    if attempt.arguments is None:
        return None
    return tuple(zip(attempt.steps, map(argument_set, attempt.arguments), strict=True))


def digest(value: object) -> str:
    return blake2b(json.dumps(value).encode(), digest_size=6).hexdigest()


def fingerprints(attempt: Attempt) -> Fingerprints:
    calls, output = calls_of(attempt), canonical(attempt.output)
    return Fingerprints(
        digest(list(attempt.steps)),
        None if calls is None else digest([(name, sorted(arguments)) for name, arguments in calls]),
        None if output is None else digest(output),
    )


def first_difference(first: Sequence[object], second: Sequence[object]) -> int | None:
    """The first position, from 1, at which two sequences differ."""
    for position, (one, other) in enumerate(zip(first, second, strict=False), 1):
        if one != other:
            return position
    return None if len(first) == len(second) else min(len(first), len(second)) + 1


def first_divergence(first: Attempt, second: Attempt) -> Divergence | None:
    """Where two runs part: by step names, else by arguments, else by output. None when they are alike."""
    one, other = first.id or "the first run", second.id or "the second run"
    if position := first_difference(first.steps, second.steps):
        did = [f"calls {run.steps[position - 1]}" if position <= len(run.steps) else "stops" for run in (first, second)]
        words = f"At step {position}, {one} {did[0]} and {other} {did[1]}."
        return Divergence(first.id, second.id, "step", position, words)

    calls, other_calls = calls_of(first), calls_of(second)
    if calls and other_calls and (position := first_difference(calls, other_calls)):
        name, arguments = calls[position - 1]
        ours, theirs = dict(arguments), dict(other_calls[position - 1][1])
        keys = sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))
        values = "; ".join(
            f"{key or 'the argument'} is {_brief(ours.get(key))} in {one} and {_brief(theirs.get(key))} in {other}"
            for key in keys[:3]
        )
        return Divergence(first.id, second.id, "arguments", position, f"At step {position}, {name}: {values}.")

    outputs = canonical(first.output), canonical(second.output)
    if None not in outputs and outputs[0] != outputs[1]:
        return Divergence(
            first.id, second.id, "output", None, f"The steps of {one} and {other} match; their outputs differ."
        )
    return None


def _brief(value: str | None) -> str:
    return "absent" if value is None else value if len(value) <= 60 else value[:59] + "…"
