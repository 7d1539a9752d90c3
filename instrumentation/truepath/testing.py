"""Captures in memory what would be sent, for tests."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from truepath import _runtime, wire
from truepath._settings import load


@dataclass(frozen=True, kw_only=True)
class CapturedSpan:
    name: str
    scope: str
    trace_id: str
    span_id: str
    parent_id: str
    start: int
    end: int
    ok: bool
    error: str
    attributes: dict[str, Any]
    resource: dict[str, Any]


class Capture:
    """What has been captured so far. Reading it flushes first."""

    def __init__(self) -> None:
        self._requests: list[bytes] = []
        self._active = True

    @property
    def requests(self) -> list[bytes]:
        """OTLP protobuf requests, masked, exactly as the collector would get them."""
        if self._active:
            _runtime.get().flush(60)
        return list(self._requests)

    def settle(self) -> None:
        """Makes the runs that have ended add up now, even if a thread or task that one started is still alive."""
        if self._active and (exporter := _runtime.get().exporter):
            exporter.close_idle_parts()

    @property
    def spans(self) -> list[CapturedSpan]:
        """The spans in the order they ended."""
        return sorted((span for request in self.requests for span in decode(request)), key=lambda span: span.end)

    @property
    def steps(self) -> list[str]:
        """The names of the decorated steps, in the order they started."""
        spans = sorted(self.spans, key=lambda span: span.start)
        return [s.attributes[wire.TOOL_NAME] for s in spans if s.scope == wire.SCOPE and wire.TOOL_NAME in s.attributes]


@contextmanager
def capture(sink: Callable[[bytes], None] | None = None) -> Iterator[Capture]:
    """Diverts this process's spans, unsampled, from the spool and the network. `sink` also gets each request.

    Other settings stay as they were. A `configure` inside the block lasts until its end, and is diverted too.
    """
    captured = Capture()

    def receive(request: bytes) -> None:
        captured._requests.append(request)
        if sink:
            sink(request)

    settings = _runtime.get().settings if _runtime.is_configured() else load({})
    previous = _runtime.swap(_runtime.Runtime(replace(settings, enabled=True, sample_rate=1.0), receive))
    try:
        yield captured
    finally:
        captured._active = False
        if exporter := _runtime.get().exporter:
            exporter.finish(0)
            exporter.close(0)
        _runtime.swap(previous)


def decode(request: bytes) -> list[CapturedSpan]:
    """The spans of one OTLP protobuf request."""
    return [
        CapturedSpan(
            name=span.name,
            scope=scope.scope.name,
            trace_id=span.trace_id.hex(),
            span_id=span.span_id.hex(),
            parent_id=span.parent_span_id.hex(),
            start=span.start_time_unix_nano,
            end=span.end_time_unix_nano,
            ok=span.status.code != Status.STATUS_CODE_ERROR,
            error=span.status.message,
            attributes=_values(span.attributes),
            resource=attributes,
        )
        for resource in ExportTraceServiceRequest.FromString(request).resource_spans
        for attributes in [_values(resource.resource.attributes)]
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def _values(pairs: Any) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    return _values(value.kvlist_value.values) if kind == "kvlist_value" else kind and getattr(value, kind)
