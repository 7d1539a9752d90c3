"""Turns an extent of spans into rows for the table of runs, doing the work once for each cohort where it can."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from truepath_analytics.fidelity import Grade, Judgements
from truepath_analytics.runs import columns, reading
from truepath_analytics.runs.assembly import assemble
from truepath_analytics.runs.closing import SECOND, Ending, Progress, Waits, in_state
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.locating import Extent
from truepath_analytics.runs.model import State
from truepath_analytics.runs.outlines import OWN_COLUMNS, Outlines, outlines
from truepath_analytics.runs.shapes import Shape, Shapes, give_up
from truepath_analytics.runs.summary import RESULT_SCHEMA
from truepath_collector.store.database import Database

JudgementsByRun = Callable[[Sequence[str]], Mapping[str, Judgements]]
_ENDED = Progress(Ending.ENDED, pending=False)


class Before(NamedTuple):
    """A run's current row."""

    state: State
    spans: int
    settled: int
    worker: int


class _Leaders(NamedTuple):
    """The runs that are worked on: one for all the others of its cohort, and each that must be taken alone."""

    runs: pa.Table
    ids: list[str]
    shapes: list[Shape]
    cohorts: list[int]
    arrivals: list[int]
    imported: list[bool]


class Grading:
    def __init__(self, database: Database, library: Library, waits: Waits, judgements: JudgementsByRun) -> None:
        self._database, self._waits, self._judgements = database, waits, judgements
        self._shapes = Shapes(database, library)

    def outline(self, extent: Extent, condition: str) -> Outlines:
        """The first half of the work, which another thread may do ahead of time."""
        return outlines(self._database, extent, self._shapes.wanted, condition)

    def rows(self, outlined: Outlines, before: Mapping[str, Before], *, since: int, now: int) -> pa.Table:
        """Silence counts only from `since`, when the server started.

        Beside the columns of a RunSummary are `due`; `settles`, for a run that is ready for the detectors; and `rests`,
        for one that will close at `due` with the same score, unless a span comes.
        """
        shapes = self._shapes.of(outlined)
        while outlined.wanted != self._shapes.wanted:
            outlined = self.outline(outlined.extent, outlined.condition)
            shapes = self._shapes.of(outlined)
        leaders, leader_of_run = _leaders(outlined, shapes, before)
        states, dues = self._states(leaders, before, since, now)
        grades = _grades(outlined, leaders, states)
        for position, grade in self._grade_in_full(outlined.extent, leaders, states):
            grades[position] = grade
        results: dict[tuple[Shape, State, Grade | None], int] = {}
        picks = [results.setdefault(key, len(results)) for key in zip(leaders.shapes, states, grades, strict=True)]
        distinct = columns.table((shape.columns(state, grade) for shape, state, grade in results), RESULT_SCHEMA)

        def by_run(by_leader: Sequence[int]) -> pa.Array:
            return columns.from_numpy(np.array(by_leader, np.int64)[leader_of_run])

        rows = distinct.take(by_run(picks)).append_column("due", by_run(dues))
        rows = rows.append_column("imported", by_run(leaders.imported).cast(pa.bool_()))
        rows = rows.append_column("settles", by_run(list(map(_settles, states, grades, leaders.imported))))
        rows = rows.append_column("rests", by_run(list(map(_rests, states, leaders.shapes))))
        for name in OWN_COLUMNS:
            rows = rows.append_column(name, outlined.runs[name])
        return rows

    def _states(
        self, leaders: _Leaders, before: Mapping[str, Before], since: int, now: int
    ) -> tuple[list[State], list[int]]:
        states: list[State] = ["too_large" if shape.run.state == "too_large" else "closed" for shape in leaders.shapes]
        dues = [0] * len(states)
        known: dict[tuple[Shape, int], tuple[State, int]] = {}
        for position, (shape, imported) in enumerate(zip(leaders.shapes, leaders.imported, strict=True)):
            progress = shape.progress
            if progress.ending is Ending.COUNTED or (imported and not progress.pending):
                continue
            arrived = max(leaders.arrivals[position], since)
            # A repeated span changes nothing, and a straggler does not reopen a run that has ended.
            if (was := before.get(leaders.ids[position])) and was.state != "open":
                arrived = 0 if was.spans == shape.run.spans or progress.ending is Ending.ENDED else arrived
            timeout = shape.timeout
            deadline = leaders.runs["start_ns"][position].as_py() // 1000 + int(timeout * SECOND) if timeout else None
            if imported:
                late = deadline is not None and leaders.runs["end_ns"][position].as_py() // 1000 >= deadline
                states[position] = "closed" if late else "unfinished"
                continue
            if deadline or (answer := known.get((shape, arrived))) is None:
                answer = known[shape, arrived] = self._waits.state(
                    progress, arrived=arrived, deadline=deadline, now=now
                )
            states[position], dues[position] = answer
        return states, dues

    def _grade_in_full(self, extent: Extent, leaders: _Leaders, states: Sequence[State]) -> Iterator[tuple[int, Grade]]:
        """Grades the runs whose shape is not enough, or that an evaluator model has rated."""
        runs, ids, shapes, *_ = leaders
        scorers = {
            shape: shape.scorer for shape in set(shapes) if shape.scorer and (shape.detail or shape.scorer.judged)
        }
        if not scorers:
            return
        judged = {shape for shape, scorer in scorers.items() if scorer.judged}
        candidates = [run_id for run_id, shape in zip(ids, shapes, strict=True) if shape in judged]
        judgements = self._judgements(candidates) if candidates else {}
        positions = {run_id: at for at, run_id in enumerate(ids) if shapes[at].detail or run_id in judgements}
        sizes = {run_id: shapes[position].run.spans for run_id, position in positions.items()}
        detail = max(map(reading.detail_for, scorers.values()))
        for run_id, spans in reading.spans_by_run(self._database, extent, sizes, detail):
            position = positions[run_id]
            try:
                shape, assembly = shapes[position], assemble(run_id, spans)
                run = in_state(assembly.run, assembly.progress, states[position])
                run.workflow = shape.run.workflow
                run.task_id, run.version = runs["task_id"][position].as_py(), runs["version"][position].as_py()
                yield position, scorers[shape].score(run, judgements.get(run_id)).grade
            except Exception:
                give_up(run_id)


def _leaders(
    outlined: Outlines, shapes: Sequence[Shape], before: Mapping[str, Before]
) -> tuple[_Leaders, NDArray[np.intp]]:
    """Also gives each run's leader, by its position among them."""
    runs, cohorts = outlined.runs, outlined.cohorts
    cohort_of_run = np.repeat(np.arange(len(shapes)), columns.to_numpy(cohorts["size"]))
    alone = np.array([not shape.is_enough for shape in shapes], bool)[cohort_of_run]
    if before:
        alone |= np.array([run_id in before for run_id in runs["id"].to_pylist()], bool)
    # A run follows the leader before it, unless a cohort starts with it, or it or that one stands alone.
    leads = alone | np.roll(alone, 1) | (np.diff(cohort_of_run, prepend=-1) > 0)
    led = runs if leads.all() else runs.take(columns.from_numpy(np.flatnonzero(leads)))
    cohort = cohort_of_run[leads]
    leaders = _Leaders(
        led,
        led["id"].to_pylist(),
        [shapes[each] for each in cohort.tolist()],
        cohort.tolist(),
        columns.to_numpy(cohorts["arrived"])[cohort].tolist(),
        columns.to_numpy(cohorts["imported"]).astype(bool)[cohort].tolist(),
    )
    return leaders, np.cumsum(leads) - 1


def _grades(outlined: Outlines, leaders: _Leaders, states: Sequence[State]) -> list[Grade | None]:
    ids, shapes = leaders.ids, leaders.shapes
    fixed = {
        (shape, state): shape.grade(shape.run.id, state, [], [])
        for shape, state in set(zip(shapes, states, strict=True))
        if not shape.reads_content and not shape.detail
    }
    grades = list(map(fixed.get, zip(shapes, states, strict=True)))
    for cohort in dict.fromkeys(leaders.cohorts):
        first = bisect_left(leaders.cohorts, cohort)
        if (shape := shapes[first]).reads_content and not shape.detail:
            for position, (arguments, results) in enumerate(outlined.texts(cohort, shape.labels), first):
                grades[position] = shape.grade(ids[position], states[position], arguments, results)
    return grades


def _rests(state: State, shape: Shape) -> bool:
    return state == "open" and shape.progress == _ENDED and not shape.detail


def _settles(state: State, grade: Grade | None, imported: bool) -> bool:
    # A pause is not the end of a run, so detectors wait for the rest, unless it has already broken a rule.
    failed = grade is not None and grade.verdict == "fail"
    return not imported and (state == "closed" or (state == "unfinished" and failed))
