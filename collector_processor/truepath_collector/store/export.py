"""Stored spans as OTLP again."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span

from truepath_collector.protobuf import fill, text_attribute
from truepath_collector.store.database import Database
from truepath_collector.store.extras import load_extras, load_origin

_COLUMNS = """origin, trace_id, span_id, parent_id, name, start_ns, end_ns, attributes.keys, attributes.values,
    attribute_types, span_kind, trace_state, flags, status_code, status_message, extras"""
_PARSERS: dict[str, Any] = {"s": str, "i": int, "d": float, "b": "true".__eq__, "j": orjson.loads, "n": lambda _: None}
_BYTES_AT_ONCE = 4 << 20
_SPANS_A_REQUEST = 2000


def export(database: Database) -> Iterator[ExportTraceServiceRequest]:
    """Everything that is stored, in the order of its arrival, with bounded memory."""
    for batches in ranges_of_batches(database, _BYTES_AT_ONCE):
        yield from select(database, batches)


def ranges_of_batches(database: Database, least_bytes: int) -> Iterator[str]:
    """Conditions that split the table of spans into pieces of about that size."""
    batches = database.rows("SELECT writer, batch, any(batch_bytes) FROM spans GROUP BY ALL ORDER BY writer, batch")
    first, size = 0, 0
    for position, (writer, batch, batch_bytes) in enumerate(batches):
        first, size = first or batch, size + batch_bytes
        if size >= least_bytes or position + 1 == len(batches) or batches[position + 1][0] != writer:
            yield f"writer = {writer} AND batch BETWEEN {first} AND {batch}"
            first, size = 0, 0


def select(database: Database, condition: str) -> Iterator[ExportTraceServiceRequest]:
    sql = f"SELECT {_COLUMNS} FROM spans WHERE {condition} ORDER BY batch, unit, start_ns LIMIT 1 BY trace_id, span_id"
    for rows in database.arrow(sql).to_batches(_SPANS_A_REQUEST):
        request = ExportTraceServiceRequest()
        scopes: dict[str, ScopeSpans] = {}
        for origin, *row in zip(*(column.to_pylist() for column in rows.columns), strict=True):
            if origin not in scopes:
                scopes[origin] = load_origin(request.resource_spans.add(), origin)
            _restore(scopes[origin].spans.add(), row)
        if scopes:
            yield request


def typed_attributes(attributes: list[tuple[str, str]], types: str) -> dict[str, Any]:
    """A stored span's attributes as Python values. Bytes stay base64."""
    return {key: _PARSERS.get(letter, str)(text) for (key, text), letter in zip(attributes, types, strict=True)}


def _restore(span: Span, row: Sequence[Any]) -> None:
    span.trace_id, span_id, parent_id, span.name, span.start_time_unix_nano, span.end_time_unix_nano = row[:6]
    keys, texts, types, span.kind, span.trace_state, span.flags, status_code, status_message, extras = row[6:]
    span.span_id = span_id.to_bytes(8)
    if parent_id:
        span.parent_span_id = parent_id.to_bytes(8)
    if status_code or status_message:
        span.status.code, span.status.message = status_code, status_message
    span.MergeFromString(b"".join(map(text_attribute, keys, texts)))
    for position, letter in enumerate(types) if types.strip("s") else ():
        if letter == "x":
            span.attributes[position].value.bytes_value = base64.b64decode(texts[position])
        elif letter != "s":
            (value := span.attributes[position].value).Clear()
            fill(value, _PARSERS[letter](texts[position]))
    if extras:
        load_extras(span, extras)
