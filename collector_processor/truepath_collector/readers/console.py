"""What the Python SDK's ConsoleSpanExporter prints, and span dumps with the same fields laid flat."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from truepath_collector.compression import MAX_REQUEST_BYTES
from truepath_collector.otlp_json import Json, enum_number, without_surrogates
from truepath_collector.readers.json_stream import Record
from truepath_collector.readers.problems import Problem
from truepath_collector.readers.times import instant
from truepath_collector.readers.values import as_text, first_of, hex_id, set_attributes

_PRINTED_SPAN = re.compile(rb'\{\r?\n    "name": .*\n    "context": \{')


def is_printed(head: bytes) -> bool:
    return bool(_PRINTED_SPAN.search(head))


def printed_records(text: TextIO) -> Iterator[Record]:
    """The spans among whatever else the program printed."""
    block: list[str] = []
    start = size = 0
    for number, line in enumerate(iter(lambda: text.readline(MAX_REQUEST_BYTES), ""), 1):
        if len(block) < 3:
            if block and line.startswith(('    "name": ', '    "context": {')[len(block) - 1]):
                block.append(line)
            else:
                # The brace may follow output that did not end its line.
                block, start, size = ["{\n"] if line.rstrip().endswith("{") else [], number, 0
            continue
        closed = line.startswith("}")
        block.append("}" if closed else line)
        if (size := size + len(line)) > MAX_REQUEST_BYTES:
            raise Problem(f"one span is larger than {MAX_REQUEST_BYTES >> 20} MiB", start)
        if closed:
            yield Record(_parse("".join(block), start), start)
            block = ["{\n"] if line.rstrip().endswith("{") else []
            start, size = number, 0
    if len(block) > 1:
        raise Problem("the last span ends too early: the file is cut short", start)


def _parse(block: str, line: int) -> Any:
    try:
        value = json.loads(block)
    except json.JSONDecodeError as error:
        raise Problem(f"this span is not valid JSON: {error.msg}", line + error.lineno - 1) from None
    return without_surrogates(value) if "\\ud" in block else value


def is_span(record: Json) -> bool:
    context = record.get("context")
    if isinstance(context, dict) and "span_id" in context:
        return True
    return "span_id" in record and "trace_id" in record and isinstance(record.get("attributes"), dict)


def read_span(source: Json) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    resource = source.get("resource") or {}
    # Older SDKs print the resource's attributes with nothing around them, and the oldest print its repr.
    if isinstance(resource, dict):
        set_attributes(group.resource.attributes, resource.get("attributes", resource).items())
    scope = first_of(source, "instrumentation_scope", "scope") or {}
    span = group.scope_spans.add(scope={"name": scope.get("name"), "version": scope.get("version")}).spans.add()
    _read_context(span, source)
    if parent := first_of(source, "parent_id", "parent_span_id"):
        span.parent_span_id = hex_id(parent, 8)
    span.name = source.get("name") or ""
    span.kind = enum_number(as_text(source.get("kind")).rpartition(".")[2], Span.SpanKind, "SPAN_KIND_")
    span.start_time_unix_nano = instant(source["start_time"])
    span.end_time_unix_nano = instant(source.get("end_time") or source["start_time"])
    status = source.get("status") or source
    code = as_text(first_of(status, "status_code", "code")).rpartition(".")[2]
    span.status.code = enum_number(code, Status.StatusCode, "STATUS_CODE_")
    span.status.message = as_text(first_of(status, "description", "status_message"))
    for item in first_of(source, "events", "span_events") or ():
        time = instant(item.get("timestamp") or source["start_time"])
        event = span.events.add(name=first_of(item, "name", "event_name"), time_unix_nano=time)
        set_attributes(event.attributes, (item.get("attributes") or {}).items())
    for item in source.get("links") or ():
        _read_context(span.links.add(), item)
    return request


def _read_context(target: Span | Span.Link, source: Json) -> None:
    context = source.get("context") or source
    target.trace_id = hex_id(context["trace_id"], 16)
    target.span_id = hex_id(context["span_id"], 8)
    set_attributes(target.attributes, (source.get("attributes") or {}).items())
