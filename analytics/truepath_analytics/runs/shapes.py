"""What is known of each shape of run, learnt by putting one such run together."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from truepath_analytics.fidelity import Grade, Scorer
from truepath_analytics.runs import columns, dialects, reading
from truepath_analytics.runs.assembly import Assembly, assemble
from truepath_analytics.runs.closing import Ending, Progress, in_state
from truepath_analytics.runs.forms import Forms, Sample
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.locating import Extent
from truepath_analytics.runs.model import Kind, Run, State
from truepath_analytics.runs.outlines import SPAN_ARRAYS, Outlines, Wanted
from truepath_analytics.runs.reading import Detail, detail_for
from truepath_analytics.runs.span import Span
from truepath_analytics.runs.summary import result_columns
from truepath_collector.store.database import Database

_MAX_CACHED_BYTES = 64 << 20
_BYTES_A_CALL, _BYTES_A_SHAPE = 1000, 3000
_SAMPLES_AT_ONCE = 2000

log = logging.getLogger("truepath")

Texts = Sequence[str]


@dataclass(eq=False, slots=True)
class Shape:
    run: Run  # one run of this shape
    progress: Progress
    scorer: Scorer | None = None
    labels: Sequence[str] = ()  # of its stored spans
    reads_content: bool = False
    detail: Detail | None = None  # set when the shape is not enough, and each run must be read in full
    wrapped: list[tuple[int, Callable[[str, str], tuple[str, str]]]] = field(default_factory=list)
    graders: dict[State, Callable[[Texts, Texts], Grade]] = field(default_factory=dict)
    last_columns: tuple[State, Grade | None, dict[str, Any]] | None = None

    @property
    def timeout(self) -> float | None:
        """How long such a run may wait, if it is waiting and its template sets a limit."""
        return self.scorer.template.timeout if self.progress.pending and self.scorer else None

    @property
    def is_enough(self) -> bool:
        """Whether the shape and the time of arrival settle a new run's state and grade."""
        return not (self.reads_content or self.detail or self.timeout or (self.scorer and self.scorer.judged))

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
            give_up(run_id)
            return None

    def columns(self, state: State, grade: Grade | None) -> dict[str, Any]:
        if not self.last_columns or self.last_columns[:2] != (state, grade):
            version = self.scorer.template.version if self.scorer else ""
            self.last_columns = state, grade, result_columns(in_state(self.run, self.progress, state), grade, version)
        return self.last_columns[2]


class Shapes:
    def __init__(self, database: Database, library: Library) -> None:
        self.wanted = Wanted()  # by all the shapes seen so far
        self._database, self._library = database, library
        self._forget()

    def of(self, outlined: Outlines) -> list[Shape]:
        """Each cohort's."""
        if self._scorers is not self._library.scorers or self._bytes + self._forms.bytes > _MAX_CACHED_BYTES:
            self._forget()
        keys = outlined.cohorts["shape"].to_pylist()
        unseen = list({key: position for position, key in enumerate(keys) if key not in self._known}.values())
        samples = outlined.cohorts.select(["shape", "sample", "spans", *SPAN_ARRAYS])
        for start in range(0, len(unseen), _SAMPLES_AT_ONCE):
            picked = samples.take(columns.numbers(unseen[start : start + _SAMPLES_AT_ONCE]))
            self._learn(outlined.extent, picked.to_pylist())
        return [self._known[key] for key in keys]

    def _forget(self) -> None:
        self._scorers, self._forms, self._bytes = self._library.scorers, Forms(self._database), 0
        self._known: dict[int, Shape] = {}

    def _learn(self, extent: Extent, samples: Sequence[Sample]) -> None:
        self._forms.learn(extent, [sample for sample in samples if sample["spans"] <= reading.MAX_SPANS])
        for sample in samples:
            run_id, spans = sample["sample"], sample["spans"]
            if spans > reading.MAX_SPANS:
                self._known[sample["shape"]] = self._unscored(extent, run_id, "too_large", spans)
                continue
            try:
                rows = list(self._forms.spans(sample))
                shape = self._shape(assemble(run_id, rows), rows)
            except Exception:
                give_up(run_id)
                shape = self._unscored(extent, run_id, "closed", spans)
            self._known[sample["shape"]] = shape

    def _unscored(self, extent: Extent, run_id: str, state: State, spans: int) -> Shape:
        run = Run(run_id, reading.workflow_name(self._database, extent, run_id), state=state, spans=spans)
        return Shape(run, Progress(Ending.COUNTED, pending=False))

    def _shape(self, assembly: Assembly, spans: Sequence[Span]) -> Shape:
        run = assembly.run
        run.workflow = self._library.workflow_of(assembly)
        self._bytes += _BYTES_A_SHAPE + _BYTES_A_CALL * len(run.calls)
        scorer = self._scorers.get(run.workflow)
        shape = Shape(run, assembly.progress, scorer, [span.label for span in spans])
        if scorer:
            shape.detail = _detail(scorer, run)
        if scorer and not shape.detail:
            for call in run.calls:
                span, (arguments, result) = spans[call.row], scorer.reads(call.kind, call.name)
                if span.kind == "transfer" and (arguments or result):
                    shape.detail = Detail.FACTS
                elif arguments or result:
                    shape.reads_content = True
                    self.wanted = self.wanted.with_label(span.label, arguments=arguments, result=result)
                    if span.kind == "step" and (unwrap := dialects.UNWRAP.get(span.convention)):
                        shape.wrapped.append((span.row, unwrap))
        return shape


def _detail(scorer: Scorer, run: Run) -> Detail | None:
    kinds = {call.kind for call in run.calls} if scorer.needs_messages else ()
    hidden_messages = Kind.MODEL in kinds and Kind.MESSAGE not in kinds
    return detail_for(scorer) if hidden_messages or scorer.needs_run else None


def give_up(run_id: str) -> None:
    """A run that trips a fault of ours stays unscored. Trying it for ever would hold up every other."""
    log.exception("Run %r could not be scored. Please report this.", run_id)
