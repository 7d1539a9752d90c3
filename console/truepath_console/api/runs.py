"""Single runs, and totals."""

from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException

from truepath_analytics.runs.table import Selection
from truepath_analytics.runs.totals import Totals, totals
from truepath_console.explaining import explain
from truepath_console.reports.entries import run_entry, score_entry
from truepath_console.services import Services


def attach(app: FastAPI, services: Services) -> None:
    @app.get("/api/runs/{run_id:path}", tags=["runs"], responses={404: {"description": "No such run"}})
    def run(run_id: str) -> dict[str, Any]:
        """The same as an entry of `truepath check --json`."""
        if (found := explain(services, run_id)) is None:
            raise HTTPException(404, "No run has this id.")
        full = found.assembly.run if found.assembly else None
        return run_entry(found.summary, full) | score_entry(full, found.score)

    @app.get("/api/totals", tags=["runs"])
    def added_up(selection: Annotated[Selection, Depends()]) -> Totals:
        """Scores by rule, agent, step, release and model. Steps need a `workflow`."""
        return totals(services.runs.kinds(selection), services.library.templates.get(selection.workflow))
