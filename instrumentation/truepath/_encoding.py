"""Masks spans and writes them as OTLP protobuf. Nothing reaches the spool or the network any other way."""

import socket
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import OTELResourceDetector

from truepath import wire
from truepath._capture import to_text

if TYPE_CHECKING:
    from truepath._runtime import Runtime
    from truepath._spans import Span

_MAX_ITEMS = 1024
_INPUTS = frozenset({wire.TOOL_ARGUMENTS, wire.INPUT})  # A span has at most one.
_SHORTEST_SECRET = 4
# Other libraries' attributes that hold ids, which have to stay distinct.
_ID_KEYS = frozenset({"gen_ai.conversation.id", "session.id", wire.TASK_ID})


def place(span: "Span", *, closes: bool = False) -> dict[str, str]:
    """The attributes that put a span in its run and in causal order."""
    attributes = {wire.RUN_ID: span.run.id, wire.WORKFLOW: span.run.workflow} if span.run else {}
    if span.agent:
        attributes[wire.AGENT] = span.agent
    if span.part and span.end_tick:
        parts, clock = span.part.id, f"{span.start_tick},{span.end_tick}"
        # A part heard of since this span started is named at tick 0, which orders nothing but shows its loss.
        if heard := {**dict.fromkeys(span.part.heard, 0), **span.heard} if closes else span.heard:
            parts += "," + ",".join(heard)
            clock += "," + ",".join(map(str, heard.values()))
        attributes[wire.PARTS], attributes[wire.CLOCK] = parts, clock
    return attributes


class Encoder:
    """Builds one request at a time."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._mask = runtime.masker.mask
        self._name = runtime.name
        settings = runtime.settings
        resource = {
            "service.name": "unknown_service",
            "host.name": socket.gethostname(),
            **OTELResourceDetector().detect().attributes,
            **({"service.name": settings.service_name} if settings.service_name else {}),
            **({"service.version": settings.version} if settings.version else {}),
            wire.FORMAT: wire.FORMAT_VERSION,
        }
        self.spans = self.size = 0
        self._resource = Resource()
        self._fill(self._resource.attributes, resource)
        self._reset()

    def _reset(self) -> None:
        self._request = ExportTraceServiceRequest()
        self._resource_spans = self._request.resource_spans.add(resource=self._resource)
        self._scopes: dict[tuple[str, str], Any] = {}
        self.spans = self.size = 0

    def take(self) -> tuple[bytes, int]:
        """The request so far and its number of spans."""
        taken = self._request.SerializeToString(), self.spans
        self._reset()
        return taken

    def add(self, span: "Span", count: int) -> None:
        """Adds a span whole, or raises and adds nothing. A `count` makes it close its part."""
        scope = span.foreign.instrumentation_scope if span.foreign else None
        key = (scope.name, scope.version or "") if scope else (wire.SCOPE, "")
        if (spans := self._scopes.get(key)) is None:
            spans = self._resource_spans.scope_spans.add(scope={"name": key[0], "version": key[1]}).spans
            self._scopes[key] = spans
        encoded = spans.add(
            trace_id=span.trace_id.to_bytes(16),
            span_id=span.span_id.to_bytes(8),
            parent_span_id=span.parent_id.to_bytes(8) if span.parent_id else b"",
            start_time_unix_nano=span.start_time,
            end_time_unix_nano=span.end_time,
            kind=trace_pb2.Span.SPAN_KIND_INTERNAL,
        )
        try:
            attributes = place(span, closes=bool(count))
            if span.foreign:
                self._add_foreign(encoded, span, attributes)
            else:
                self._add_own(encoded, span, attributes)
            add = encoded.attributes.add
            for name, value in attributes.items():
                add(key=name).value.string_value = value
            if count:
                add(key=wire.COUNT).value.int_value = count
        except Exception:
            del spans[-1]
            raise
        self.spans += 1
        self.size += 400

    def _add_own(self, encoded: trace_pb2.Span, span: "Span", attributes: dict[str, str]) -> None:
        operation, name = span.operation, self._name(span.name)
        encoded.name = f"{operation} {name}" if name else operation
        attributes[wire.OPERATION] = operation
        if operation == wire.EXECUTE_TOOL:
            attributes[wire.TOOL_NAME] = name
        elif operation in (wire.MESSAGE, wire.HANDOFF, wire.READ, wire.WRITE):
            attributes[wire.NAME] = name
        for key, text in span.content.items():
            masked = span.masked_result if key == wire.TOOL_RESULT else span.masked_input if key in _INPUTS else ""
            attributes[key] = masked or self._mask(text)
            self.size += len(text)
        if span.outcome:
            attributes[wire.OUTCOME] = span.outcome
        if span.error:
            kind, message = span.error[0], self._mask(self._unquoted(span, span.error[1]))
            attributes["error.type"] = kind
            encoded.status.code, encoded.status.message = trace_pb2.Status.STATUS_CODE_ERROR, message
            event = encoded.events.add(name="exception", time_unix_nano=span.end_time)
            self._fill(event.attributes, {"exception.type": kind, "exception.message": message})
        if span.extra:
            self._fill(encoded.attributes, {k: v for k, v in span.extra.items() if k not in attributes})

    def _add_foreign(self, encoded: trace_pb2.Span, shadow: "Span", attributes: dict[str, str]) -> None:
        span = shadow.foreign
        encoded.name = self._text(span.name)
        encoded.kind = span.kind.value + 1  # OTLP keeps 0 for "unspecified".
        encoded.status.code = span.status.status_code.value
        encoded.status.message = self._text(self._unquoted(shadow, span.status.description or ""))
        if wire.AGENT in span.attributes:
            attributes.pop(wire.AGENT, None)
        self._fill(encoded.attributes, {k: v for k, v in span.attributes.items() if k not in attributes})
        for event in span.events:
            added = encoded.events.add(name=self._text(event.name), time_unix_nano=event.timestamp)
            details = dict(event.attributes or {})
            for key in details.keys() & {"exception.message", "exception.stacktrace"}:
                details[key] = self._unquoted(shadow, str(details[key]))
            self._fill(added.attributes, details)
        for link in span.links:
            ids = link.context
            linked = encoded.links.add(trace_id=ids.trace_id.to_bytes(16), span_id=ids.span_id.to_bytes(8))
            self._fill(linked.attributes, link.attributes or {})

    def _unquoted(self, span: "Span", message: str) -> str:
        """An error message without the secret arguments of its span, those around it, or those that failed before."""
        if not message:
            return message
        around = [span]
        while around[-1].outer and around[-1].secrets is None:
            around.append(around[-1].outer)
        secrets = around[-1].secrets  # One set for a span and all that are inside it.
        secrets = set() if secrets is None else secrets
        for each in around:
            if each.secrets is None:
                each.secrets = secrets
                for key in each.content.keys() & _INPUTS:
                    secrets |= self._runtime.masker.secrets_in(each.content[key])
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET and secret not in wire.MASKED:
                message = message.replace(secret, wire.MASKED)
        return message

    def _fill(self, target: Any, attributes: Mapping[str, Any], depth: int = 0) -> None:
        for key, value in attributes.items():
            encoded = target.add(key=self._name(key)).value
            if key in _ID_KEYS:
                encoded.string_value = self._runtime.identifier(value)
            elif self._runtime.masker.is_secret_field(str(key)) and not isinstance(value, bool):
                encoded.string_value = wire.MASKED
            else:
                self._set(encoded, value, depth)

    def _set(self, target: AnyValue, value: Any, depth: int) -> None:
        self.size += 40
        if isinstance(value, str):
            target.string_value = self._text(value)
        elif isinstance(value, bool):
            target.bool_value = value
        elif isinstance(value, int | float) and abs(value) >= 1e13 and wire.MASKED in self._mask(str(value)):
            target.string_value = wire.MASKED
        elif isinstance(value, float):
            target.double_value = value
        elif isinstance(value, int) and value.bit_length() < 64:
            target.int_value = value
        elif isinstance(value, Mapping) and depth < 8 and len(value) <= _MAX_ITEMS:
            self._fill(target.kvlist_value.values, value, depth + 1)
        elif isinstance(value, Sequence) and not isinstance(value, bytes) and depth < 8 and len(value) <= _MAX_ITEMS:
            for item in value:
                self._set(target.array_value.values.add(), item, depth + 1)
        elif value is not None:
            target.string_value = self._text(self._runtime.json(value))

    def _text(self, text: str) -> str:
        text = self._mask(to_text(text, self._runtime.settings.max_value_bytes))
        self.size += len(text)
        return text


def halve(body: bytes) -> list[tuple[bytes, int]]:
    """Splits a request in two, each with its number of spans."""
    halves = []
    for half in (0, 1):
        request = ExportTraceServiceRequest.FromString(body)
        position = kept = 0
        for resource in request.resource_spans:
            for scope in resource.scope_spans:
                first = (position + half) % 2
                position += len(scope.spans)
                del scope.spans[first::2]
                kept += len(scope.spans)
        halves.append((request.SerializeToString(), kept))
    return halves
