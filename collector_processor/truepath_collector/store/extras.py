"""The parts of OTLP that are stored as JSON text: a span's events and links, and its resource and scope."""

from collections.abc import Iterable, Mapping
from typing import Any

import orjson
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

from truepath_collector.protobuf import fill, plain

_COUNTS = ("dropped_attributes_count", "dropped_events_count", "dropped_links_count")


def dump_extras(span: Span) -> bytes:
    extras: dict[str, Any] = {name: count for name in _COUNTS if (count := getattr(span, name))}
    if span.events:
        extras["events"] = [
            {"name": event.name, "time_unix_nano": event.time_unix_nano, "attributes": _dump(event.attributes)}
            for event in span.events
        ]
    if span.links:
        extras["links"] = [
            {
                "trace_id": link.trace_id.hex(),
                "span_id": link.span_id.hex(),
                "trace_state": link.trace_state,
                "flags": link.flags,
                "attributes": _dump(link.attributes),
            }
            for link in span.links
        ]
    return orjson.dumps(extras) if extras else b""


def load_extras(span: Span, text: str) -> None:
    extras = orjson.loads(text)
    for event in extras.pop("events", ()):
        attributes = event.pop("attributes")
        _load(span.events.add(**event).attributes, attributes)
    for link in extras.pop("links", ()):
        attributes = link.pop("attributes")
        ids = {name: bytes.fromhex(link.pop(name)) for name in ("trace_id", "span_id")}
        _load(span.links.add(**ids, **link).attributes, attributes)
    for name, count in extras.items():
        setattr(span, name, count)


def dump_origin(origin: ResourceSpans) -> str:
    scoped = origin.scope_spans[0]
    return orjson.dumps(
        {
            "resource": _dump(origin.resource.attributes),
            "resource_schema_url": origin.schema_url,
            "scope_name": scoped.scope.name,
            "scope_version": scoped.scope.version,
            "scope": _dump(scoped.scope.attributes),
            "scope_schema_url": scoped.schema_url,
        }
    ).decode()


def load_origin(target: ResourceSpans, text: str) -> ScopeSpans:
    origin = orjson.loads(text)
    target.schema_url = origin["resource_schema_url"]
    _load(target.resource.attributes, origin["resource"])
    scoped = target.scope_spans.add(schema_url=origin["scope_schema_url"])
    scoped.scope.name, scoped.scope.version = origin["scope_name"], origin["scope_version"]
    _load(scoped.scope.attributes, origin["scope"])
    return scoped


def _dump(attributes: Iterable[KeyValue]) -> dict[str, Any]:
    return {item.key: plain(item.value) for item in attributes}


def _load(target: "RepeatedCompositeFieldContainer[KeyValue]", attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        fill(target.add(key=key).value, value)
