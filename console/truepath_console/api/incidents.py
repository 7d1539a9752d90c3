"""Incidents, what people do about them, and the jobs that find and announce them."""

import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel, Field

from truepath_analytics.alerts.destinations import destinations, send_test
from truepath_analytics.alerts.incidents import Incident, Kind
from truepath_analytics.alerts.messages import timestamp
from truepath_analytics.alerts.records import IncidentBook
from truepath_analytics.jobs.alerting import AlertJob
from truepath_analytics.jobs.crew import InStep
from truepath_analytics.jobs.notifying import NotifyJob
from truepath_analytics.metrics.tally import TALLIES, TALLY
from truepath_console.gate import FALLBACK
from truepath_console.services import Services

INTERVAL = 0.5
YEAR = 365 * 86_400
SIMULATED = "These agents are simulated: this comes from `truepath demo`."

Json = dict[str, Any]


class Mute(BaseModel):
    seconds: float = Field(ge=0, le=YEAR, description="From now. 0 lifts the mute.")

    @property
    def until(self) -> float | None:
        return time.time() + self.seconds if self.seconds else None


class Workflow(BaseModel):
    workflow: str


class WorkflowMute(Workflow, Mute):
    pass


@dataclass(frozen=True)
class Watched:
    workflow: str
    status: str | None  # the drop detector's; None without a template
    baseline: float | None
    baseline_runs: int
    muted_until: str | None


@dataclass(frozen=True)
class Trouble:
    workflow: str
    agent: str | None
    kind: Kind


def attach(app: FastAPI, services: Services) -> None:
    _schedule(services)
    book = IncidentBook(services.documents)

    def view(incident: Incident) -> Json:
        return book.views([incident], time.time(), services.url)[0]

    def find(incident_id: str) -> Incident:
        if found := book.incidents(ids=[incident_id]):
            return found[0]
        raise HTTPException(404, "There is no incident with that id.")

    @app.get("/api/incidents", tags=["alerts"])
    def incidents(
        state: Literal["open", "resolved", ""] = "",
        workflow: str = "",
        agent: str = "",
        limit: Annotated[int, Query(ge=1, le=10_000)] = 500,
    ) -> list[Json]:
        """Open ones first, then the newest first."""
        found = [each for each in book.incidents(state) if workflow in ("", each.workflow)]
        return book.views(
            [each for each in found if agent in ("", each.cause.agent)][:limit], time.time(), services.url
        )

    # A post, like spans, so that a sender may know the server by any name here too.
    @app.post(FALLBACK, tags=["alerts"])
    def fallback() -> list[Trouble]:
        """Where incidents are open, and nothing more of them. Any token may ask, even one that may only send."""
        return list(
            dict.fromkeys(
                Trouble(each.workflow, each.cause.agent or None, each.kind) for each in book.incidents("open")
            )
        )

    @app.get("/api/incidents/{incident_id}", tags=["alerts"])
    def incident(incident_id: str) -> Json:
        return view(find(incident_id))

    @app.post("/api/incidents/{incident_id}/acknowledge", tags=["alerts"])
    def acknowledge(incident_id: str) -> Json:
        """Stops reminders. The resolution is still announced."""
        found = find(incident_id)
        if book.actions().acknowledged_at(found) is None:
            book.acknowledge(found.id, time.time())
        return view(found)

    @app.post("/api/incidents/{incident_id}/mute", tags=["alerts"])
    def mute_incident(incident_id: str, mute: Mute) -> Json:
        found = find(incident_id)
        book.mute_incident(found.id, mute.until)
        return view(found)

    @app.get("/api/alerts/workflows", tags=["alerts"])
    def watched() -> list[Watched]:
        """What the drop detector has learnt of each workflow."""
        actions, now = book.actions(), time.time()
        tallies = {name: TALLIES.validate_python(body) for name, body in services.documents.all(TALLY).items()}
        return [
            Watched(
                name, each.status or None, each.baseline, each.baseline_runs, timestamp(actions.muted_until(name, now))
            )
            for name, each in sorted(tallies.items())
        ]

    def check_known(workflow: str) -> None:
        if workflow not in services.library.scorers and not book.is_watched(workflow):
            raise HTTPException(404, "There is no workflow with that name.")

    @app.post("/api/alerts/mute", tags=["alerts"])
    def mute_workflow(mute: WorkflowMute) -> Json:
        """Its incidents still open and resolve. One that outlasts the mute is announced then."""
        check_known(mute.workflow)
        book.mute_workflow(mute.workflow, until := mute.until)
        return {"workflow": mute.workflow, "muted_until": timestamp(until)}

    @app.post("/api/alerts/baseline", tags=["alerts"])
    def accept_baseline(chosen: Workflow) -> Json:
        """Resolves its drops, and learns what is normal from its next runs."""
        check_known(chosen.workflow)
        book.accept_baseline(chosen.workflow, now := time.time())
        return {"workflow": chosen.workflow, "accepted_at": timestamp(now)}

    @app.post("/api/alerts/test", tags=["alerts"])
    def test() -> list[Json]:
        """Sends a test message to each of the server's --notify destinations."""
        return send_test(services.settings.notify)


def _schedule(services: Services) -> None:
    wake = None
    if targets := destinations(services.settings.notify):
        notify = NotifyJob(services.documents, targets, services.url, SIMULATED if services.settings.simulated else "")
        services.scheduler.every(INTERVAL, "notifying", notify)
        wake = notify.wake
    job = AlertJob(services.database, services.library, services.url, wake, services.changes)
    services.scheduler.every(
        INTERVAL, "alerting", job if services.database.embedded else InStep(services.database, job)
    )
