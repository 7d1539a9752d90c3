"""Turns an extent of spans into rows for the table of runs, doing the work once for each shape of run."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from truepath_analytics.fidelity import Grade, Judgements, Scorer
from truepath_analytics.runs import columns, dialects, reading
from truepath_analytics.runs.assembly import Assembly, assemble
from truepath_analytics.runs.closing import SECOND, Ending, Progress, Waits, in_state
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.locating import Extent
from truepath_analytics.runs.model import Kind, Run, State
from truepath_analytics.runs.reading import Detail, Outlines, Wanted
from truepath_analytics.runs.summary import RESULT_SCHEMA, result_columns
from truepath_collector.store.database import Database

_MAX_CACHED_BYTES = 64 << 20
_BYTES_A_CALL = 1000

log = logging.getLogger("truepath")

Texts = Sequence[str]
JudgementsByRun = Callable[[Sequence[str]], Mapping[str, Judgements]]


class Before(NamedTuple):
    """A run's current row."""

    state: State
    spans: int
    settled: int
    worker: int


@dataclass(eq=False, slots=True)
class _Shape:
    run: Run  # one run of this shape
    progress: Progress
    scorer: Scorer | None = None
    reads_content: bool = False
    detail: Detail | None = None  # set when the shape is not enough, and each run must be read in full
    wrapped: list[tuple[int, Callable[[str, str], tuple[str, str]]]] = field(default_factory=list)
    graders: dict[State, Callable[[Texts, Texts], Grade]] = field(default_factory=dict)

    def grade(self, run_id: str, state: State, arguments: list[str], results: list[str]) -> Grade | None:
        if not self.scorer:
            return None
        try:
            if (grader := self.graders.get(state)) is None:
                grader = self.graders[state] = self.scorer.grader(in_state(self.run, self.progress, state))
            for row, unwrap in self.wrapped:
                arguments[row], results[row] = unwrap(arguments[row], results[row])
            return grader(arguments, results)
        except Exception:
            _give_up(run_id)
            return None

    def columns(self, state: State, grade: Grade | None) -> dict[str, Any]:
        version = self.scorer.template.version if self.scorer else ""
        return result_columns(in_state(self.run, self.progress, state), grade, version)


class Grading:
    def __init__(self, database: Database, library: Library, waits: Waits, judgements: JudgementsByRun) -> None:
        self._database, self._library, self._waits, self._judgements = database, library, waits, judgements
        self._scorers = library.scorers
        self._shapes: dict[int, _Shape] = {}
        self._cached_bytes = 0
        self._wanted = Wanted()

    def outline(self, extent: Extent, condition: str) -> Outlines:
        """The first half of the work, which another thread may do ahead of time."""
        return reading.outlines(self._database, extent, self._wanted, condition)

    def rows(self, outlined: Outlines, before: Mapping[str, Before], *, since: int, now: int) -> pa.Table:
        """Every column of a RunSummary, and `due`. Silence counts only from `since`, when the server started."""
        extent, outlines = outlined.extent, self._known(outlined)
        ids: list[str] = outlines["id"].to_pylist()
        shapes = [self._shapes[shape] for shape in outlines["shape"].to_pylist()]
        states, dues = self._states(outlines, ids, shapes, before, since, now)
        grades = self._grades(outlines, ids, shapes, states)
        for position, grade in self._grade_in_full(extent, outlines, ids, shapes, states):
            grades[position] = grade
        results: dict[tuple[_Shape, State, Grade | None], int] = {}
        picks = [results.setdefault(key, len(results)) for key in zip(shapes, states, grades, strict=True)]
        distinct = columns.table((shape.columns(state, grade) for shape, state, grade in results), RESULT_SCHEMA)
        rows = distinct.take(columns.numbers(picks)).append_column("due", columns.numbers(dues))
        for name, outline in _FROM_OUTLINE.items():
            rows = rows.append_column(name, outlines[outline])
        return rows

    def _known(self, outlined: Outlines) -> pa.Table:
        """The outlines once their shapes are all known, with all the content that those shapes read."""
        if self._scorers is not self._library.scorers or self._cached_bytes > _MAX_CACHED_BYTES:
            self._scorers, self._shapes, self._cached_bytes = self._library.scorers, {}, 0
        self._learn(outlined.extent, outlined.table)
        if outlined.wanted == self._wanted:
            return outlined.table
        return self._known(self.outline(outlined.extent, outlined.condition))

    def _learn(self, extent: Extent, outlines: pa.Table) -> None:
        positions = dict(zip(outlines["shape"].to_pylist(), range(outlines.num_rows), strict=True))
        unseen = [position for shape, position in positions.items() if shape not in self._shapes]
        if not unseen:
            return
        picked = outlines.select(["id", "shape", "keys", "forms"]).take(columns.numbers(unseen))
        samples = {row["id"]: row for row in picked.to_pylist()}
        sizes = {run_id: len(set(sample["keys"])) for run_id, sample in samples.items()}
        for run_id in [run_id for run_id, size in sizes.items() if size > reading.MAX_SPANS]:
            self._shapes[samples[run_id]["shape"]] = self._unscored(extent, run_id, "too_large", sizes.pop(run_id))
        for run_id, spans in reading.spans_by_run(self._database, extent, sizes, Detail.SHAPE):
            sample = samples[run_id]
            rows = {span: row for row, span in enumerate(zip(sample["keys"], sample["forms"], strict=True))}
            for span in spans:
                span.row = rows[span.key, span.form]
            try:
                self._shapes[sample["shape"]] = self._shape(assemble(run_id, spans))
            except Exception:
                _give_up(run_id)
                self._shapes[sample["shape"]] = self._unscored(extent, run_id, "closed", sizes[run_id])

    def _unscored(self, extent: Extent, run_id: str, state: State, spans: int) -> _Shape:
        run = Run(run_id, reading.workflow_name(self._database, extent, run_id), state=state, spans=spans)
        return _Shape(run, Progress(Ending.COUNTED, pending=False))

    def _shape(self, assembly: Assembly) -> _Shape:
        run = replace(assembly.run, workflow=self._library.workflow_of(assembly))
        self._cached_bytes += sum(_BYTES_A_CALL + len(call.arguments) + len(call.result) for call in run.calls)
        self._cached_bytes += _BYTES_A_CALL + len(run.input) + len(run.output)
        scorer = self._scorers.get(run.workflow)
        shape = _Shape(run, assembly.progress, scorer)
        if scorer:
            shape.detail = _detail(scorer, run)
        if scorer and not shape.detail:
            spans = {span.row: span for span in assembly.spans}
            for call in run.calls:
                span, (arguments, result) = spans[call.row], scorer.reads(call.kind, call.name)
                if span.kind == "transfer" and (arguments or result):
                    shape.detail = Detail.FACTS
                elif arguments or result:
                    shape.reads_content = True
                    self._wanted = self._wanted.with_label(span.label, arguments=arguments, result=result)
                    if span.kind == "step" and (unwrap := dialects.UNWRAP.get(span.convention)):
                        shape.wrapped.append((span.row, unwrap))
        return shape

    def _states(
        self,
        outlines: pa.Table,
        ids: Sequence[str],
        shapes: Sequence[_Shape],
        before: Mapping[str, Before],
        since: int,
        now: int,
    ) -> tuple[list[State], list[int]]:
        states: list[State] = ["too_large" if shape.run.state == "too_large" else "closed" for shape in shapes]
        dues = [0] * len(shapes)
        arrivals, histories = outlines["arrived"].to_pylist(), outlines["history"].to_pylist()
        known: dict[tuple[_Shape, int], tuple[State, int]] = {}
        for position, shape in enumerate(shapes):
            progress = shape.progress
            if progress.ending is Ending.COUNTED or (histories[position] and not progress.pending):
                continue
            arrived = max(arrivals[position], since)
            # A repeated span changes nothing, and a straggler does not reopen a run that has ended.
            if (was := before.get(ids[position])) and was.state != "open":
                arrived = 0 if was.spans == shape.run.spans or progress.ending is Ending.ENDED else arrived
            timeout = shape.scorer.template.timeout if progress.pending and shape.scorer else None
            deadline = outlines["first_ns"][position].as_py() // 1000 + int(timeout * SECOND) if timeout else None
            if histories[position]:
                late = deadline is not None and outlines["last_ns"][position].as_py() // 1000 >= deadline
                states[position] = "closed" if late else "unfinished"
                continue
            if deadline or (answer := known.get((shape, arrived))) is None:
                answer = known[shape, arrived] = self._waits.state(
                    progress, arrived=arrived, deadline=deadline, now=now
                )
            states[position], dues[position] = answer
        return states, dues

    def _grades(
        self, outlines: pa.Table, ids: Sequence[str], shapes: Sequence[_Shape], states: Sequence[State]
    ) -> list[Grade | None]:
        fixed = {
            (shape, state): shape.grade(shape.run.id, state, [], [])
            for shape, state in set(zip(shapes, states, strict=True))
            if not shape.reads_content and not shape.detail
        }
        grades = list(map(fixed.get, zip(shapes, states, strict=True)))
        if any(shape.reads_content for shape in set(shapes)):
            texts = zip(_texts(outlines, "arguments_read"), _texts(outlines, "results_read"), strict=True)
            for position, (shape, (arguments, results)) in enumerate(zip(shapes, texts, strict=True)):
                if shape.reads_content and not shape.detail:
                    grades[position] = shape.grade(ids[position], states[position], arguments, results)
        return grades

    def _grade_in_full(
        self,
        extent: Extent,
        outlines: pa.Table,
        ids: Sequence[str],
        shapes: Sequence[_Shape],
        states: Sequence[State],
    ) -> Iterator[tuple[int, Grade]]:
        """Grades the runs whose shape is not enough, or that an evaluator model has rated."""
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
        detail = max(map(detail_for, scorers.values()))
        for run_id, spans in reading.spans_by_run(self._database, extent, sizes, detail):
            position = positions[run_id]
            try:
                shape, assembly = shapes[position], assemble(run_id, spans)
                run = in_state(assembly.run, assembly.progress, states[position])
                run.workflow = shape.run.workflow
                run.task_id, run.version = outlines["task"][position].as_py(), outlines["release"][position].as_py()
                yield position, scorers[shape].score(run, judgements.get(run_id)).grade
            except Exception:
                _give_up(run_id)


_FROM_OUTLINE = {
    "id": "id",
    "first_batch": "first_batch",
    "start_ns": "first_ns",
    "end_ns": "last_ns",
    "imported": "history",
    "task_id": "task",
    "version": "release",
    "input_hash": "input",
}


def detail_for(scorer: Scorer) -> Detail:
    """How much of a run must be read for this scorer to see all that it needs."""
    if scorer.needs_messages or scorer.judged:
        return Detail.MESSAGES
    return Detail.RUN if scorer.needs_run else Detail.FACTS


def _detail(scorer: Scorer, run: Run) -> Detail | None:
    kinds = {call.kind for call in run.calls}
    hidden_messages = scorer.needs_messages and Kind.MODEL in kinds and Kind.MESSAGE not in kinds
    return detail_for(scorer) if hidden_messages or scorer.needs_run else None


def _give_up(run_id: str) -> None:
    """A run that trips a fault of ours stays unscored. Trying it for ever would hold up every other."""
    log.exception("Run %r could not be scored. Please report this.", run_id)


def _texts(outlines: pa.Table, column: str) -> Iterator[list[str]]:
    for chunk in outlines[column].chunks:
        for start in range(0, len(chunk), 2000):
            yield from chunk.slice(start, 2000).to_pylist()
