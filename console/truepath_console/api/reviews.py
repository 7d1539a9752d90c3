"""People's decisions about violations."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

import orjson
from fastapi import FastAPI, HTTPException, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from truepath_analytics.reviews import Decision, Review, ReviewBook, RuleReviews
from truepath_analytics.runs.listing import list_runs
from truepath_collector.store.sql import literal
from truepath_console.api.runs import RunPage, attachment, download, list_entry, page_of
from truepath_console.api.transfer import JSON_LINES
from truepath_console.explaining import explain
from truepath_console.pages.filters import Filtered
from truepath_console.reviewing import LONGEST_NAME, LONGEST_NOTE, review_of
from truepath_console.services import Services


class Answers(BaseModel):
    run_id: str
    decisions: dict[str, Decision] = Field(description="By rule id: a real violation, or a harmless variant.")
    note: str = Field("", max_length=LONGEST_NOTE)
    reviewer: str = Field("", max_length=LONGEST_NAME)


def attach(app: FastAPI, services: Services) -> None:
    book = ReviewBook(services.database)
    missing: dict[int | str, dict[str, Any]] = {404: {"description": "No such run"}}

    @app.post("/api/reviews", tags=["reviews"], responses=missing)
    def record(answers: Answers) -> Review:
        """Replaces the run's review, which is kept in `earlier`. The score does not change."""
        if (found := explain(services, answers.run_id)) is None:
            raise HTTPException(404, "No run has this id.")
        return book.record(review_of(found, answers.decisions, answers.note, answers.reviewer))

    @app.get("/api/reviews/queue", tags=["reviews"])
    def queue(filters: Filtered, limit: Annotated[int, Query(ge=1, le=1000)] = 50, after: str = "") -> RunPage:
        """Failed runs that nobody has reviewed, the lowest fidelity first."""
        return page_of(book.queue(filters.selection(), limit + 1, after), limit)

    @app.get("/api/reviews/rules", tags=["reviews"])
    def by_rule(workflow: str = "") -> list[RuleReviews]:
        """Each rule's confirmed share, and the evaluator model's agreement with people."""
        return book.by_rule(workflow)

    @app.get("/api/reviews.jsonl", tags=["reviews"], **download(JSON_LINES))
    def export(workflow: str = "") -> StreamingResponse:
        """A line for each reviewed run: its review, and in `run` its summary, or null once it has been deleted."""

        def lines() -> Iterator[bytes]:
            for reviews in book.all(workflow):
                among = f"id IN {literal([review.run_id for review in reviews])}"
                runs = {run.id: list_entry(run) for run in list_runs(services.database, among, limit=len(reviews))}
                entries = (asdict(review) | {"run": runs.get(review.run_id)} for review in reviews)
                yield b"".join(orjson.dumps(entry) + b"\n" for entry in entries)

        return StreamingResponse(lines(), media_type=JSON_LINES, headers=attachment("reviews.jsonl"))
