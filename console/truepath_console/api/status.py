"""Health and totals."""

import time
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Response

from truepath_analytics.alerts.records import NOTICE
from truepath_analytics.jobs.crew import positions
from truepath_analytics.jobs.leases import LEASE
from truepath_analytics.runs.backlog import Backlog
from truepath_collector.errors import StoreUnavailable
from truepath_console.services import Services


@dataclass(frozen=True)
class Health:
    healthy: bool
    failing: list[str]


@dataclass(frozen=True)
class Status:
    spans: int
    spans_waiting: int
    runs_scored: int
    runs_open: int
    lag_seconds: float
    templates: dict[str, str]
    template_errors: list[str]
    failing_jobs: list[str]
    workers: list[str | None]
    destinations: int
    notices_waiting: int


def attach(app: FastAPI, services: Services) -> None:
    backlog = Backlog(services.database)

    @app.get("/healthz", tags=["status"], responses={503: {"model": Health}})
    def health(response: Response) -> Health:
        """503 while spans cannot be stored or scored."""
        failing = [] if _can_store(services) else ["store"]
        failing += {"scoring"} & services.scheduler.failures.keys()
        failing += ["workers"] if services.on_duty.crew and services.on_duty.crew.obstacle else []
        response.status_code = 503 if failing else 200
        return Health(not failing, failing)

    @app.get("/api/status", tags=["status"])
    def status() -> Status:
        """`spans` counts distinct stored spans, and `runs_scored` the runs that are no longer open.

        With a ClickHouse server, `workers` has the process behind each number, or null where none is at work.
        """
        services.collector.writer.flush()
        spans, waiting = backlog.count_spans()
        lag, workers = services.scoring.lag_seconds, []
        if not services.database.embedded:
            behind = [backlog.waiting(position) for position in positions(services.database)]
            waiting = max(sum(batch.spans for batch in each) for each in behind)
            lag = max((time.time() - each[0].batch / 1e6 for each in behind if each), default=0)
            leases = services.documents.all(LEASE)
            workers = [_holder(leases.get(str(number))) for number in range(len(behind))]
        counts = "SELECT countIf(state != 'open'), countIf(state = 'open') FROM runs FINAL WHERE workflow != ''"
        scored, still_open = services.database.rows(counts)[0]
        return Status(
            spans=spans,
            spans_waiting=waiting,
            runs_scored=scored,
            runs_open=still_open,
            lag_seconds=max(lag, 0),
            templates={name: template.version for name, template in services.library.templates.items()},
            template_errors=list(services.library.errors.values()),
            failing_jobs=sorted(services.scheduler.failures),
            workers=workers,
            destinations=len(services.settings.notify),
            notices_waiting=len(services.documents.all(NOTICE)) if services.settings.notify else 0,
        )


def _holder(lease: dict[str, Any] | None) -> str | None:
    return lease["owner"] if lease and time.time() - lease["beat"] / 1e6 < lease["seconds"] else None


def _can_store(services: Services) -> bool:
    writer = services.collector.writer
    try:
        # A load balancer sends an unhealthy collector no spans, so only a write of our own can show that it recovered.
        if writer.failure:
            services.documents.put({("probe", ""): True})
            writer.failure = None
        else:
            services.database.value("SELECT 1")
    except StoreUnavailable:
        return False
    return True
