"""Stored runs as another template would score them. Nothing is written."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from truepath_analytics.fidelity import Score, Scorer, Template
from truepath_analytics.runs import columns
from truepath_analytics.runs.closing import Waits
from truepath_analytics.runs.grading import Before, Grading
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.locating import Extent
from truepath_analytics.runs.model import Run
from truepath_analytics.runs.reading import Detail, detail_for
from truepath_analytics.runs.rows import FIELDS, unpacked
from truepath_analytics.runs.sealing import sealed
from truepath_analytics.runs.summary import RunSummary, regraded
from truepath_analytics.runs.table import RunTable, in_chunks
from truepath_collector.store.sql import literal

_GRADE = FIELDS[FIELDS.index("template_version") :]
_without_grade = attrgetter(*FIELDS[: -len(_GRADE)])


def is_current(summary: RunSummary, scorer: Scorer) -> bool:
    """Whether the stored score is the one that this scorer gives with no evaluator model's help."""
    return summary.template_version == scorer.template.version and not scorer.judged


def scored_in_full(summary: RunSummary, run: Run | None, scorer: Scorer) -> tuple[RunSummary, Score | None]:
    """A run that cannot be read keeps its stored score only if this template gave it."""
    if run:
        score = scorer.score(run)
        return regraded(summary, score.grade, score.template_version), score
    same = summary.template_version == scorer.template.version
    return summary if same else RunSummary(*_without_grade(summary)), None


class Regrading:
    """It works as the scoring job does, once for each shape of run. Each run keeps its stored state."""

    def __init__(self, table: RunTable, template: Template) -> None:
        self._table, self._scorer = table, Scorer(template)
        self._gradings: dict[str, Grading] = {}

    def summaries(self, stored: Iterator[RunSummary]) -> Iterator[RunSummary]:
        for chunk in in_chunks(stored):
            stale = defaultdict(list)
            for summary in chunk:
                if not is_current(summary, self._scorer):
                    stale[summary.workflow].append(summary)
            located = (each for runs in stale.values() for each in self._table.located(runs, Detail.FACTS))
            fresh = {each.id: each for runs, extent in located for each in self._regrade(runs, extent)}
            yield from (fresh.get(summary.id, summary) for summary in chunk)

    def _regrade(self, summaries: Sequence[RunSummary], extent: Extent) -> Iterator[RunSummary]:
        database, workflow = self._table.database, summaries[0].workflow
        if workflow not in self._gradings:
            library = Library([replace(self._scorer.template, name=workflow)], claims_unnamed=True)
            self._gradings[workflow] = Grading(database, library, Waits(), lambda ids: {})
        grading, now = self._gradings[workflow], time.time_ns() // 1000
        before = {each.id: Before(each.state, each.spans, 0, 0) for each in summaries}
        outlines = grading.outline(extent, f"id IN {literal(list(before))}")
        rows = grading.rows(outlines, before, since=now, now=now)
        hashes = rows["score_hash"].to_pylist()
        samples = dict(zip(hashes, range(len(hashes)), strict=True))
        distinct = rows.select(["state", *_GRADE]).take(columns.numbers(samples.values())).to_pylist()
        grades = [(row["state"], unpacked(_GRADE, map(row.get, _GRADE))) for row in distinct]
        kinds = dict(zip(samples, grades, strict=True))
        found = dict(zip(rows["id"].to_pylist(), map(kinds.__getitem__, hashes), strict=True))
        partial, left = sealed(database, before.keys), []
        for summary in summaries:
            state, grade = found.get(summary.id, (None, [None]))
            # This template's timeout may differ from the one that closed the run.
            if state == summary.state and grade[0] and summary.id not in partial:
                yield RunSummary(*_without_grade(summary), *grade)
            else:
                left.append(summary)
        for summary, run in self._table.paired(left, detail_for(self._scorer)):
            yield scored_in_full(summary, run, self._scorer)[0]
