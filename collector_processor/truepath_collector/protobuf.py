"""Small protobuf tools: framing by hand, and OTLP values to and from Python's."""

import base64
from functools import lru_cache
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def number_field(tag: int, number: int) -> bytes:
    return varint(tag << 3) + varint(number)


def text_field(tag: int, text: bytes) -> bytes:
    return _field_head(tag, len(text)) + text


def text_attribute(key: str, text: str) -> bytes:
    """One of a Span's attributes. Joining these takes far less time than adding them to the message."""
    encoded = text.encode()
    return _attribute_head(key, len(encoded)) + encoded


@lru_cache(maxsize=4096)
def _field_head(tag: int, size: int) -> bytes:
    return varint(tag << 3 | 2) + varint(size)


@lru_cache(maxsize=8192)
def _attribute_head(key: str, size: int) -> bytes:
    head = _field_head(1, size)
    head = text_field(1, key.encode()) + _field_head(2, len(head) + size) + head
    return _field_head(9, len(head) + size) + head


def plain(value: AnyValue) -> Any:
    """The value as JSON can hold it, so bytes become base64."""
    match value.WhichOneof("value"):
        case "array_value":
            return [plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return {item.key: plain(item.value) for item in value.kvlist_value.values}
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case None:
            return None
        case scalar:
            return getattr(value, scalar)


def fill(target: AnyValue, value: Any) -> None:
    """The inverse of `plain`."""
    match value:
        case str():
            target.string_value = value
        case bytes():
            target.bytes_value = value
        case bool():
            target.bool_value = value
        case int():
            target.int_value = value
        case float():
            target.double_value = value
        case list():
            target.array_value.SetInParent()
            for item in value:
                fill(target.array_value.values.add(), item)
        case dict():
            target.kvlist_value.SetInParent()
            for key, item in value.items():
                fill(target.kvlist_value.values.add(key=key).value, item)
