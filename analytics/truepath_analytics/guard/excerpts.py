"""Cuts captured content down to the fields that rules read, so that each rule finds in it what it found before."""

from collections.abc import Collection
from typing import Any

import orjson

from truepath.wire import CUT, MASKED
from truepath_analytics.fidelity.content import ABSENT, Gap, Keys, descend, is_cut, parse


def excerpt(text: str, paths: Collection[Keys], limit: int) -> str:
    """JSON text with only those paths. A field longer than `limit` bytes becomes the cut mark."""
    return orjson.dumps(select(parse(text), paths, limit)).decode() if text and paths else ""


def select(value: Any, paths: Collection[Keys], limit: int) -> Any:
    if isinstance(value, Gap):
        return CUT
    if () in paths:
        return _whole(value, limit)
    if not isinstance(value, dict | list):
        return None if descend(value, ("",)) is ABSENT else CUT
    inner: dict[str | int, list[Keys]] = {}
    for key, *rest in paths:
        inner.setdefault(key, []).append(tuple(rest))
    if isinstance(value, dict):
        kept = {key: select(value[key], rest, limit) for key, rest in inner.items() if key in value}
        return kept | {CUT: CUT} if is_cut(value) else kept
    wanted = max((key + 1 for key in inner if isinstance(key, int)), default=0)
    items = value[: min(wanted, len(value) - is_cut(value))]
    return [select(item, inner[n], limit) if n in inner else None for n, item in enumerate(items)] + [CUT] * is_cut(
        value
    )


def _whole(value: Any, limit: int) -> Any:
    """No rule can use the text around a masked secret, so that stays behind too."""
    try:
        encoded = orjson.dumps(value)
    except orjson.JSONEncodeError:  # nested too deeply
        return CUT
    if MASKED.encode() not in encoded:
        return value if len(encoded) <= limit else CUT
    if isinstance(value, str):
        return MASKED
    if len(encoded) > limit:
        return CUT
    if isinstance(value, dict):
        return {key: _whole(item, limit) for key, item in value.items()}
    return [_whole(item, limit) for item in value]
