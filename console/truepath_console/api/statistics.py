"""Reliability, reproducibility and comparisons of versions, and the job that keeps the first two fresh."""

from typing import Annotated, Any

from fastapi import BackgroundTasks, FastAPI, HTTPException, Query

from truepath_analytics.jobs.statistics import CONSISTENCY, HEADLINES, INTERVAL, RELIABILITY, StatisticsJob, key_of
from truepath_collector.errors import UserError
from truepath_console.comparing import Comparisons
from truepath_console.services import Services

Names = Annotated[list[str] | None, Query(max_length=20)]
Name = Annotated[str, Query(min_length=1)]

_DOCUMENTED: dict[str, Any] = {"tags": ["statistics"], "responses": {404: {"description": "Nothing of that name yet"}}}


def attach(app: FastAPI, services: Services) -> None:
    job = StatisticsJob(services.runs, services.documents, services.changes)
    services.scheduler.every(INTERVAL, "statistics", job.run)
    comparisons = Comparisons(services)

    def stored(kind: str, workflow: str, version: str) -> dict[str, Any]:
        if (document := services.documents.get(kind, key_of(workflow, version))) is None:
            raise HTTPException(404, "There is no report on this workflow and version yet.")
        return dict(document)

    @app.get("/api/statistics", tags=["statistics"])
    def headlines() -> list[dict[str, Any]]:
        """The main figures of each workflow (an empty version) and of each of its versions."""
        return [document for _, document in sorted(services.documents.all(HEADLINES).items())]

    @app.get("/api/reliability", **_DOCUMENTED)
    def reliability(workflow: str, version: str = "") -> dict[str, Any]:
        """`report` is `truepath reliability --json` on the latest runs, or null beside a `reason`."""
        return stored(RELIABILITY, workflow, version)

    @app.get("/api/reliability/what-if", **_DOCUMENTED)
    def try_edits(
        workflow: str,
        version: str = "",
        transition: Names = None,
        avoid: Names = None,
        retry: Names = None,
        fallback: Names = None,
    ) -> dict[str, Any]:
        """Solves the stored chain with edits, written as for `truepath reliability`."""
        from truepath_analytics.observations import as_json  # kept out of the server's start-up
        from truepath_analytics.reliability import Graph, what_if
        from truepath_console.edits import parse_edits

        document = stored(RELIABILITY, workflow, version)
        if (report := document["report"]) is None:
            raise UserError(document["reason"])
        if not (edits := parse_edits(transition, avoid, retry, fallback)):
            raise UserError("Give a change to try: transition, avoid, retry or fallback.")
        return as_json(what_if(Graph.from_json(report["graph"]).chain(), *edits, steps=len(report["curve"])))

    @app.get("/api/consistency", **_DOCUMENTED)
    def consistency(workflow: str, version: str = "") -> dict[str, Any]:
        """`report` is `truepath consistency --json` on the latest repeats, or null beside a `reason`."""
        return stored(CONSISTENCY, workflow, version)

    @app.get("/api/consistency/divergence", **_DOCUMENTED)
    def divergence(first: str, second: str) -> dict[str, Any]:
        """Where two runs, by id, first part."""
        from truepath_console.reports.consistency import divergence_of

        summaries = filter(None, map(services.runs.summary, dict.fromkeys((first, second))))
        runs = {run.id: run for run in services.runs.runs(list(summaries))}
        if first not in runs or second not in runs:
            raise HTTPException(404, "No run has this id.")
        return divergence_of(runs[first], runs[second])

    @app.get("/api/compare", **_DOCUMENTED)
    def compare(
        workflow: Name, baseline: Name, candidate: Name, afterwards: BackgroundTasks, tolerance: float = 0.02
    ) -> dict[str, Any]:
        """`truepath compare --json` on the latest 5,000 runs of two versions, as of `updated`."""
        from truepath_analytics.observations import as_json

        answer = comparisons.get(workflow, baseline, candidate, afterwards, tolerance)
        if answer.value is None:
            raise HTTPException(404, "This workflow has no run of that version.")
        return as_json(answer.value) | {"updated": answer.at}
