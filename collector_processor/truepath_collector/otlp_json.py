"""OTLP/JSON to protobuf and back.

Protobuf's own JSON mapping will not do: it reads the specification's hexadecimal ids as base64, and it is slow.
"""

import base64
import json
import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import orjson
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from truepath_collector.errors import BadRequest, TooLarge

Json = dict[str, Any]
Attributes = RepeatedCompositeFieldContainer[KeyValue]

# Protobuf parsers stop at 100 nested messages, and each level of a map takes three.
MAX_DEPTH = 30
# Parsed, "{}," takes over twenty times its size. The largest real request has under half this many values.
_MAX_VALUES = 8_000_000
_UNREADABLE_ID = b"?"
_SCOPE_LISTS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_SCOPES = ("scope", "instrumentationLibrary", "instrumentation_library")


def parse_request(body: bytes) -> ExportTraceServiceRequest:
    """Read a request. An id that cannot be read gets a wrong length, so that only its span is rejected."""
    if len(body) > _MAX_VALUES and sum(map(body.count, (b"{", b"[", b","))) > _MAX_VALUES:
        raise TooLarge(f"the request holds more than {_MAX_VALUES:,} JSON values: send smaller batches")
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        # Python senders write NaN, and JavaScript ones cut strings in the middle of a surrogate pair.
        try:
            document = without_surrogates(json.loads(body))
        except RecursionError:
            raise BadRequest("the JSON is nested too deeply") from None
        except ValueError as error:
            raise BadRequest(f"the body is not valid JSON: {error}") from None
    return request_from(document)


def without_surrogates(value: Any) -> Any:
    """Parsed JSON with "?" for each half of a surrogate pair, which protobuf strings cannot hold."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def request_from(document: Any) -> ExportTraceServiceRequest:
    """Read a request whose JSON is already parsed."""
    if not isinstance(document, dict):
        raise BadRequest('an OTLP request is a JSON object with "resourceSpans"')
    request = ExportTraceServiceRequest()
    for item in _objects(document, "resourceSpans", "resource_spans"):
        group = request.resource_spans.add()
        try:
            _read_group(group, item)
        except (AttributeError, TypeError, ValueError, ArithmeticError) as error:
            raise BadRequest(f"{_place(request)} is not valid OTLP: {_cause(error)}") from None
    return request


def _place(request: ExportTraceServiceRequest) -> str:
    """Where reading stopped: at whatever was added last."""
    place = f"resourceSpans[{len(request.resource_spans) - 1}]"
    if scopes := request.resource_spans[-1].scope_spans:
        place += f".scopeSpans[{len(scopes) - 1}]"
        if spans := scopes[-1].spans:
            place += f".spans[{len(spans) - 1}]"
    return place


def _cause(error: Exception) -> str:
    if isinstance(error, AttributeError):
        return f"expected an object, got {error.obj!r:.60}"
    return f"a field has the wrong type ({error!s:.100})" if isinstance(error, TypeError) else f"{error!s:.200}"


def _first(source: Json, *names: str) -> Any:
    for name in names:
        if value := source.get(name):
            return value
    return None


def _objects(source: Json, *names: str) -> list[Json]:
    items = _first(source, *names) or []
    if not isinstance(items, list):
        raise BadRequest(f'"{names[0]}" must be an array, not {items!r:.60}')
    return items


def _read_group(group: ResourceSpans, source: Json) -> None:
    if resource := source.get("resource"):
        _read_attributes(group.resource, resource)
    group.schema_url = _first(source, "schemaUrl", "schema_url") or ""
    for item in _objects(source, *_SCOPE_LISTS):
        scoped = group.scope_spans.add(schema_url=_first(item, "schemaUrl", "schema_url"))
        if scope := _first(item, *_SCOPES):
            scoped.scope.name = scope.get("name") or ""
            scoped.scope.version = scope.get("version") or ""
            _read_attributes(scoped.scope, scope)
        for span in _objects(item, "spans"):
            _read_span(scoped.spans.add(), span)


def _read_span(span: Span, source: Json) -> None:
    get = source.get
    _read_context(span, source)
    span.name = get("name") or ""
    span.start_time_unix_nano = _integer(get("startTimeUnixNano") or get("start_time_unix_nano"))
    span.end_time_unix_nano = _integer(get("endTimeUnixNano") or get("end_time_unix_nano"))
    if parent := get("parentSpanId") or get("parent_span_id"):
        span.parent_span_id = _identifier(parent, 8)
    if kind := get("kind"):
        span.kind = enum_number(kind, Span.SpanKind, "SPAN_KIND_")
    if status := get("status"):
        if code := status.get("code"):
            span.status.code = enum_number(code, Status.StatusCode, "STATUS_CODE_")
        if message := status.get("message"):
            span.status.message = message
    if get("events"):
        for item in _objects(source, "events"):
            time = _integer(item.get("timeUnixNano") or item.get("time_unix_nano"))
            _read_attributes(span.events.add(name=item.get("name"), time_unix_nano=time), item)
    if get("links"):
        for item in _objects(source, "links"):
            _read_context(span.links.add(), item)
    if dropped := get("droppedEventsCount") or get("dropped_events_count"):
        span.dropped_events_count = _integer(dropped)
    if dropped := get("droppedLinksCount") or get("dropped_links_count"):
        span.dropped_links_count = _integer(dropped)


def _read_context(target: Span | Span.Link, source: Json) -> None:
    get = source.get
    target.trace_id = _identifier(get("traceId") or get("trace_id"), 16)
    target.span_id = _identifier(get("spanId") or get("span_id"), 8)
    if state := get("traceState") or get("trace_state"):
        target.trace_state = state
    if flags := get("flags"):
        target.flags = _integer(flags)
    _read_attributes(target, source)


def _read_attributes(target: Any, source: Json) -> None:
    if pairs := source.get("attributes"):
        if not isinstance(pairs, list):
            raise ValueError('"attributes" must be an array of {"key", "value"} objects')
        _read_pairs(target.attributes, pairs, 0)
    if dropped := source.get("droppedAttributesCount") or source.get("dropped_attributes_count"):
        target.dropped_attributes_count = _integer(dropped)


def _read_pairs(target: Attributes, pairs: list[Json], depth: int) -> None:
    add = target.add
    for pair in pairs:
        added = add()
        added.key = pair.get("key") or ""
        if (value := pair.get("value")) is None:
            continue
        if (text := value.get("stringValue")) is not None:
            added.value.string_value = text
        else:
            _read_value(added.value, value, depth)


def _read_value(target: AnyValue, source: Json, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"an attribute is nested more than {MAX_DEPTH} deep")
    target.SetInParent()
    for kind, value in source.items():
        if value is None:
            continue
        match kind:
            case "intValue" | "int_value":
                number = _integer(value)
                if -(2**63) <= number < 2**63:
                    target.int_value = number
                else:
                    # JavaScript senders call every whole number an integer, 1e21 too.
                    target.double_value = number
            case "stringValue" | "string_value":
                target.string_value = value
            case "doubleValue" | "double_value":
                target.double_value = float(value)
            case "boolValue" | "bool_value":
                target.bool_value = value == "true" if value in ("true", "false") else value
            case "arrayValue" | "array_value":
                target.array_value.SetInParent()
                for item in _objects(value, "values"):
                    _read_value(target.array_value.values.add(), item or {}, depth + 1)
            case "kvlistValue" | "kvlist_value":
                target.kvlist_value.SetInParent()
                _read_pairs(target.kvlist_value.values, _objects(value, "values"), depth + 1)
            case "bytesValue" | "bytes_value":
                target.bytes_value = _from_base64(value)


def _integer(value: Any) -> int:
    try:
        return int(value or 0)
    except (ValueError, TypeError, OverflowError):
        pass
    if isinstance(value, dict) and "low" in value:
        # Some releases of the JavaScript exporter wrote their 64-bit type as it is.
        return int(value.get("high", 0)) << 32 | int(value["low"]) & 0xFFFFFFFF
    try:
        # Protobuf's JSON mapping allows "1e3".
        if math.isfinite(float(value)):
            return int(Decimal(value))
    except (ValueError, TypeError):
        pass
    raise ValueError(f"expected a whole number, got {value!r:.60}")


def enum_number(value: Any, names: type[Span.SpanKind] | type[Status.StatusCode], prefix: str) -> Any:
    """An enum's number from the number or its name, with or without the prefix. Unknown names are the default."""
    if not isinstance(value, str) or value.isdigit():
        return _integer(value)
    found = names.DESCRIPTOR.values_by_name.get(prefix + value.upper().removeprefix(prefix))
    return found.number if found else 0


def _identifier(text: Any, size: int) -> bytes:
    if not text:
        return b""
    try:
        # The two spellings of an id of a known size never have the same length.
        found = bytes.fromhex(text) if len(text) == 2 * size else _from_base64(text)
    except (ValueError, TypeError, AttributeError):
        return _UNREADABLE_ID
    return found if len(found) == size else _UNREADABLE_ID


def _from_base64(text: str) -> bytes:
    bare = text.rstrip("=")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars=b"-_", validate=True)


def dump_request(request: ExportTraceServiceRequest) -> bytes:
    """One line of OTLP/JSON: hexadecimal ids, enums as numbers, 64-bit integers as strings."""
    return orjson.dumps({"resourceSpans": [_dump_group(group) for group in request.resource_spans]})


def _set_fields(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _dump_group(group: ResourceSpans) -> Json:
    scopes = [_dump_scope(scoped) for scoped in group.scope_spans]
    return _set_fields(resource=_dump_attributes(group.resource, {}), scopeSpans=scopes, schemaUrl=group.schema_url)


def _dump_scope(scoped: ScopeSpans) -> Json:
    scope = _dump_attributes(scoped.scope, _set_fields(name=scoped.scope.name, version=scoped.scope.version))
    return _set_fields(scope=scope, spans=[_dump_span(span) for span in scoped.spans], schemaUrl=scoped.schema_url)


def _dump_span(span: Span) -> Json:
    dumped = _dump_context(span)
    if parent := span.parent_span_id:
        dumped["parentSpanId"] = parent.hex()
    if name := span.name:
        dumped["name"] = name
    if kind := span.kind:
        dumped["kind"] = kind
    dumped["startTimeUnixNano"] = str(span.start_time_unix_nano)
    dumped["endTimeUnixNano"] = str(span.end_time_unix_nano)
    if span.events or span.links or span.dropped_events_count or span.dropped_links_count:
        dumped |= _set_fields(
            events=[
                _dump_attributes(event, {"timeUnixNano": str(event.time_unix_nano), "name": event.name})
                for event in span.events
            ],
            droppedEventsCount=span.dropped_events_count,
            links=[_dump_context(link) for link in span.links],
            droppedLinksCount=span.dropped_links_count,
        )
    if span.HasField("status") and (status := _set_fields(code=span.status.code, message=span.status.message)):
        dumped["status"] = status
    return dumped


def _dump_context(source: Span | Span.Link) -> Json:
    dumped: Json = {"traceId": source.trace_id.hex(), "spanId": source.span_id.hex()}
    if state := source.trace_state:
        dumped["traceState"] = state
    if flags := source.flags:
        dumped["flags"] = flags
    return _dump_attributes(source, dumped)


def _dump_attributes(source: Any, dumped: Json) -> Json:
    if pairs := source.attributes[:]:
        dumped["attributes"] = _dump_pairs(pairs)
    if dropped := source.dropped_attributes_count:
        dumped["droppedAttributesCount"] = dropped
    return dumped


def _dump_pairs(pairs: Iterable[KeyValue]) -> list[Json]:
    return [
        {
            "key": pair.key,
            "value": {"stringValue": text} if (text := pair.value.string_value) else _dump_value(pair.value),
        }
        for pair in pairs
    ]


def _dump_value(value: AnyValue) -> Json:
    match value.WhichOneof("value"):
        case "string_value":
            return {"stringValue": value.string_value}
        case "int_value":
            return {"intValue": str(value.int_value)}
        case "double_value":
            number = value.double_value
            return {"doubleValue": number if math.isfinite(number) else json.dumps(number)}
        case "bool_value":
            return {"boolValue": value.bool_value}
        case "array_value":
            return {"arrayValue": {"values": [_dump_value(item) for item in value.array_value.values]}}
        case "kvlist_value":
            return {"kvlistValue": {"values": _dump_pairs(value.kvlist_value.values)}}
        case "bytes_value":
            return {"bytesValue": base64.b64encode(value.bytes_value).decode()}
    return {}
