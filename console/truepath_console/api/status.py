"""Health and totals."""

from dataclasses import dataclass

from fastapi import FastAPI, Response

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


def attach(app: FastAPI, services: Services) -> None:
    backlog = Backlog(services.database)

    @app.get("/healthz", tags=["status"], responses={503: {"model": Health}})
    def health(response: Response) -> Health:
        """503 while spans cannot be stored or scored."""
        failing = [] if _can_store(services) else ["store"]
        failing += {"scoring"} & services.scheduler.failures.keys()
        response.status_code = 503 if failing else 200
        return Health(not failing, failing)

    @app.get("/api/status", tags=["status"])
    def status() -> Status:
        """`spans` counts distinct stored spans, and `runs_scored` the runs that are no longer open."""
        spans, waiting = backlog.count_spans()
        counts = "SELECT countIf(state != 'open'), countIf(state = 'open') FROM runs FINAL WHERE workflow != ''"
        scored, still_open = services.database.rows(counts)[0]
        return Status(
            spans=spans,
            spans_waiting=waiting,
            runs_scored=scored,
            runs_open=still_open,
            lag_seconds=services.scoring.lag_seconds,
            templates={name: template.version for name, template in services.library.templates.items()},
            template_errors=list(services.library.errors.values()),
        )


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
