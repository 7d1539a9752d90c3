"""The first page: how each workflow is doing now."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request, Response

from truepath_analytics.alerts.records import IncidentBook
from truepath_analytics.runs import trends
from truepath_analytics.runs.listing import list_runs
from truepath_analytics.runs.table import Selection
from truepath_analytics.runs.totals import totals
from truepath_console.pages.drawing.charts import trend_chart
from truepath_console.pages.filters import time_text
from truepath_console.pages.ranking import ranking
from truepath_console.pages.rendering import render
from truepath_console.services import Services

MOST_WORKFLOWS = 30
MOST_INCIDENTS = 4
RUNS_LISTED = 6


def attach(router: APIRouter, services: Services) -> None:
    database, book = services.database, IncidentBook(services.documents)

    @router.get("/")
    def overview(request: Request, workflow: str = "", range: trends.Range | None = None) -> Response:
        present, incidents, templates = trends.presences(database), book.incidents(), services.library.templates
        # The workflow that was asked for, then those in trouble, then those with a template, then the busiest.
        troubled = [incident.workflow for incident in incidents if incident.state == "open"]
        names = [
            name
            for name in dict.fromkeys([workflow, *troubled, *sorted(present, key=lambda name: name not in templates)])
            if name in present
        ][:MOST_WORKFLOWS]
        found, kinds = trends.survey(database, trends.windows(database, {n: present[n] for n in names}, range))
        errors = list(services.library.errors.values())
        if not found:
            return render(request, "welcome.html", url=services.url, errors=errors)

        workflow = next(iter(found))
        trend, template = found[workflow], templates.get(workflow)
        window = trend.window
        recent = [
            each
            for each in incidents
            if each.resolved_at is None or (each.workflow == workflow and each.resolved_at * 1e9 >= window.since_ns)
        ]
        views = book.views(recent, time.time())
        weighted = trends.sampled(database, kinds[workflow])
        added_up = totals(weighted, template)
        failed = trend.overall.failed
        listed = Selection(workflow=workflow, verdict="fail" if failed else "", since_ns=window.since_ns)
        return render(
            request,
            "overview.html",
            workflow=workflow,
            template=template,
            errors=errors,
            ranges=trends.RANGES,
            asked_range=range,
            trend=trend,
            scope={"workflow": workflow, "since": time_text(window.since_ns) if window.range != "all" else ""},
            chart=trend_chart(trend, template.objective if template else None, stretches(views, workflow)),
            totals=added_up,
            ranking=ranking(weighted, added_up, template),
            incidents=views[:MOST_INCIDENTS],
            more_incidents=max(0, len(views) - MOST_INCIDENTS),
            workflows=[(name, found[name], trend_chart(found[name])) for name in present if name in found],
            more_workflows=max(0, len(present) - MOST_WORKFLOWS),
            troubled=troubled,
            runs=list_runs(database, listed.sql(), "worst" if failed else "newest", RUNS_LISTED),
        )


def stretches(incidents: Sequence[dict[str, Any]], workflow: str) -> Iterator[tuple[int, int]]:
    """From each incident's onset to its end, or to now, in nanoseconds."""
    for incident in incidents:
        if incident["workflow"] == workflow:
            onset, end = (
                int(datetime.fromisoformat(text).timestamp() * 1e9) if text else time.time_ns()
                for text in (incident["onset"], incident["resolved_at"])
            )
            yield onset, end
