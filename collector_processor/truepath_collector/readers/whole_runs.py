"""Runs that a transcript or a table holds whole, and the spans that stand for them."""

import hashlib
import logging
import sqlite3
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from truepath import wire
from truepath_collector.errors import UserError
from truepath_collector.protobuf import text_attribute, text_field
from truepath_collector.readers.batching import BATCH_BYTES
from truepath_collector.readers.options import ReadOptions

UNKNOWN = "unknown"
SOURCE = "truepath.source"
_SCOPE = "truepath.readers"
# A Span's own id, start and end, each after its tag.
_ID_AND_TIMES = struct.Struct("<2sQBQBQ")
_ID, _START, _END = b"\x12\x08", 7 << 3 | 1, 8 << 3 | 1

_SUCCESS = "success successful succeeded ok pass passed true yes y 1 1.0 1,0 complete completed done"
_FAILURE = "failure fail failed error errored exception false no n 0 0.0 0,0 timeout aborted cancelled canceled"
_UNDECIDED = "unknown pending running open unset none null nan n/a na -"
OUTCOME_WORDS = {
    "": UNKNOWN,
    **dict.fromkeys(_SUCCESS.split(), wire.SUCCESS),
    **dict.fromkeys(_FAILURE.split(), wire.FAILURE),
    **dict.fromkeys(_UNDECIDED.split(), UNKNOWN),
}

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Entry:
    """A step or a note. For a note, `arguments` is its text."""

    operation: str
    name: str
    agent: str
    start: int
    end: int
    arguments: str = ""
    result: str = ""
    error: str = ""  # empty for a step that succeeded


@dataclass(slots=True, kw_only=True)
class WholeRun:
    id: str
    # Equal for two readings of one run, and different for two runs that share an id.
    trace_id: bytes
    entries: list[Entry]
    start: int
    outcome: str = UNKNOWN
    workflow: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    source: str = ""


def digest(*parts: object, size: int = 16) -> bytes:
    return hashlib.blake2b("\x1f".join(map(str, parts)).encode(), digest_size=size).digest()


class Renamed(NamedTuple):
    source: str
    old: str
    new: str


class RunWriter:
    """Turns whole runs into spans, and keeps apart different runs that have the same id."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._owners = sqlite3.connect("", check_same_thread=False)
        self._owners.execute("CREATE TABLE owners (run TEXT PRIMARY KEY, trace BLOB) WITHOUT ROWID")
        self._renamed = 0
        self._example: Renamed | None = None

    def close(self) -> None:
        self._owners.close()

    def requests(self, runs: list[WholeRun]) -> Iterator[bytes]:
        """Encoded, as `batched` takes them."""
        for run in self._with_taken_ids(runs) if runs else ():
            self._rename(run)
        spans = bytearray()
        for run in runs:
            run.workflow = self._options.workflow or run.workflow
            if self._options.version:
                run.attributes[wire.VERSION] = self._options.version
            spans += b"".join(_spans(run))
            if len(spans) >= BATCH_BYTES // 2 or run is runs[-1]:
                yield _request(spans)
                spans.clear()

    def _with_taken_ids(self, runs: list[WholeRun]) -> list[WholeRun]:
        stored = self._options.stored_traces([run.id for run in runs]) if self._options.stored_traces else {}
        claims = [(run.id, run.trace_id) for run in runs if not stored.get(run.id)]
        try:
            added = self._owners.executemany("INSERT OR IGNORE INTO owners VALUES (?, ?)", claims).rowcount
        except sqlite3.Error as error:
            raise UserError(f"Cannot keep the runs' ids in the temporary folder: {error}.") from None

        def is_taken(run: WholeRun) -> bool:
            if traces := stored.get(run.id):
                return run.trace_id not in traces
            other = "SELECT 1 FROM owners WHERE run = ? AND trace != ?"
            return added < len(claims) and bool(self._owners.execute(other, (run.id, run.trace_id)).fetchone())

        return list(filter(is_taken, runs))

    def _rename(self, run: WholeRun) -> None:
        old, run.id = run.id, f"{run.id}~{run.trace_id[:4].hex()}"
        self._renamed += 1
        self._example = self._example or Renamed(run.source, old, run.id)

    def report(self) -> None:
        if self._example:
            log.warning(
                "%s: another run already has the id %r, so this one is %r (%d renamed in all)",
                *self._example,
                self._renamed,
            )


def _request(spans: bytearray) -> bytes:
    group = ResourceSpans()
    # A run that names no workflow goes by its service. By its first agent, one log would fall apart into many.
    group.resource.attributes.add(key="service.name").value.string_value = "imported"
    scope = ScopeSpans(scope=InstrumentationScope(name=_SCOPE)).SerializeToString() + spans
    return text_field(1, group.SerializeToString() + text_field(2, scope))


def _spans(run: WholeRun) -> Iterator[bytes]:
    """Each as a field of ScopeSpans. What spans have in common is encoded once: fields may come in any order."""
    root_id = run.trace_id[8:]
    root = int.from_bytes(root_id, "little")
    of_run = text_field(1, run.trace_id) + _attributes({wire.RUN_ID: run.id, wire.WORKFLOW: run.workflow})
    of_entries = of_run + text_field(4, root_id)
    copies: dict[int, int] = {}
    for entry in run.entries:
        identity, span, arguments_key = _kind(entry.operation, entry.name, entry.agent)
        # The id rests on what the entry is, not on where it stands, so a table that has gained rows adds only those.
        copies[identity] = copy = copies.get(identity, 0) + 1
        span += _ID_AND_TIMES.pack(_ID, (root + identity + copy) % 2**64, _START, entry.start, _END, entry.end)
        if entry.arguments:
            span += text_attribute(arguments_key, entry.arguments)
        if entry.result:
            span += text_attribute(wire.TOOL_RESULT, entry.result)
        if entry.error:
            span += Span(status=Status(code=Status.STATUS_CODE_ERROR, message=entry.error)).SerializeToString()
        yield text_field(2, span + of_entries)
    end = max(map(attrgetter("end"), run.entries), default=run.start)
    span = _kind(wire.INVOKE_WORKFLOW, run.workflow, "")[1]
    span += _ID_AND_TIMES.pack(_ID, root, _START, run.start, _END, end)
    yield text_field(2, span + _attributes({wire.OUTCOME: run.outcome, SOURCE: run.source, **run.attributes}) + of_run)


@lru_cache(maxsize=4096)
def _kind(operation: str, name: str, agent: str) -> tuple[int, bytes, str]:
    """A number for entries like this, the fields that their spans share, and the key for their arguments."""
    attributes = {wire.OPERATION: operation, wire.AGENT: agent}
    if operation != wire.INVOKE_WORKFLOW:
        attributes[wire.TOOL_NAME if operation == wire.EXECUTE_TOOL else wire.NAME] = name
    return (
        int.from_bytes(digest(operation, name, agent, size=8)),
        text_field(5, f"{operation} {name}".rstrip().encode()) + _attributes(attributes),
        wire.TOOL_ARGUMENTS if operation == wire.EXECUTE_TOOL else wire.INPUT,
    )


def _attributes(texts: dict[str, str]) -> bytes:
    return b"".join([text_attribute(key, text) for key, text in texts.items() if text])
