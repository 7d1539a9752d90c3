"""OTLP protobuf files: one request, or the OpenTelemetry Collector's stream of requests, each after its length."""

from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from truepath_collector.compression import MAX_REQUEST_BYTES, decompress
from truepath_collector.otlp_json import parse_request
from truepath_collector.readers.files import ZSTD_MAGIC
from truepath_collector.readers.problems import Problem

_RESOURCE_SPANS = b"\x0a"  # the tag of a request's only field, and also a line feed
_LENGTH_BYTES = 4


def is_request(head: bytes) -> bool:
    # Every attribute and every list of spans has the tag 0x12, which text never holds.
    return head.startswith(_RESOURCE_SPANS) and b"\x12" in head


def is_stream(head: bytes) -> bool:
    head = head.removeprefix(bytes(_LENGTH_BYTES))
    return head[:1] <= b"\x04" and head[_LENGTH_BYTES:].startswith((_RESOURCE_SPANS, ZSTD_MAGIC, b"{"))


def read_request(stream: BinaryIO) -> Iterator[ExportTraceServiceRequest]:
    """One resource at a time, so requests that were written end to end need not fit in memory."""
    while prefix := stream.read(1):
        if prefix != _RESOURCE_SPANS:
            raise Problem("not valid OTLP protobuf: the file is damaged, or holds something else")
        size = 0
        for shift in range(0, 35, 7):
            prefix += _exactly(stream, 1)
            size |= (prefix[-1] & 0x7F) << shift
            if prefix[-1] < 0x80:
                break
        yield _parse(prefix + _exactly(stream, size))


def read_stream(stream: BinaryIO) -> Iterator[ExportTraceServiceRequest]:
    while first := stream.read(1):
        body = _exactly(stream, int.from_bytes(first + _exactly(stream, _LENGTH_BYTES - 1)))
        # With compression on, the Collector frames JSON in the same way.
        if body.startswith(ZSTD_MAGIC):
            body = decompress(body, "zstd")
        yield parse_request(body) if body.startswith(b"{") else _parse(body)


def _exactly(stream: BinaryIO, size: int) -> bytes:
    if size > MAX_REQUEST_BYTES:
        raise Problem(f"one protobuf message is larger than {MAX_REQUEST_BYTES >> 20} MiB, or the file is damaged")
    if len(data := stream.read(size)) < size:
        raise Problem("the protobuf ends too early: the file is cut short")
    return data


def _parse(body: bytes) -> ExportTraceServiceRequest:
    try:
        return ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise Problem("not valid OTLP protobuf: the file is damaged, or holds something other than spans") from None
