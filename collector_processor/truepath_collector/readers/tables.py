"""A table of steps as runs. Rows wait in a temporary database, since a run's rows may be anywhere in the file."""

import marshal
import re
import sqlite3
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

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

_SPOOL_ROWS = 20_000
_SPOOL_CHARACTERS = 4 * 2**20
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_HTTP_STATUS = re.compile(r"[1-5]\d\d")
_NO_ERROR = frozenset(("", "false", "no", "n", "0", "0.0", "none", "null", "nan", "n/a", "na", "-"))
# XES transitions. Those that neither start nor end an activity are not steps.
_ABORTED = ("ate_abort", "pi_abort")
_IGNORED = ("schedule", "assign", "reassign", "suspend", "resume", "withdraw", "autoskip", "manualskip")


_Row = tuple[int, int, int, Cells]  # time, position in the file, line, cells


class Table:
    """Takes rows with `add`, then gives their runs."""

    def __init__(self, options: ReadOptions) -> None:
        self._given = options.columns
        self._times = Times(options.time_format, zone_named(options.time_zone))
        self._layouts: dict[tuple[str, ...], dict[str, int]] = {}
        self._waiting: defaultdict[str, list[tuple[int, int, Cells]]] = defaultdict(list)
        self._waiting_size = self._rows = 0
        # SQLite keeps a database with no name in a private file, which goes when it is closed.
        self._spool = sqlite3.connect("", check_same_thread=False)
        self._spool.execute("CREATE TABLE rows (run TEXT, packed BLOB)")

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
        if not cells["run"] or not cells["step"] or cells.get("time") == "":
            role = next(role for role in REQUIRED if not cells[role])
            raise Problem(f"this row has no {role}: fill it in, or remove the row", line)
        try:
            for role in ("time", "end"):
                if time := cells.get(role):
                    if cells.get("date") and _TIME_OF_DAY.match(time):
                        time = cells[role] = f"{cells['date']} {time}"
                    self._times.observe(time)
        except Problem as problem:
            raise Problem(problem.cause, line) from None
        self._rows += 1
        self._waiting[cells["run"]].append((self._rows, line, cells))
        self._waiting_size += len("".join(cells.values()))
        if not self._rows % _SPOOL_ROWS or self._waiting_size > _SPOOL_CHARACTERS:
            self._flush()

    def _flush(self) -> None:
        packed = zip(self._waiting, map(marshal.dumps, self._waiting.values()), strict=True)
        self._spool.executemany("INSERT INTO rows VALUES (?, ?)", packed)
        self._waiting.clear()
        self._waiting_size = 0

    def runs(self) -> Iterator[tuple[WholeRun, int]]:
        """Each run, with the line of its first row."""
        self._flush()
        stored = self._spool.execute("SELECT run, packed FROM rows ORDER BY run, rowid")
        for run_id, group in groupby(stored, itemgetter(0)):
            rows = [
                (self._time(cells["time"], line) if "time" in cells else NO_TIME + place * 1000, place, line, cells)
                for _, packed in group
                for place, line, cells in marshal.loads(packed)
            ]
            rows.sort()
            yield self._run(run_id, rows), rows[0][2]

    def _time(self, text: str, line: int) -> int:
        try:
            return self._times.parse(text)
        except Problem as problem:
            raise Problem(problem.cause, line) from None

    def _run(self, run_id: str, rows: list[_Row]) -> WholeRun:
        start, _, _, first = rows[0]
        # A run is known by when and how it began, so a later export of the same log adds to it.
        identity = [start, first["step"]] if "time" in first else [sorted(cells.items()) for *_, cells in rows]
        return WholeRun(
            id=run_id,
            trace_id=digest(run_id, *identity),
            entries=self._entries(rows),
            start=start,
            outcome=_outcome(run_id, rows),
            workflow=_latest("workflow", rows),
            attributes={wire.TASK_ID: _latest("task", rows), wire.VERSION: _latest("version", rows)},
        )

    def _entries(self, rows: list[_Row]) -> list[Entry]:
        entries: list[Entry] = []
        started: defaultdict[str, deque[Entry]] = defaultdict(deque)
        time = -1
        for recorded, _, line, cells in rows:
            if (transition := cells.get("lifecycle")) and (transition := transition.lower()) in _IGNORED:
                continue
            # Rows with equal times keep their order in the file.
            time = recorded if recorded > time else time + 1
            if started and transition != "start" and started.get(cells["step"]):
                entry = started[cells["step"]].popleft()
            else:
                entry = Entry(wire.EXECUTE_TOOL, cells["step"], cells.get("agent", ""), time, time)
                entries.append(entry)
            entry.end = max(time, self._time(end, line)) if (end := cells.get("end")) else time
            if arguments := cells.get("arguments"):
                entry.arguments = python_as_json(arguments)
            entry.result = python_as_json(result) if (result := cells.get("result")) else ""
            entry.error = "aborted" if transition in _ABORTED else _error(cells, line)
            if transition == "start":
                entry.error = "started and never completed"
                started[entry.name].append(entry)
        return entries


def _latest(role: str, rows: list[_Row]) -> str:
    for row in reversed(rows):
        if text := row[3].get(role):
            return text
    return ""


def _error(cells: Cells, line: int) -> str:
    if (error := cells.get("error")) and error.lower() not in _NO_ERROR:
        return error
    if not (status := cells.get("status")):
        return ""
    if _HTTP_STATUS.fullmatch(status):
        return status if int(status) >= 400 else ""
    return status if _word("status", status, line) == wire.FAILURE else ""


def _word(role: str, text: str, line: int) -> str:
    if (word := OUTCOME_WORDS.get(text.lower())) is None:
        cause = f"the {role} {text[:60]!r} is neither success nor failure"
        raise Problem(f"{cause}: change it, or leave the column out with --column {role}=", line)
    return word


def _outcome(run_id: str, rows: list[_Row]) -> str:
    outcome, said = UNKNOWN, ""
    for _, _, line, cells in rows:
        if said == (said := cells.get("outcome", "")) or (word := _word("outcome", said, line)) == UNKNOWN:
            continue
        if outcome not in (UNKNOWN, word):
            raise Problem(
                f"run {run_id[:60]!r} has both success and failure as its outcome: "
                "if that column is about each step, add --column status=NAME with its name",
                line,
            )
        outcome = word
    return outcome
