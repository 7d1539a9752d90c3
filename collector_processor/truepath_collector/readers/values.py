"""Plain JSON values as span attributes, ids and text."""

import json
import math
from collections.abc import Iterable
from typing import Any

import orjson
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from truepath_collector.otlp_json import Attributes
from truepath_collector.readers.problems import Problem


def json_text(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        # Integers past 64 bits, or very deep nesting.
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_text(value: Any) -> str:
    """A string as it is, nothing for null, and anything else as JSON."""
    return value if isinstance(value, str) else "" if value is None else json_text(value)


def as_name(value: Any) -> str:
    """An id as text. pandas turns a column of whole numbers into decimals, and its gaps into NaN."""
    if isinstance(value, float):
        value = int(value) if value.is_integer() else None if math.isnan(value) else value
    return as_text(value).strip()


def first_of(source: dict[str, Any], *keys: str) -> Any:
    """The first of these fields that has a value. Zero and false are values."""
    for key in keys:
        if (value := source.get(key)) is not None and value != "":
            return value
    return None


def hex_id(text: Any, size: int) -> bytes:
    """An id in hexadecimal, whose leading zeros may have been left out."""
    try:
        return int(text, 16).to_bytes(size)
    except (ValueError, TypeError, OverflowError):
        raise Problem(f"{text!r:.60} is not an id of {2 * size} hexadecimal digits") from None


def set_attributes(target: Attributes, pairs: Iterable[tuple[str, Any]]) -> None:
    for key, value in pairs:
        _set_value(target.add(key=key).value, value)


def _set_value(target: AnyValue, value: Any) -> None:
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        target.array_value.SetInParent()
        for item in value:
            _set_value(target.array_value.values.add(), item)
    elif value is not None:
        target.string_value = json_text(value)
