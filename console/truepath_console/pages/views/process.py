"""The process map, and a draft template for a workflow that has none."""

from dataclasses import replace
from itertools import accumulate

from fastapi import APIRouter, BackgroundTasks, Request, Response

from truepath_analytics import fidelity
from truepath_analytics.runs.listing import list_runs
from truepath_analytics.runs.table import Selection
from truepath_collector.errors import StoreUnavailable, UserError
from truepath_console.api.runs import attachment
from truepath_console.pages.process_map import process_map
from truepath_console.pages.rendering import render
from truepath_console.pages.subject import subject
from truepath_console.recent import Recent
from truepath_console.services import Services

RUNS_MAPPED = 2000
RUNS_DRAFTED = 500
SPANS_DRAFTED = 50_000


def attach(router: APIRouter, services: Services) -> None:
    database, drafts = services.database, Recent[str](services.changes)

    @router.get("/process")
    def process(request: Request, workflow: str = "", version: str = "") -> Response:
        about = subject(database, workflow, version)
        selection = Selection(workflow=about["workflow"], version=about["version"])
        runs = list_runs(database, f"{selection.sql()} AND state IN ('closed', 'unfinished')", limit=RUNS_MAPPED)
        template = services.library.templates.get(about["workflow"])
        drawn = process_map([(run, 1) for run in runs], template) if runs else None
        return render(request, "process.html", **about, template=template, map=drawn, latest=len(runs) == RUNS_MAPPED)

    def discover(workflow: str) -> str:
        closed = Selection(workflow=workflow, state="closed")
        runs = list_runs(database, replace(closed, outcome="success").sql(), limit=RUNS_DRAFTED)
        runs = runs or list_runs(database, closed.sql(), limit=RUNS_DRAFTED)
        affordable = sum(spans <= SPANS_DRAFTED for spans in accumulate(run.spans for run in runs))
        return fidelity.discover(services.runs.runs(runs[: max(1, affordable)]), workflow)

    @router.get("/draft")
    def draft(request: Request, afterwards: BackgroundTasks, workflow: str, download: bool = False) -> Response:
        try:
            text, reason = drafts.get(workflow, lambda: discover(workflow), afterwards).value, ""
        except StoreUnavailable:
            raise
        except UserError as error:
            text, reason = "", str(error)
        if download and text:
            return Response(text, media_type="application/yaml", headers=attachment("template.yaml"))
        return render(request, "draft.html", workflow=workflow, text=text, reason=reason, most=RUNS_DRAFTED)
