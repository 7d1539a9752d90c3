"""What one guard tells another in a carrier. See "Across processes" in docs/guard.md."""

import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from itertools import accumulate
from operator import sub
from typing import Annotated, Any, NamedTuple

import orjson
from pydantic import Field, TypeAdapter

FORMAT = "1"
_MOST_BYTES = 16 * 1024 * 1024  # once unpacked
_END_OF_TIME = 1 << 60

Time = Annotated[int, Field(ge=0, lt=_END_OF_TIME)]


class Row(NamedTuple):
    """A call. Its origin and its start identify it."""

    origin: str
    start: Time
    took: Time | None  # None while it runs
    is_message: bool
    name: str
    agent: str
    ok: bool
    arguments: str
    result: str


class Brief(NamedTuple):
    sender: str
    now: Time
    handoff: str  # its own id, if it is one
    answers: list[str]  # the hand-offs that the sender's work answers
    away: list[str]  # those who have other hand-offs unanswered
    signatures: dict[str, int]  # of the steps that it tells of
    gaps: list[tuple[str, str, Time]]  # a step, who has the calls that are left out, and when the last of them began
    blocks: int  # how many follow, so that a carrier that was cut between two is not believed
    facts: dict[str, Any]


# Rows are packed by column, with each start as the time since the last, because that compresses far better.
_Columns = tuple[
    list[str], list[Time], list[Time | None], list[bool], list[str], list[str], list[bool], list[str], list[str]
]
_HEAD, _BLOCK = TypeAdapter(tuple[Brief, _Columns]), TypeAdapter(_Columns)
_NO_COLUMNS = [()] * len(Row._fields)


def pack(brief: Brief, rows: Sequence[Row], blocks: Sequence[str]) -> str:
    """Rows are in the order of their starts, here and in each block."""
    return ".".join([FORMAT, _encode((tuple(brief), _columns(rows))), *blocks])


def pack_block(rows: Sequence[Row]) -> str:
    """Earlier calls are packed apart, so that the next carrier can take them as they are."""
    return _encode(_columns(rows))


def unpack(text: str, reader: str = "") -> tuple[Brief, list[Row]] | None:
    """None if there is nothing, or nothing that this release can read. The reader's own brief has no news of calls."""
    version, *parts = text.split(".")
    if version != FORMAT or not parts:
        return None
    try:
        brief, columns = _HEAD.validate_python(orjson.loads(data := _decode(parts[0], _MOST_BYTES)))
        if brief.blocks != len(parts) - 1:
            return None
        if reader and brief.sender == reader:
            return brief, []
        rows, room = _rows(columns), _MOST_BYTES - len(data)
        for part in parts[1:]:
            rows += _rows(_BLOCK.validate_python(orjson.loads(data := _decode(part, room))))
            room -= len(data)
    except (ValueError, zlib.error):
        return None
    return brief, rows


def _columns(rows: Sequence[Row]) -> Sequence[Sequence[Any]]:
    if not rows:
        return _NO_COLUMNS
    origins, starts, *rest = zip(*rows, strict=True)
    return [origins, list(map(sub, starts, (0, *starts))), *rest]


def _rows(columns: _Columns) -> list[Row]:
    origins, waits, *rest = columns
    if sum(waits) >= _END_OF_TIME:
        raise ValueError("a call starts too late")
    return list(map(Row._make, zip(origins, accumulate(waits), *rest, strict=True)))


def _encode(value: object) -> str:
    # With zlib's default sizes, clearing its tables takes longer than packing so little.
    packer = zlib.compressobj(wbits=13, memLevel=4)
    return urlsafe_b64encode(packer.compress(orjson.dumps(value)) + packer.flush()).decode().rstrip("=")


def _decode(part: str, most: int) -> bytes:
    unpacker = zlib.decompressobj()
    data = unpacker.decompress(urlsafe_b64decode(part + "=="), max(1, most))
    if not unpacker.eof:
        raise ValueError("it is cut short, or too large")
    return data
