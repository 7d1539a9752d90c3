"""Regular expressions, and the texts that an expression only ever matches against them."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import re2

from truepath_analytics.fidelity.syntax import Use

StandIn = Callable[[Any], Any]

_MOST_KINDS = 256


def matches(text: str, pattern: str) -> bool:
    """CEL's library has RE2 too, but compiles the pattern at every evaluation, which takes ten times as long."""
    return _compiled(pattern)(text.encode()) is not None


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Callable[[bytes], object]:
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        expression = re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise ValueError(f"invalid regular expression: {error.args[0].decode(errors='replace')}") from None
    # A set of one pattern answers three times as fast as `search`, but cannot hold the largest patterns.
    alone = re2.Set.SearchSet(options)
    try:
        alone.Add(pattern.encode())
        alone.Compile()
    except re2.error:
        return expression.search  # type: ignore[no-any-return]
    return alone.Match  # type: ignore[no-any-return]


def stand_in_for(use: Use) -> StandIn | None:
    """Swaps each text that is only matched for an earlier one that matched alike, whose answer is remembered."""
    if use.inspected or use.searched or sum(map(bool, (use.patterns, use.fields, use.each))) != 1:
        return None
    if use.patterns:
        return _for_text(use.patterns)
    if use.each:
        each = stand_in_for(use.each)
        return each and (lambda value: list(map(each, value)) if type(value) is list else value)
    fields = {name: swap for name, inner in use.fields.items() if (swap := stand_in_for(inner))}

    def for_fields(value: Any) -> Any:
        if type(value) is not dict:
            return value
        swapped = value.copy()
        for name, swap in fields.items():
            if name in value:
                swapped[name] = swap(value[name])
        return swapped

    return for_fields if fields else None


def _for_text(patterns: Sequence[str]) -> StandIn | None:
    try:
        tests = list(map(_compiled, patterns))
    except ValueError:
        return None
    shortest: dict[int, str] = {}

    def swap(value: Any) -> Any:
        if type(value) is not str:
            return value
        kind, encoded = 0, value.encode(errors="replace")
        for test in tests:
            kind += kind + (test(encoded) is not None)
        earlier = shortest.get(kind)
        if earlier is not None and len(earlier) <= len(value):
            return earlier
        if len(shortest) < _MOST_KINDS and encoded.decode() == value:
            shortest[kind] = value
        return value

    return swap
