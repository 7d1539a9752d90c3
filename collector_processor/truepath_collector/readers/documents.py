"""Telling what each record of a JSON file is, by its content."""

from collections.abc import Iterable, Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from truepath_collector.errors import BadRequest
from truepath_collector.otlp_json import Json, request_from
from truepath_collector.readers import console, jaeger
from truepath_collector.readers.json_stream import ENVELOPE_KEYS, OTLP_LISTS, Record
from truepath_collector.readers.problems import NoTraces, Problem
from truepath_collector.readers.tables import Table
from truepath_collector.readers.transcripts import SESSION_KEYS, Transcripts, message_in, messages_in
from truepath_collector.readers.values import as_text, first_of
from truepath_collector.readers.whole_runs import WholeRun

Piece = ExportTraceServiceRequest | WholeRun

# The Collector's file exporter writes every signal to the same file.
_OTHER_SIGNALS = frozenset(("resourceLogs", "resourceMetrics", "resource_logs", "resource_metrics", "resourceProfiles"))
_ENVELOPE_DEPTH = 4


class _Unrecognised(Exception):
    pass


class Documents:
    """Reads the records of one file. Rows go to the table."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._transcripts = Transcripts()
        # Messages that are records of their own, by the array or the session that they belong to.
        self._loose: dict[tuple[int | None, str], tuple[int, list[Json]]] = {}
        self._has_rows = False

    def read(self, records: Iterable[Record]) -> Iterator[tuple[Piece, int]]:
        recognised = False
        stray: Record | None = None
        array = None
        for record in records:
            if record.array != array:
                yield from self._conversations()
                array = record.array
            try:
                for piece in self._pieces(record.value, record, 0):
                    yield piece, record.line
                recognised = True
            except _Unrecognised:
                stray = stray or record
            except (Problem, BadRequest) as error:
                raise Problem(str(error), record.line) from None
            except KeyError as error:
                raise Problem(f"a span has no {error}", record.line) from None
            except (AttributeError, TypeError, ValueError, OverflowError) as error:
                raise Problem(f"a field has the wrong type or value ({error!s:.100})", record.line) from None
            # Logs of one message to a line have lines of bookkeeping too. Elsewhere a stray record may be lost data.
            if stray and self._loose:
                stray = None
            elif stray and recognised:
                raise Problem(f"this record is not like the others: {_describe(stray.value)}", stray.line)
        yield from self._conversations()
        if stray:
            cause = (
                f"not a trace file: expected OTLP, Jaeger, transcripts or rows of steps, found {_describe(stray.value)}"
            )
            raise NoTraces(
                f"{cause}. For rows, name the fields with --column run=NAME, step=NAME and time=NAME", stray.line
            )

    def _conversations(self) -> Iterator[tuple[Piece, int]]:
        for (_, session), (line, messages) in self._loose.items():
            try:
                yield self._transcripts.run({"id": session, "timestamp": messages[0].get("timestamp")}, messages), line
            except Problem as problem:
                raise Problem(problem.cause, line) from None
        self._loose.clear()

    def _pieces(self, value: Any, record: Record, depth: int, model: str = "") -> Iterator[Piece]:
        if isinstance(value, list) and any(map(message_in, value)):
            yield self._transcripts.run({}, value)
        elif isinstance(value, list) and depth < _ENVELOPE_DEPTH:
            for item in value:
                yield from self._pieces(item, record, depth + 1, model)
        elif not isinstance(value, dict):
            raise _Unrecognised
        elif self._has_rows and self._table.fits(value):
            self._table.add_object(value, record.line)
        elif not value.keys().isdisjoint(OTLP_LISTS):
            yield request_from({"resourceSpans": first_of(value, *OTLP_LISTS)})
        elif "scopeSpans" in value or "scope_spans" in value:
            yield request_from({"resourceSpans": [value]})
        elif jaeger.is_trace(value):
            yield jaeger.read_trace(value)
        elif console.is_span(value):
            yield console.read_span(value)
        elif (messages := self._messages(value)) is not None:
            yield self._transcripts.run(value, messages, model)
        elif message_in(value):
            session = as_text(first_of(value, *SESSION_KEYS))
            self._loose.setdefault((record.array, session), (record.line, []))[1].append(value)
        elif depth < _ENVELOPE_DEPTH and (inside := self._unwrap(value)) is not None:
            yield from self._pieces(inside, record, depth + 1, _benchmark_model(value) or model)
        elif not self._loose and self._table.fits(value):
            self._table.add_object(value, record.line)
            self._has_rows = True
        elif value and value.keys().isdisjoint(_OTHER_SIGNALS):
            raise _Unrecognised

    def _messages(self, value: Json) -> list[Any] | None:
        # A row's input may well be a list of messages.
        if "input" in value and self._table.fits(value, wholly=True):
            return None
        return messages_in(value)

    def _unwrap(self, envelope: Json) -> Any:
        for item in envelope.values():
            if isinstance(item, dict) and not item.keys().isdisjoint(OTLP_LISTS[:2]):
                return item
        if isinstance(request := envelope.get("request"), dict) and messages_in(request):
            return envelope | request
        if self._table.fits(envelope, wholly=True):
            return None
        for key in (*ENVELOPE_KEYS, "spans", "steps", "events"):
            if isinstance(envelope.get(key), list | dict):
                return envelope[key]
        return None


def _benchmark_model(results: Json) -> str:
    try:
        return as_text(results["info"]["agent_info"]["llm"])
    except (KeyError, TypeError):
        return ""


def _describe(value: Any) -> str:
    if isinstance(value, dict):
        return "an object with the keys " + ", ".join(repr(key[:40]) for key in list(value)[:12])
    return f"{as_text(value):.60}" or "nothing"
