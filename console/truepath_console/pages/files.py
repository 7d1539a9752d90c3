"""Reports as single files, made of the pages' own parts: `--html` on `check` and `reliability`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from truepath_analytics.fidelity import Scorer
from truepath_analytics.runs.summary import RunSummary
from truepath_collector.errors import InputError
from truepath_console.pages.chain import drawings
from truepath_console.pages.drawing.timeline import timeline
from truepath_console.pages.links import FileLinks
from truepath_console.pages.process_map import process_map
from truepath_console.pages.ranking import ranking
from truepath_console.pages.rendering import render_file
from truepath_console.pages.story import Row, Story, tell
from truepath_console.reports.fidelity import FidelityReport

if TYPE_CHECKING:
    from truepath_analytics.observations import Success
    from truepath_analytics.reliability import Reliability

_WHOLE_UP_TO = 200  # rows; of a longer run, only those around its violations
_AROUND = 5


def write_check(path: Path, report: FidelityReport) -> None:
    scorer = Scorer(report.template)
    stories = [(each.summary, tell(each.run, scorer, each.score)) for each in report.shown]
    page = render_file(
        "check_file.html",
        FileLinks({summary.id: f"run-{n}" for n, (summary, _) in enumerate(stories, 1)}),
        made=time.time_ns(),
        template=report.template,
        warnings=report.warnings,
        totals=report.totals,
        ranking=ranking(report.kinds, report.totals, report.template),
        map=process_map(report.kinds, report.template),
        listed=report.listed,
        notable=report.notable,
        stories=[(summary, story, timeline(story), _rows(story)) for summary, story in stories],
    )
    _write(path, page)


def write_reliability(path: Path, result: "Reliability", runs: Sequence[RunSummary], success: "Success") -> None:
    from truepath_analytics.observations import as_json

    report = as_json(result)
    about = {name: sorted({getattr(run, name) for run in runs} - {""}) for name in ("workflow", "version", "model")}
    values = {
        "made": time.time_ns(),
        "about": about,
        "success": success,
        "report": report,
        "what_if": report["what_if"],
    }
    _write(path, render_file("reliability_file.html", FileLinks({}), **values, **drawings(report, report["what_if"])))


def _rows(story: Story) -> list[Row]:
    if len(story.rows) <= _WHOLE_UP_TO:
        return list(story.rows)
    near = {row.place + offset for _, row in story.findings for offset in range(-_AROUND, _AROUND + 1)}
    return [row for row in story.rows if row.place in near]


def _write(path: Path, page: bytes) -> None:
    try:
        path.write_bytes(page)
    except OSError as error:
        raise InputError(path, None, error.strerror or str(error)) from None
