"""Runs that a transcript or a table holds whole, and the spans that stand for them."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from truepath import wire
from truepath_collector.readers.options import ReadOptions

UNKNOWN = "unknown"
SOURCE = "truepath.source"
_SCOPE = "truepath.readers"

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
        self._owners: dict[str, bytes] = {}
        self._renamed = 0
        self._example: Renamed | None = None

    def requests(self, runs: list[WholeRun]) -> Iterator[ExportTraceServiceRequest]:
        if not runs:
            return
        stored = self._options.stored_traces([run.id for run in runs]) if self._options.stored_traces else {}
        request = ExportTraceServiceRequest()
        group = request.resource_spans.add()
        # A run that names no workflow goes by its service. By its first agent, one log would fall apart into many.
        group.resource.attributes.add(key="service.name").value.string_value = "imported"
        spans = group.scope_spans.add(scope={"name": _SCOPE}).spans
        for run in runs:
            if traces := stored.get(run.id):
                taken = run.trace_id not in traces
            else:
                taken = self._owners.setdefault(run.id, run.trace_id) != run.trace_id
            if taken:
                self._rename(run)
            run.workflow = self._options.workflow or run.workflow
            if self._options.version:
                run.attributes[wire.VERSION] = self._options.version
            _write_run(run, spans.add)
        yield request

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


def _write_run(run: WholeRun, add: Callable[[], Span]) -> None:
    root_id = run.trace_id[8:]

    def write(span_id: bytes, name: str, start: int, end: int, attributes: dict[str, str]) -> Span:
        span = add()
        span.trace_id, span.span_id, span.name = run.trace_id, span_id, name
        span.start_time_unix_nano, span.end_time_unix_nano = start, end
        attributes[wire.RUN_ID], attributes[wire.WORKFLOW] = run.id, run.workflow
        add_attribute = span.attributes.add
        for key, value in attributes.items():
            if value:
                pair = add_attribute()
                pair.key, pair.value.string_value = key, value
        return span

    copies: dict[bytes, int] = {}
    for entry in run.entries:
        attributes = {wire.OPERATION: entry.operation, wire.AGENT: entry.agent}
        if entry.operation == wire.EXECUTE_TOOL:
            attributes[wire.TOOL_NAME] = entry.name
            attributes[wire.TOOL_ARGUMENTS], attributes[wire.TOOL_RESULT] = entry.arguments, entry.result
        else:
            attributes[wire.NAME], attributes[wire.INPUT] = entry.name, entry.arguments
        # The id rests on what the entry is, not on where it stands, so a table that has gained rows adds only those.
        identity = digest(root_id, entry.operation, entry.name, entry.agent, size=8)
        copies[identity] = copy = copies.get(identity, 0) + 1
        span_id = ((int.from_bytes(identity) + copy) % 2**64).to_bytes(8)
        span = write(span_id, f"{entry.operation} {entry.name}".rstrip(), entry.start, entry.end, attributes)
        span.parent_span_id = root_id
        if entry.error:
            span.status.code, span.status.message = Status.STATUS_CODE_ERROR, entry.error
    end = max((entry.end for entry in run.entries), default=run.start)
    attributes = {wire.OPERATION: wire.INVOKE_WORKFLOW, wire.OUTCOME: run.outcome, SOURCE: run.source, **run.attributes}
    write(root_id, f"{wire.INVOKE_WORKFLOW} {run.workflow}".rstrip(), run.start, end, attributes)
