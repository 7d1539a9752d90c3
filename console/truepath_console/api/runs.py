"""Runs: lists, single ones, totals and trends."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query
from fastapi.responses import StreamingResponse

from truepath_analytics.fidelity import DIMENSIONS
from truepath_analytics.runs import trends
from truepath_analytics.runs.listing import Order, list_runs
from truepath_analytics.runs.summary import RunSummary
from truepath_analytics.runs.totals import Totals, totals
from truepath_collector.store.database import Database
from truepath_console.explaining import explain
from truepath_console.pages.filters import Filtered
from truepath_console.reports.entries import moment, run_entry, score_entry
from truepath_console.services import Services

_CSV_COLUMNS = (
    *("id", "workflow", "task_id", "version", "model", "start", "seconds", "state", "outcome", "verdict", "fidelity"),
    *(f"{name}_score" for name in DIMENSIONS),
    *("template_version", "steps", "broken_rules", "agents_at_fault", "unknown_rules"),
)
_CSV_ROWS_AT_ONCE = 20_000
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


@dataclass(frozen=True)
class RunPage:
    runs: list[dict[str, Any]]
    next: str | None  # the `after` of the following page


def download(media_type: str) -> dict[str, Any]:
    return {"response_class": StreamingResponse, "responses": {200: {"content": {media_type: {}}}}}


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def attach(app: FastAPI, services: Services) -> None:
    database = services.database

    @app.get("/api/runs", tags=["runs"])
    def runs(
        filters: Filtered, order: Order = "newest", limit: Annotated[int, Query(ge=1, le=1000)] = 50, after: str = ""
    ) -> RunPage:
        """A page of runs with their stored scores. For the following page, pass `next` as `after`."""
        return page_of(list_runs(database, filters.selection().sql(), order, limit + 1, after), limit)

    @app.get("/api/runs.csv", tags=["runs"], **download("text/csv"))
    def runs_csv(filters: Filtered, order: Order = "newest") -> StreamingResponse:
        """Every matching run. Text that a spreadsheet would take for a formula gets an apostrophe in front."""
        rows = _csv(database, filters.selection().sql(), order)
        return StreamingResponse(rows, media_type="text/csv", headers=attachment("runs.csv"))

    @app.get("/api/runs/{run_id:path}", tags=["runs"], responses={404: {"description": "No such run"}})
    def run(run_id: str, id: str = "") -> dict[str, Any]:
        """The same as an entry of `truepath check --json`. For an id that no path can hold, use `/api/runs/?id=`."""
        if (found := explain(services, run_id or id)) is None:
            raise HTTPException(404, "No run has this id.")
        full = found.assembly.run if found.assembly else None
        return run_entry(found.summary, full) | score_entry(full, found.score)

    @app.get("/api/totals", tags=["runs"])
    def added_up(filters: Filtered) -> Totals:
        """Scores by rule, agent, step, release and model. Steps need a `workflow`."""
        return totals(services.runs.kinds(filters.selection()), services.library.templates.get(filters.workflow))

    @app.get("/api/trends", tags=["runs"])
    def over_time(workflow: str = "", range: trends.Range | None = None) -> dict[str, trends.Trend]:
        """Fidelity and success rate over time, by workflow. A range counts back from the workflow's newest run."""
        present = {name: each for name, each in trends.presences(database).items() if workflow in ("", name)}
        return trends.survey(database, trends.windows(database, present, range))[0]


def page_of(found: Sequence[RunSummary], limit: int) -> RunPage:
    """`found` holds one run more than `limit` if there is another page."""
    return RunPage([list_entry(run) for run in found[:limit]], found[limit - 1].id if len(found) > limit else None)


def list_entry(run: RunSummary) -> dict[str, Any]:
    """What is known of a run without reading its spans."""
    return {name: value for name, value in run_entry(run, None).items() if name not in ("handoffs", "tokens")} | {
        "verdict": run.verdict or None,
        "fidelity": run.fidelity,
        "template_version": run.template_version or None,
        "dimensions": run.dimensions,
        "violations": [{"rule": rule, "agent": agent or None, "loss": loss} for rule, agent, loss in run.broken],
        "unknown": [{"rule": rule} for rule in run.unknown],
    }


def _csv(database: Database, where: str, order: Order) -> Iterator[bytes]:
    # Without the mark, Excel reads UTF-8 in the local code page.
    yield ("\ufeff" + ",".join(_CSV_COLUMNS) + "\r\n").encode()
    after = ""
    while found := list_runs(database, where, order, _CSV_ROWS_AT_ONCE, after):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_csv_row, found))
        yield text.getvalue().encode()
        after = found[-1].id


def _csv_row(run: RunSummary) -> list[object]:
    lists = (run.broken_rules, run.broken_agents, run.unknown)
    cells = (
        *(run.id, run.workflow, run.task_id, run.version, run.model, moment(run.start_ns).isoformat()),
        *((run.end_ns - run.start_ns) / 1e9, run.state, run.outcome, run.verdict, run.fidelity),
        *(*run.dimensions.values(), run.template_version, " > ".join(run.steps)),
        *(" | ".join(filter(None, dict.fromkeys(names))) for names in lists),
    )
    return [f"'{cell}" if isinstance(cell, str) and _reads_as_formula(cell) else cell for cell in cells]


def _reads_as_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n", "\0"))
