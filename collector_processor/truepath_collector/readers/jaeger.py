"""Jaeger's JSON, as its UI and query API write it."""

from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, Status

from truepath_collector.otlp_json import Json, enum_number
from truepath_collector.readers.problems import Problem
from truepath_collector.readers.values import as_name, as_text, hex_id, json_text, set_attributes


def is_trace(record: Json) -> bool:
    return "traceID" in record and isinstance(record.get("spans"), list)


def read_trace(trace: Json) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    scopes: dict[tuple[str, str, str], ScopeSpans] = {}
    for source in trace["spans"]:
        tags = _tags(source.get("tags"))
        process = source.get("process") or (trace.get("processes") or {}).get(source.get("processID")) or {}
        name = as_text(tags.pop("otel.scope.name", tags.pop("otel.library.name", "")))
        version = as_text(tags.pop("otel.scope.version", tags.pop("otel.library.version", "")))
        key = (source.get("processID") or json_text(process), name, version)
        if key not in scopes:
            group = request.resource_spans.add()
            resource = {"service.name": process.get("serviceName", "")} | _tags(process.get("tags"))
            set_attributes(group.resource.attributes, resource.items())
            scopes[key] = group.scope_spans.add(scope={"name": name, "version": version})
        if not all(as_name(source.get(field, 0)).isdigit() for field in ("startTime", "duration")):
            raise Problem(f"span {source.get('spanID')!r:.40}: startTime and duration must be whole microseconds")
        _read_span(scopes[key].spans.add(), source, tags)
    return request


def _tags(tags: list[Json] | None) -> dict[str, Any]:
    # The query API writes integers that JavaScript cannot hold as strings.
    return {tag["key"]: int(tag["value"]) if tag.get("type") == "int64" else tag.get("value") for tag in tags or ()}


def _read_span(span: Span, source: Json, tags: dict[str, Any]) -> None:
    span.trace_id = hex_id(source["traceID"], 16)
    span.span_id = hex_id(source["spanID"], 8)
    span.name = source.get("operationName") or ""
    span.start_time_unix_nano = int(source["startTime"]) * 1000
    span.end_time_unix_nano = span.start_time_unix_nano + int(source.get("duration") or 0) * 1000
    span.kind = enum_number(tags.pop("span.kind", 0), Span.SpanKind, "SPAN_KIND_")
    span.status.code = enum_number(tags.pop("otel.status_code", 0), Status.StatusCode, "STATUS_CODE_")
    span.status.message = as_text(tags.pop("otel.status_description", ""))
    if tags.get("error") in (True, "true"):
        del tags["error"]
        span.status.code = Status.STATUS_CODE_ERROR
    set_attributes(span.attributes, tags.items())
    _read_references(span, source)
    for log in source.get("logs") or ():
        fields = _tags(log.get("fields"))
        event = span.events.add(name=as_text(fields.pop("event", "")), time_unix_nano=int(log["timestamp"]) * 1000)
        set_attributes(event.attributes, fields.items())


def _read_references(span: Span, source: Json) -> None:
    """As in Jaeger itself, the parent is the first CHILD_OF in the same trace, else the first FOLLOWS_FROM."""
    if (parent := source.get("parentSpanID")) and parent.strip("0"):
        span.parent_span_id = hex_id(parent, 8)
    for reference in sorted(source.get("references") or (), key=lambda item: item.get("refType") != "CHILD_OF"):
        trace_id, span_id = hex_id(reference["traceID"], 16), hex_id(reference["spanID"], 8)
        if trace_id == span.trace_id and span.parent_span_id in (b"", span_id):
            span.parent_span_id = span_id
        else:
            span.links.add(trace_id=trace_id, span_id=span_id)
