"""Disk use, erasure and backups."""

from dataclasses import dataclass

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from truepath_analytics.jobs.removal import pending_erasures, request_erasure
from truepath_collector.store import backup
from truepath_collector.store.usage import Usage, usage
from truepath_console.services import Services

ZIP = "application/zip"


@dataclass(frozen=True, slots=True)
class Storage(Usage):
    keep_spans: int | None  # in days, as this process was told; null is for ever
    keep_scores: int | None


class Erasure(BaseModel):
    ids: list[str] = Field(min_length=1, max_length=10_000)


def attach(app: FastAPI, services: Services) -> None:
    database, settings = services.database, services.settings

    @app.get("/api/storage", tags=["storage"])
    def storage() -> Storage:
        used = usage(database)
        return Storage(used.tables, used.free_bytes, used.oldest_span, settings.keep_spans, settings.keep_scores)

    @app.post("/api/erasures", tags=["storage"], status_code=202)
    def erase(erasure: Erasure) -> list[str]:
        """Deletes these runs for good, in the background. Answers with the ids that are yet to be erased."""
        if unknown := request_erasure(database, erasure.ids):
            raise HTTPException(404, f"No run has the id {unknown[0]!r}, so nothing was erased.")
        services.removal.wake()
        return pending_erasures(database)

    @app.get("/api/erasures", tags=["storage"])
    def erasures() -> list[str]:
        """The ids that are yet to be erased."""
        return pending_erasures(database)

    @app.get("/api/backup", tags=["storage"], response_class=StreamingResponse, responses={200: {"content": {ZIP: {}}}})
    def whole_store() -> StreamingResponse:
        """For `truepath restore`. It needs an admin token."""
        services.collector.writer.flush()
        return StreamingResponse(backup.dump(database), media_type=ZIP)
