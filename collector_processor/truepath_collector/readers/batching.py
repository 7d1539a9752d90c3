"""Requests of any size, regrouped into requests of a size that the collector takes well."""

from collections.abc import Iterable, Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

BATCH_BYTES = 2 * 2**20

Batchable = ExportTraceServiceRequest | bytes  # a request, or its encoding


def batched(requests: Iterable[Batchable]) -> Iterator[ExportTraceServiceRequest]:
    """Each is under twice BATCH_BYTES, unless one span alone is larger."""
    held = bytearray()
    for request in requests:
        encoded = request if isinstance(request, bytes) else request.SerializeToString()
        if not held and BATCH_BYTES // 2 <= len(encoded) <= BATCH_BYTES:
            yield _parsed(request)
            continue
        for part in [encoded] if len(encoded) <= BATCH_BYTES else _split(_parsed(request)):
            # Encoded requests written end to end are one request with all their spans.
            held += part
            if len(held) >= BATCH_BYTES:
                yield ExportTraceServiceRequest.FromString(bytes(held))
                held.clear()
    if held:
        yield ExportTraceServiceRequest.FromString(bytes(held))


def _parsed(request: Batchable) -> ExportTraceServiceRequest:
    return ExportTraceServiceRequest.FromString(request) if isinstance(request, bytes) else request


def _split(request: ExportTraceServiceRequest) -> Iterator[bytes]:
    for group in request.resource_spans:
        for scoped in group.scope_spans:
            start = size = 0
            for end, span in enumerate(scoped.spans, 1):
                size += span.ByteSize()
                if size >= BATCH_BYTES // 2 or end == len(scoped.spans):
                    part = ExportTraceServiceRequest()
                    part.resource_spans.add(resource=group.resource, schema_url=group.schema_url).scope_spans.add(
                        scope=scoped.scope, schema_url=scoped.schema_url, spans=scoped.spans[start:end]
                    )
                    yield part.SerializeToString()
                    start, size = end, 0
