"""The evaluator model's job, if one is configured, and its state."""

import os
from functools import partial

from fastapi import FastAPI

from truepath_analytics.judge.job import JudgeJob, status, stored_judgements
from truepath_analytics.judge.settings import JudgeSettings
from truepath_console.services import Services


def attach(app: FastAPI, services: Services) -> None:
    # Ratings already given stay part of their runs' scores, even once the evaluator is switched off.
    services.scoring.judgements = partial(stored_judgements, services.documents)
    if settings := JudgeSettings.from_environment(os.environ):
        job = JudgeJob(settings, services.database, services.library, services.changes, services.rescore)
        services.scheduler.every(0.25, "judge", job.run)

    @app.get("/api/judge", tags=["status"])
    def judge() -> dict[str, object]:
        """Whether an evaluator model is configured, how many runs wait for it, and what it has spent today."""
        return {"configured": settings is not None, **status(services.documents)}
