"""From paths to requests: choosing each file's reader, and giving every failure its place."""

import io
import logging
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from truepath_collector.compression import zstd
from truepath_collector.errors import BadRequest, InputError
from truepath_collector.readers import console, json_stream, protobuf
from truepath_collector.readers.batching import Batchable, batched
from truepath_collector.readers.delimited import read_delimited
from truepath_collector.readers.documents import Documents, Piece
from truepath_collector.readers.files import files_in, opened
from truepath_collector.readers.options import ReadOptions
from truepath_collector.readers.problems import NoTraces, Problem
from truepath_collector.readers.tables import Table
from truepath_collector.readers.whole_runs import RunWriter, WholeRun

Progress = Callable[[int], None]

_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{|\[\s*(?:[\[\]{"]|$))')
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_TABLES = (".csv", ".tsv")
_SPAN_OVERHEAD_BYTES = 250
_RUN_BYTES_AT_ONCE = 8 * 2**20  # Each group costs a few queries, to see which of its ids are taken.

log = logging.getLogger(__name__)


class _NotATraceFile(InputError):
    pass


def read(
    paths: Sequence[Path], options: ReadOptions | None = None, progress: Progress | None = None
) -> Iterator[ExportTraceServiceRequest]:
    """The spans of these files and folders, a few megabytes at a time.

    `progress` is given the number of bytes read from disk so far. Any failure is an InputError.
    """
    options = options or ReadOptions()
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        if progress:
            progress(done)

    with closing(RunWriter(options)) as writer:
        yield from batched(request for path in paths for request in _read_path(Path(path), options, writer, advance))
        writer.report()


def _read_path(path: Path, options: ReadOptions, writer: RunWriter, progress: Progress) -> Iterator[Batchable]:
    files = files_in(path)
    skipped: list[InputError] = []
    runs: list[WholeRun] = []
    size = 0
    for file in files:
        try:
            for piece in _read_file(file, options, progress):
                if not isinstance(piece, WholeRun):
                    yield piece
                    continue
                runs.append(piece)
                size += sum([len(e.arguments) + len(e.result) + _SPAN_OVERHEAD_BYTES for e in piece.entries])
                if (size := size + _SPAN_OVERHEAD_BYTES) > _RUN_BYTES_AT_ONCE:
                    yield from writer.requests(runs)
                    runs, size = [], 0
        except _NotATraceFile as error:
            if file == path:
                raise
            skipped.append(error)
    yield from writer.requests(runs)
    if len(skipped) == len(files):
        raise InputError(path, None, "this folder holds no trace files" + "".join(f"\n  {e}" for e in skipped[:5]))
    if skipped:
        names = ", ".join(str(Path(error.path).relative_to(path)) for error in skipped[:10])
        log.warning("%s: passed over %d without traces: %s%s", path, len(skipped), names, "…" * (len(skipped) > 10))


def _read_file(path: Path, options: ReadOptions, progress: Progress) -> Iterator[Piece]:
    found = False
    try:
        with opened(path, progress) as (head, stream), closing(Table(options)) as table:
            for piece, line in _pieces(path, head, stream, table, options):
                if isinstance(piece, WholeRun):
                    piece.source = f"{path.name}:{line}".encode(errors="replace").decode()
                elif not _count_spans(piece, line):
                    continue
                found = True
                yield piece
        if not found:
            raise NoTraces("the file holds no spans, transcripts or steps")
    except Problem as problem:
        kind = _NotATraceFile if isinstance(problem, NoTraces) else InputError
        raise kind(path, problem.line, problem.cause) from None
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20].decode(errors="replace")
        raise InputError(path, None, f"not UTF-8 text, near {near!r}: save it as UTF-8") from None
    except (EOFError, zlib.error, zstd.ZstdError) as error:
        raise InputError(path, None, f"the compressed file is damaged or cut short ({error})") from None
    except RecursionError:
        raise InputError(path, None, "the JSON is nested too deeply") from None
    except sqlite3.Error as error:
        raise InputError(path, None, f"cannot sort its rows in the temporary folder: {error}") from None
    except (OSError, BadRequest) as error:
        raise InputError(path, None, getattr(error, "strerror", None) or str(error)) from None


def _pieces(
    path: Path, head: bytes, stream: io.BufferedReader, table: Table, options: ReadOptions
) -> Iterator[tuple[Piece, int | None]]:
    if not head.removeprefix(b"\xef\xbb\xbf").strip() and not stream.peek()[len(head) :]:
        raise NoTraces("the file is empty")
    if reader := protobuf.reader_for(head):
        yield from ((request, None) for request in reader(stream))
        return
    surely_a_table = any(suffix.lower() in _TABLES for suffix in path.suffixes)
    if b"\0" in head[:1024]:
        if path.suffix.lower() in _SPREADSHEETS:
            raise NoTraces("this is a spreadsheet: save it as CSV")
        kind = Problem if surely_a_table or ".json" in path.name or path.suffix == ".log" else NoTraces
        raise kind("neither UTF-8 text nor OTLP protobuf: if it is text, such as UTF-16, save it as UTF-8")
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
    if console.is_printed(head):
        yield from Documents(table).read(console.printed_records(text))
    elif _JSON_START.match(head) or (".json" in path.name.lower() and b"{" in head):
        yield from Documents(table).read(json_stream.records(text))
    else:
        read_delimited(text, table, options.columns, surely_a_table=surely_a_table)
    yield from table.runs()


def _count_spans(request: ExportTraceServiceRequest, line: int | None) -> int:
    """A server drops a span with a bad id and tells the sender. From a file, that would be a step silently missing."""
    count = 0
    for group in request.resource_spans:
        for scoped in group.scope_spans:
            count += len(scoped.spans)
            for span in scoped.spans:
                if len(span.trace_id) != 16 or len(span.span_id) != 8 or len(span.parent_span_id) not in (0, 8):
                    cause = "a trace id has 32 hexadecimal digits and a span id has 16"
                    raise Problem(f"the span {span.name[:60]!r} has a missing or unreadable id: {cause}", line)
    return count
