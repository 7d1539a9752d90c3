"""What one guard tells another in a carrier. See "Across processes" in docs/guard.md."""

import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated, Any, NamedTuple

import orjson
from pydantic import Field, TypeAdapter

FORMAT = "1."
_MOST_BYTES = 16 * 1024 * 1024  # once unpacked

Time = Annotated[int, Field(ge=0, lt=1 << 60)]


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
    facts: dict[str, Any]
    rows: list[Row]


_BRIEF = TypeAdapter(Brief)


def pack(brief: Brief) -> str:
    packed = zlib.compress(orjson.dumps(brief, default=tuple))
    return FORMAT + urlsafe_b64encode(packed).decode().rstrip("=")


def unpack(text: str) -> Brief | None:
    """None if there is nothing, or nothing that this release can read."""
    if not text.startswith(FORMAT):
        return None
    try:
        packed = urlsafe_b64decode(text.removeprefix(FORMAT) + "==")
        return _BRIEF.validate_python(orjson.loads(zlib.decompressobj().decompress(packed, _MOST_BYTES)))
    except (ValueError, zlib.error):
        return None
