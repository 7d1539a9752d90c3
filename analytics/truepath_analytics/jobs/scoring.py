"""The job that joins new spans into runs, scores them, and closes them when their time comes.

It is the only writer of the table of runs. A pass writes its runs and then its position, and a pass that is repeated
after a crash writes the same rows again, so nothing is lost and nothing counts twice.
"""

import threading
import time
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, islice
from operator import or_

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from truepath_analytics.alerts.late import note_late
from truepath_analytics.runs import locating
from truepath_analytics.runs.backlog import MAX_SPANS_A_CHUNK, Backlog, Position, Waiting
from truepath_analytics.runs.closing import SECOND, Waits
from truepath_analytics.runs.columns import from_numpy, numbers, to_numpy
from truepath_analytics.runs.dues import Dues
from truepath_analytics.runs.grading import Before, Grading, JudgementsByRun
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.locating import Extent
from truepath_analytics.runs.outlines import Outlines
from truepath_analytics.runs.resting import Resting
from truepath_analytics.runs.sealing import sealed
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal

RUNS_A_PASS = 10_000
_CHUNKS_AHEAD = 2
_REPLICA_WAIT = 2 * SECOND


def _now() -> int:
    return time.time_ns() // 1000


def _marks(chunk: Sequence[Waiting]) -> dict[int, int]:
    return {each.writer: each.batch for each in chunk}


def _without(rows: pa.Table, ids: Collection[str]) -> pa.Table:
    if not ids:
        return rows
    return rows.take(numbers(at for at, run_id in enumerate(rows["id"].to_pylist()) if run_id not in ids))


class ScoringJob:
    """Worker number `worker` of `workers` scores the runs whose ids hash to it."""

    def __init__(
        self,
        database: Database,
        library: Library,
        waits: Waits = Waits(),  # noqa: B008 - frozen
        *,
        worker: int = 0,
        workers: int = 1,
    ) -> None:
        self.judgements: JudgementsByRun = lambda ids: {}  # the evaluator's job supplies its own
        self.lag_seconds = 0.0  # how long the oldest batch of the last pass had waited for its scores
        self.runs_written = 0  # since this process started, so other jobs can tell that nothing has changed
        self.mine = f"cityHash64(id) % {workers} = {worker}" if workers > 1 else "1"
        self._database, self._library, self._worker = database, library, worker
        self._backlog = Backlog(database, worker)
        self._grading = Grading(database, library, waits, lambda ids: self.judgements(ids))
        self._started = self._heard_until = _now()
        self._lock = threading.Lock()
        self._spans_came = True
        self._position: Position | None = None  # None until recovered, and again after a failure
        self._written_ahead: set[str] = set()
        self._dues, self._resting = Dues(), Resting()

    def spans_came(self) -> None:
        """The embedded store's collector calls this, so that an idle server asks it nothing."""
        self._spans_came = True

    def run(self) -> bool:
        """One pass. Returns whether more is waiting."""
        with self._lock:
            try:
                return self._pass(self._position or self._recover())
            except Exception:
                # While the store fails, no span can come, so that time is not silence either.
                self._position, self._started = None, _now()
                raise

    def catch_up(self) -> None:
        self.spans_came()
        while self.run():
            pass

    def rescore(self, ids: Collection[str]) -> None:
        """Scores these runs again, with today's templates and judgements. Any thread may call it."""
        with self._lock:
            if self._position is None:
                self._recover()
            self._score_by_id(ids, self._heard_until)

    def _recover(self) -> Position:
        position = self._backlog.position()
        rows = self._database.rows(f"SELECT id FROM runs WHERE revision > {position.revision} AND {self.mine}")
        self._written_ahead = {run_id for (run_id,) in rows}
        rows = self._database.rows(f"SELECT id, due FROM runs FINAL WHERE due > 0 AND {self.mine}")
        self._dues, self._resting = Dues(rows), Resting()
        self._database.next_revision(after=self._database.value("SELECT max(revision) FROM runs"))
        self._position, self._spans_came = position, True
        return position

    def _pass(self, position: Position) -> bool:
        now, more = _now(), False
        if self._spans_came or not self._database.embedded:
            self._spans_came = False
            waiting = self._backlog.waiting(position)
            chunks = self._backlog.ready(position, waiting)
            ready = [each for chunk in chunks for each in chunk]
            if len(ready) < len(waiting):
                # Silence is only known up to the first batch that has not been read.
                now, more = min(each.batch for each in set(waiting) - set(ready)), bool(ready)
                self._spans_came = True
            self._score_chunks(chunks, position.marks, now)
            if len(ready) == len(waiting):
                self._written_ahead.clear()
            self.lag_seconds = (_now() - waiting[0].batch) / SECOND if waiting else 0
        else:
            self.lag_seconds = 0
        self._heard_until = now
        due = self._dues.take(now, RUNS_A_PASS)
        self._score_by_id(self._close_resting(due), now)
        return more or len(due) == RUNS_A_PASS

    def _close_resting(self, ids: Sequence[str]) -> Collection[str]:
        """Returns the others."""
        if (rows := self._resting.close(ids, self._library.scorers)) is None:
            return ids
        closed = rows["id"].to_pylist()
        self._write(_without(rows, sealed(self._database, lambda: closed)), {}, set())
        self._advance({}, 0)
        return set(ids).difference(closed)

    def _score_chunks(self, chunks: Sequence[Sequence[Waiting]], marks: dict[int, int], now: int) -> None:
        reached = accumulate(map(_marks, chunks), or_, initial=marks)
        # While this thread scores a chunk, one outlines the next few, and another finds the runs of those after them.
        with ThreadPoolExecutor(1, "truepath-finder") as finder, ThreadPoolExecutor(1, "truepath-outliner") as outliner:
            finding = [finder.submit(self._find, *each) for each in zip(chunks, reached, strict=False)]
            outlining = (outliner.submit(self._outline, found) for found in finding)
            ahead = deque(islice(outlining, _CHUNKS_AHEAD))
            for number, chunk in enumerate(chunks):
                ahead.extend(islice(outlining, 1))
                outlines, earlier_ids, new_spans = ahead.popleft().result()
                before = self._before([*earlier_ids, *self._written_ahead])
                heard_until = chunks[number + 1][0].batch if number + 1 < len(chunks) else now
                self._score(outlines, before, earlier_ids, min(now, heard_until))
                self._advance(_marks(chunk), new_spans)

    def _find(self, chunk: Sequence[Waiting], marks: dict[int, int]) -> Extent:
        batches = [(each.writer, each.batch) for each in chunk]
        return locating.extent_of_batches(self._database, batches, marks, index=True)

    def _outline(self, found: Future[Extent]) -> tuple[Outlines, list[str], int]:
        """Also the ids that the earlier spans may have been filed under, and how many spans are new."""
        extent = found.result()
        earlier_ids = locating.possible_ids(self._database, extent.earlier) if extent.earlier else []
        outlines = self._grading.outline(extent, self.mine)
        in_all = outlines.spans if self.mine == "1" else None
        return outlines, earlier_ids, locating.count_new_spans(self._database, extent, in_all)

    def _advance(self, marks: dict[int, int], new_spans: int) -> None:
        assert self._position is not None
        # Until the runs written ahead of the position have all been redone, another crash must find them again.
        revision = self._position.revision if self._written_ahead else self._database.next_revision()
        position = Position(self._position.marks | marks, self._position.spans + new_spans, revision)
        self._backlog.save(position)
        self._position = position

    def _score_by_id(self, ids: Collection[str], now: int) -> None:
        before = self._before(ids)
        chunk: list[str] = []
        spans = 0
        for number, (run_id, was) in enumerate(before.items(), start=1):
            chunk.append(run_id)
            spans += was.spans
            if spans >= MAX_SPANS_A_CHUNK or number == len(before):
                extent = locating.extent_of_runs(self._database, chunk)
                self._score(self._grading.outline(extent, f"id IN {literal(chunk)}"), before, (), now, whole=chunk)
                self._advance({}, 0)
                chunk, spans = [], 0

    def _before(self, ids: Collection[str]) -> dict[str, Before]:
        if not ids:
            return {}
        among = f"id IN {literal(list(ids))} AND {self.mine}"
        rows = self._database.rows(f"SELECT id, state, spans, settled, worker FROM runs FINAL WHERE {among}")
        return {run_id: Before(*columns) for run_id, *columns in rows}

    def _score(
        self,
        outlines: Outlines,
        before: dict[str, Before],
        covered: Collection[str],
        now: int,
        whole: Collection[str] = (),
    ) -> None:
        """Writes the outlined runs, and withdraws those of `covered` whose spans now belong to other runs.

        The runs in `whole` should have all the spans that they had before.
        """
        scorers = self._library.scorers
        rows = self._grading.rows(outlines, before, since=self._started, now=now)
        left = sealed(self._database, lambda: [*rows["id"].to_pylist(), *covered, *whole])
        if whole and not self._database.embedded:
            found = dict(zip(rows["id"].to_pylist(), rows["spans"].to_pylist(), strict=True))
            for run_id in whole:
                if run_id not in left and found.get(run_id, 0) < before[run_id].spans:
                    left.add(run_id)  # A lagging replica answered.
                    self._dues.update([(run_id, _now() + _REPLICA_WAIT)])
        rows = _without(rows, left)
        self._resting.drop(left)
        settled = self._write(rows, before, (before.keys() & covered) - left)
        resting = np.flatnonzero((to_numpy(rows["rests"]) > 0) & (settled == 0))
        self._resting.keep(rows.take(from_numpy(resting)), scorers)

    def _write(self, rows: pa.Table, before: dict[str, Before], replaced: set[str]) -> NDArray[np.int64]:
        """Runs in `replaced` that have no row among these are withdrawn. Returns when each of these settled."""
        revision, dues = self._database.next_revision(), to_numpy(rows["due"])
        ids: list[str] = rows["id"].to_pylist() if before or self._dues or dues.any() else []
        settled, workers = to_numpy(rows["settles"]) * revision, np.full(rows.num_rows, self._worker)
        seen = {at: was for at, was in enumerate(map(before.get, ids)) if was and was.settled}
        for position, was in seen.items():
            settled[position], workers[position] = was.settled, was.worker
        if seen:
            note_late(self._database, rows, seen, self._library.templates)
        rows = rows.drop_columns(["settles", "rests"]).append_column("settled", from_numpy(settled))
        rows = rows.append_column("worker", from_numpy(workers))
        if gone := list(replaced.difference(ids)):
            tombstones = pa.table({"id": gone, "deleted": [1] * len(gone)})
            rows = pa.concat_tables([rows, tombstones], promote_options="default")
        if rows.num_rows:
            revisions = from_numpy(np.full(rows.num_rows, revision))
            self._database.insert_arrow("runs", rows.append_column("revision", revisions))
        self.runs_written += rows.num_rows
        self._resting.drop([*ids, *gone])
        self._dues.update(zip(ids, dues.tolist(), strict=False))
        self._dues.update((run_id, 0) for run_id in gone)
        return settled
