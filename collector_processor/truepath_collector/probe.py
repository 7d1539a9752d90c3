"""Looks at every span of a scope at once, without a Python loop.

The messages here are OTLP's with their repeated parts declared singular. A protobuf parser merges the repeats, so one
probed span holds the ids and unusual values of all the spans that were parsed into it.
"""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

_FIELDS: dict[str, dict[str, tuple[int, Any]]] = {
    "Value": {
        "ints": (3, Field.TYPE_INT64),
        "arrays": (5, Field.TYPE_BYTES),
        "objects": (6, Field.TYPE_BYTES),
        "blobs": (7, Field.TYPE_BYTES),
    },
    "Attribute": {"value": (2, "Value")},
    "Span": {
        "trace_ids": (1, Field.TYPE_BYTES),
        "span_ids": (2, Field.TYPE_BYTES),
        "parent_ids": (4, Field.TYPE_BYTES),
        "attributes": (9, "Attribute"),
        "dropped_attributes": (10, Field.TYPE_UINT32),
        "events": (11, Field.TYPE_BYTES),
        "dropped_events": (12, Field.TYPE_UINT32),
        "links": (13, Field.TYPE_BYTES),
        "dropped_links": (14, Field.TYPE_UINT32),
    },
    "Scope": {"spans": (2, "Span")},
}
_SMALLEST_CARD_NUMBER = 2 * 10**13


def _message_classes() -> tuple[Any, Any]:
    file = FileDescriptorProto(name="probe.proto")
    for message_name, fields in _FIELDS.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            if isinstance(kind, str):
                message.field.add(name=name, number=number, type_name=kind, label=Field.LABEL_OPTIONAL)
            else:
                message.field.add(name=name, number=number, type=kind, label=Field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    span, scope = (message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("Span", "Scope"))
    return span, scope


_Span, _Scope = _message_classes()


def scope_is_simple(encoded: bytes, spans: int) -> bool:
    """Whether every span has good ids and is simple."""
    merged = _Scope.FromString(encoded).spans
    trace_ids, span_ids = merged.trace_ids[:], merged.span_ids[:]
    return (
        len(trace_ids) == len(span_ids) == spans
        and set(map(len, trace_ids)) == {16}
        and set(map(len, span_ids + merged.parent_ids[:])) == {8}
        and bytes(16) not in trace_ids
        and bytes(8) not in span_ids
        and _is_simple(merged)
    )


def span_is_simple(encoded: bytes) -> bool:
    """Whether ClickHouse can decode all of it, and no number in it is long enough to be a card's."""
    return _is_simple(_Span.FromString(encoded))


def _is_simple(span: Any) -> bool:
    value = span.attributes.value
    nested = value.arrays or value.objects or value.blobs or span.events or span.links
    dropped = span.dropped_attributes or span.dropped_events or span.dropped_links
    return not nested and not dropped and max(value.ints[:], default=0) < _SMALLEST_CARD_NUMBER
