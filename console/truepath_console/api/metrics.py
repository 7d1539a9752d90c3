"""/metrics, and the jobs that push the same metrics."""

import os
import time
from contextlib import suppress

from fastapi import FastAPI, Response

from truepath_analytics.metrics.catalogue import Sample
from truepath_analytics.metrics.collection import Pipeline, pipeline_samples, stored_samples
from truepath_collector.errors import StoreUnavailable
from truepath_console.services import Services

SHORTEST_INTERVAL = 0.1


def attach(app: FastAPI, services: Services) -> None:
    settings = services.settings

    def collect() -> list[Sample]:
        pipeline = Pipeline(
            counts=services.collector.counts,
            lag_seconds=services.scoring.lag_seconds,
            failing_jobs=len(services.scheduler.failures),
            template_errors=len(services.library.errors),
        )
        samples = pipeline_samples(pipeline)
        # The pipeline's own metrics matter most when the store is down.
        with suppress(StoreUnavailable):
            samples += stored_samples(services.documents, services.library.templates, time.time())
        return samples

    @app.get("/metrics", tags=["status"], response_class=Response)
    def metrics() -> Response:
        """In Prometheus's text format."""
        from truepath_analytics.metrics.formats import TEXT_TYPE, as_text  # kept out of the server's start-up

        return Response(as_text(collect()), media_type=TEXT_TYPE)

    if settings.remote_write or settings.otlp_metrics:
        from truepath_analytics.jobs.metrics import MetricsPushJob, Option

        endpoints: dict[Option, str | None] = {
            "--remote-write": settings.remote_write,
            "--otlp-metrics": settings.otlp_metrics,
        }
        for option, url in endpoints.items():
            if url:
                job = MetricsPushJob(option, url, settings.metrics_headers, collect, settings.port or os.getpid())
                interval = max(settings.metrics_interval, SHORTEST_INTERVAL)
                # Every process pushes, as each has pipeline counters of its own.
                services.scheduler.every(interval, option.lstrip("-"), job, when=lambda: True)
