"""A table of steps as runs. Rows wait in a temporary database, since a run's rows may be anywhere in the file."""

import marshal
import re
import sqlite3
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from truepath import wire
from truepath_collector.literals import python_as_json
from truepath_collector.otlp_json import Json
from truepath_collector.readers.columns import REQUIRED, check_columns, find_columns
from truepath_collector.readers.options import ReadOptions
from truepath_collector.readers.problems import Problem
from truepath_collector.readers.times import NO_TIME, Times, zone_named
from truepath_collector.readers.values import as_name
from truepath_collector.readers.whole_runs import OUTCOME_WORDS, UNKNOWN, Entry, WholeRun, digest

Cells = dict[str, str]

_SPOOL_ROWS = 2000
_SPOOL_CHARACTERS = 4 * 2**20
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_HTTP_STATUS = re.compile(r"[1-5]\d\d")
_NO_ERROR = frozenset(("", "false", "no", "n", "0", "0.0", "none", "null", "nan", "n/a", "na", "-"))
# XES transitions. Those that neither start nor end an activity are not steps.
_ABORTED = ("ate_abort", "pi_abort")
_IGNORED = ("schedule", "assign", "reassign", "suspend", "resume", "withdraw", "autoskip", "manualskip")


class _Row(NamedTuple):
    time: int
    position: int
    line: int
    cells: Cells


class Table:
    """Takes rows with `add`, then gives their runs."""

    def __init__(self, options: ReadOptions) -> None:
        self._given = options.columns
        self._times = Times(options.time_format, zone_named(options.time_zone))
        self._layouts: dict[tuple[str, ...], dict[str, int]] = {}
        self._waiting: list[tuple[str, int, bytes]] = []
        self._waiting_size = 0
        # SQLite keeps a database with no name in a private file, which goes when it is closed.
        self._spool = sqlite3.connect("", check_same_thread=False)
        self._spool.execute("CREATE TABLE rows (run TEXT, line INTEGER, cells BLOB)")

    def close(self) -> None:
        self._spool.close()

    def fits(self, record: Json, *, wholly: bool = False) -> bool:
        """Whether a JSON object looks like a row, if perhaps one that lacks a field."""
        return len(self._layout(record).keys() & REQUIRED) >= (3 if wholly else 1 if self._given else 2)

    def _layout(self, record: Json) -> dict[str, int]:
        header = tuple(record)
        if header not in self._layouts:
            if len(self._layouts) > 1000:
                self._layouts.clear()
            self._layouts[header] = find_columns(header, self._given)
        return self._layouts[header]

    def add_object(self, record: Json, line: int) -> None:
        columns, values = self._layout(record), list(record.values())
        if not columns.keys() >= set(REQUIRED):
            # A row may leave out any other field.
            required = {role: name for role, name in self._given.items() if role in REQUIRED}
            check_columns(list(record), columns, required, line)
        self.add({role: as_name(values[position]) for role, position in columns.items()}, line)

    def add(self, cells: Cells, line: int) -> None:
        for role in REQUIRED:
            if cells.get(role) == "":
                raise Problem(f"this row has no {role}: fill it in, or remove the row", line)
        try:
            for role in ("time", "end"):
                if time := cells.get(role):
                    if cells.get("date") and _TIME_OF_DAY.match(time):
                        time = cells[role] = f"{cells['date']} {time}"
                    self._times.observe(time)
        except Problem as problem:
            raise Problem(problem.cause, line) from None
        packed = marshal.dumps(cells)
        self._waiting.append((cells["run"], line, packed))
        self._waiting_size += len(packed)
        if len(self._waiting) >= _SPOOL_ROWS or self._waiting_size > _SPOOL_CHARACTERS:
            self._flush()

    def _flush(self) -> None:
        self._spool.executemany("INSERT INTO rows VALUES (?, ?, ?)", self._waiting)
        self._waiting, self._waiting_size = [], 0

    def runs(self) -> Iterator[tuple[WholeRun, int]]:
        """Each run, with the line of its first row."""
        self._flush()
        stored = self._spool.execute("SELECT run, rowid, line, cells FROM rows ORDER BY run, rowid")
        for run_id, group in groupby(stored, itemgetter(0)):
            rows = sorted(self._row(position, line, marshal.loads(packed)) for _, position, line, packed in group)
            yield self._run(run_id, rows), rows[0].line

    def _row(self, position: int, line: int, cells: Cells) -> _Row:
        time = self._time(cells["time"], line) if "time" in cells else NO_TIME + position * 1000
        return _Row(time, position, line, cells)

    def _time(self, text: str, line: int) -> int:
        try:
            return self._times.parse(text)
        except Problem as problem:
            raise Problem(problem.cause, line) from None

    def _run(self, run_id: str, rows: list[_Row]) -> WholeRun:
        entries = self._entries(rows)
        latest: Cells = {}
        for row in rows:
            latest.update(filter(itemgetter(1), row.cells.items()))
        first = rows[0]
        # A run is known by when and how it began, so a later export of the same log adds to it.
        identity: list[object] = [first.time, first.cells["step"]]
        if "time" not in first.cells:
            identity = [sorted(row.cells.items()) for row in rows]
        return WholeRun(
            id=run_id,
            trace_id=digest(run_id, *identity),
            entries=entries,
            start=first.time,
            outcome=_outcome(run_id, rows) if "outcome" in latest else UNKNOWN,
            workflow=latest.get("workflow", ""),
            attributes={wire.TASK_ID: latest.get("task", ""), wire.VERSION: latest.get("version", "")},
        )

    def _entries(self, rows: list[_Row]) -> list[Entry]:
        entries: list[Entry] = []
        started: defaultdict[str, deque[Entry]] = defaultdict(deque)
        time = -1
        for row in rows:
            cells = row.cells
            transition = cells.get("lifecycle", "").lower()
            if transition in _IGNORED:
                continue
            # Rows with equal times keep their order in the file.
            time = max(row.time, time + 1)
            if transition != "start" and started.get(cells["step"]):
                entry = started[cells["step"]].popleft()
            else:
                entry = Entry(wire.EXECUTE_TOOL, cells["step"], cells.get("agent", ""), time, time)
                entries.append(entry)
            entry.end = max(time, self._time(cells["end"], row.line)) if cells.get("end") else time
            entry.arguments = python_as_json(cells.get("arguments", "")) or entry.arguments
            entry.result = python_as_json(cells.get("result", ""))
            entry.error = "aborted" if transition in _ABORTED else _error(row)
            if transition == "start":
                entry.error = "started and never completed"
                started[entry.name].append(entry)
        return entries


def _error(row: _Row) -> str:
    if (error := row.cells.get("error", "")).lower() not in _NO_ERROR:
        return error
    if not (status := row.cells.get("status")):
        return ""
    if _HTTP_STATUS.fullmatch(status):
        return status if int(status) >= 400 else ""
    return status if _word("status", row) == wire.FAILURE else ""


def _word(role: str, row: _Row) -> str:
    text = row.cells.get(role, "")
    if (word := OUTCOME_WORDS.get(text.lower())) is None:
        cause = f"the {role} {text[:60]!r} is neither success nor failure"
        raise Problem(f"{cause}: change it, or leave the column out with --column {role}=", row.line)
    return word


def _outcome(run_id: str, rows: list[_Row]) -> str:
    outcome = UNKNOWN
    for row in rows:
        if (word := _word("outcome", row)) == UNKNOWN:
            continue
        if outcome not in (UNKNOWN, word):
            raise Problem(
                f"run {run_id[:60]!r} has both success and failure as its outcome: "
                "if that column is about each step, add --column status=NAME with its name",
                row.line,
            )
        outcome = word
    return outcome
