"""Undoing a request's Content-Encoding without trusting the size that comes out."""

import sys
import zlib

from truepath_collector.errors import BadRequest, TooLarge

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["MAX_REQUEST_BYTES", "UnsupportedEncoding", "decompress", "zstd"]

MAX_REQUEST_BYTES = 64 * 2**20

# Each member's decoder copies the input that it leaves unused, so a body of many members is fed in slices.
_SLICE_BYTES = 64 * 2**10
_MAX_MEMBERS = 10_000


class UnsupportedEncoding(BadRequest):
    """A Content-Encoding that we do not read: HTTP's 415."""


def decompress(body: bytes, encoding: str, limit: int = MAX_REQUEST_BYTES) -> bytes:
    """The body as it was before `encoding`, of which no more than `limit` bytes are ever produced."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        if len(body) > limit:
            raise _too_large(limit)
        return body
    if encoding not in ("gzip", "x-gzip", "deflate", "zlib", "zstd"):
        raise UnsupportedEncoding(f"Content-Encoding {encoding[:40]!r} is not supported: use gzip, zstd or deflate")
    try:
        return _inflate(memoryview(body), encoding, limit)
    except (zlib.error, zstd.ZstdError) as error:
        raise BadRequest(f"the body is not valid {encoding}: {error}") from None


def _inflate(body: memoryview, encoding: str, limit: int) -> bytes:
    parts: list[bytes] = []
    position = size = 0
    for _ in range(_MAX_MEMBERS):
        if position == len(body):
            return b"".join(parts)
        decoder = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(_window(body, encoding))
        while not decoder.eof:
            piece = body[position : position + _SLICE_BYTES]
            if not piece:
                raise BadRequest(f"the body is not valid {encoding}: it ends too early")
            parts.append(decoder.decompress(piece, limit - size + 1))
            size += len(parts[-1])
            if size > limit:
                raise _too_large(limit)
            position += len(piece) - len(decoder.unused_data)
    raise BadRequest(f"the body has {_MAX_MEMBERS:,} or more {encoding} members")


def _window(body: memoryview, encoding: str) -> int:
    if encoding.endswith("gzip"):
        return zlib.MAX_WBITS | 16
    # HTTP's "deflate" means the zlib wrapper, but some clients send the bare stream.
    wrapped = body[0] & 0x0F == 8 and int.from_bytes(body[:2]) % 31 == 0
    return zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"the request is larger than {limit / 2**20:g} MiB: send smaller batches")
