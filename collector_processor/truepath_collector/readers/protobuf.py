"""OTLP protobuf files: one request, or a stream of requests, each after its length."""

import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from truepath_collector.compression import MAX_REQUEST_BYTES, decompress
from truepath_collector.otlp_json import parse_request
from truepath_collector.readers.files import ZSTD_MAGIC
from truepath_collector.readers.problems import Problem

_RESOURCE_SPANS = b"\x0a"  # the tag of a request's only field, and also a line feed
_LENGTH_BYTES = 4
_DELIMITED = re.compile(rb"[\x80-\xff]{0,3}[\x00-\x7f]\x0a")


def reader_for(head: bytes) -> Callable[[BinaryIO], Iterator[ExportTraceServiceRequest]] | None:
    """How to read a file that starts like this, if it is protobuf."""
    framed = head.removeprefix(bytes(_LENGTH_BYTES))
    if framed[:1] <= b"\x04" and framed[_LENGTH_BYTES:].startswith((_RESOURCE_SPANS, ZSTD_MAGIC, b"{")):
        return _read_framed
    # Every attribute and every list of spans has the tag 0x12, which text never holds.
    if b"\x12" not in head:
        return None
    return _read_request if head.startswith(_RESOURCE_SPANS) else _read_delimited if _DELIMITED.match(head) else None


def _read_request(stream: BinaryIO) -> Iterator[ExportTraceServiceRequest]:
    """One resource at a time, so requests that were written end to end need not fit in memory."""
    while prefix := stream.read(1):
        if prefix != _RESOURCE_SPANS:
            raise Problem("not valid OTLP protobuf: the file is damaged, or holds something else")
        length, size = _varint(_exactly(stream, 1), stream)
        yield _parse(prefix + length + _exactly(stream, size))


def _read_delimited(stream: BinaryIO) -> Iterator[ExportTraceServiceRequest]:
    """As the specification's file exporter writes them."""
    while first := stream.read(1):
        yield _parse(_exactly(stream, _varint(first, stream)[1]))


def _varint(encoded: bytes, stream: BinaryIO) -> tuple[bytes, int]:
    while encoded[-1] & 0x80 and len(encoded) < 5:
        encoded += _exactly(stream, 1)
    return encoded, sum((byte & 0x7F) << 7 * position for position, byte in enumerate(encoded))


def _read_framed(stream: BinaryIO) -> Iterator[ExportTraceServiceRequest]:
    """As the OpenTelemetry Collector's file exporter writes them."""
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
