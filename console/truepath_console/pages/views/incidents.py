"""Incidents, and one incident with the runs behind it."""

import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from truepath_analytics.alerts.incidents import Incident
from truepath_analytics.alerts.records import IncidentBook
from truepath_analytics.runs import trends
from truepath_analytics.runs.listing import list_runs
from truepath_analytics.runs.table import Selection
from truepath_collector.errors import UserError
from truepath_collector.store.sql import literal
from truepath_console.pages.drawing.charts import trend_chart
from truepath_console.pages.forms import Form
from truepath_console.pages.links import Links
from truepath_console.pages.rendering import render
from truepath_console.pages.views.overview import stretches
from truepath_console.services import Services

INCIDENTS_A_PAGE = 50
EXAMPLES = 8
MUTES = {"hour": 3600, "day": 86_400, "unmute": 0}
LEAST_CONTEXT_NS = 120 * trends.SECOND


def attach(router: APIRouter, services: Services) -> None:
    database, book = services.database, IncidentBook(services.documents)

    def find(incident_id: str) -> Incident:
        if found := book.incidents(ids=[incident_id]):
            return found[0]
        raise HTTPException(404, "There is no incident with this id.")

    @router.get("/incidents")
    def incidents(request: Request, workflow: str = "", skip: Annotated[int, Query(ge=0)] = 0) -> Response:
        every = book.incidents()
        found = [each for each in every if workflow in ("", each.workflow)]
        return render(
            request,
            "incidents.html",
            workflow=workflow,
            workflows=sorted({each.workflow for each in every}),
            incidents=book.views(found[skip : skip + INCIDENTS_A_PAGE], time.time()),
            skip=skip,
            older=skip + INCIDENTS_A_PAGE if len(found) > skip + INCIDENTS_A_PAGE else 0,
            notifies=bool(services.settings.notify),
        )

    @router.get("/incidents/{incident_id}")
    def incident(request: Request, incident_id: str) -> Response:
        found = find(incident_id)
        (view,), workflow, cause = book.views([found], time.time()), found.workflow, found.cause
        ((onset, end),) = stretches([view], workflow)
        context = max(end - onset, LEAST_CONTEXT_NS)
        around = Selection(workflow=workflow, since_ns=max(1, onset - context), until_ns=end + context)
        runs, first, last = database.rows(f"SELECT count(), min(end_ns), max(end_ns) FROM runs WHERE {around.sql()}")[0]
        trend = trends.survey(database, {workflow: trends.Window.over(first, last, runs)} if runs else {})[0]
        template = services.library.templates.get(workflow)

        unknown = view["measure"] == "unknown"
        scope = {"verdict": "unknown"} if unknown else {"rule": cause.rule or "", "agent": cause.agent or ""}
        if not unknown and not cause.rule:
            scope = {"outcome": "failure"} if view["measure"] == "reliability" else {"verdict": "fail"}
        # A sender's clock may disagree with ours about when the incident was, so its own examples always count.
        during = f"{Selection(since_ns=onset, until_ns=end + 1).sql()} OR id IN {literal(list(cause.examples))}"
        behind = f"{Selection(workflow=workflow, **scope).sql()} AND ({during})"  # type: ignore[arg-type]
        return render(
            request,
            "incident.html",
            workflow=workflow,
            incident=view,
            chart=trend_chart(trend[workflow], template.objective if template else None, [(onset, end)])
            if trend
            else None,
            runs=[] if view["kind"] == "no_data" else list_runs(database, behind, "newest", EXAMPLES),
            scope={"workflow": workflow} | scope,
        )

    @router.post("/incidents/{incident_id}")
    def act(request: Request, incident_id: str, form: Form) -> Response:
        found, action, now = find(incident_id), form.get("action"), time.time()
        if action in MUTES:
            book.mute_incident(found.id, now + MUTES[action] if MUTES[action] else None)
        elif action != "acknowledge":
            raise UserError(f"The action must be acknowledge or one of {', '.join(MUTES)}.")
        elif book.actions().acknowledged_at(found) is None:
            book.acknowledge(found.id, now)
        return RedirectResponse(Links.of(request).page(f"incidents/{found.id}"), 303)
