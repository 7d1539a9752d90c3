"""What commands read from a running server: see `sources.ServerSource`."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Query
from fastapi.responses import StreamingResponse
from pydantic import TypeAdapter

from truepath_analytics.jobs.history import request_rescore
from truepath_analytics.runs.model import Run
from truepath_analytics.runs.reading import Detail
from truepath_analytics.runs.summary import RunSummary
from truepath_analytics.runs.table import Selection
from truepath_console.services import Services
from truepath_console.sources import StoreSource, framed

Selected = Annotated[Selection, Depends()]
Latest = Annotated[int | None, Query(ge=0, le=2**32)]

JSON_LINES = "application/jsonl"


def _streams(media_type: str) -> dict[str, Any]:
    return {"tags": ["bulk"], "response_class": StreamingResponse, "responses": {200: {"content": {media_type: {}}}}}


def attach(app: FastAPI, services: Services) -> None:
    source = StoreSource(services.database)

    @app.get("/api/bulk/workflows", tags=["bulk"])
    def workflows() -> dict[str, int]:
        """How many runs each workflow has."""
        return source.workflows()

    @app.get("/api/bulk/summaries", **_streams(JSON_LINES))
    def summaries(selection: Selected, latest: Latest = None) -> StreamingResponse:
        """A line for each run, with its stored score."""
        return StreamingResponse(_lines(RunSummary, source.summaries(selection, latest)), media_type=JSON_LINES)

    @app.get("/api/bulk/runs", **_streams(JSON_LINES))
    def runs(selection: Selected, detail: Detail = Detail.FACTS, latest: Latest = None) -> StreamingResponse:
        """A line for each run, with all its calls."""
        return StreamingResponse(_lines(Run, source.runs(selection, detail, latest)), media_type=JSON_LINES)

    @app.get("/api/bulk/spans", **_streams("application/octet-stream"))
    def spans(selection: Selected) -> StreamingResponse:
        """OTLP protobuf requests, each after its length in four big-endian bytes."""
        services.collector.writer.flush()
        return StreamingResponse(map(framed, source.export(selection)), media_type="application/octet-stream")

    @app.post("/api/bulk/traces", tags=["bulk"])
    def traces(ids: Annotated[list[str], Body(embed=True)]) -> dict[str, list[str]]:
        """The trace ids of these runs, by which an import tells a repeat from another run of the same id."""
        return {run_id: sorted(each.hex() for each in found) for run_id, found in source.stored_traces(ids).items()}

    @app.post("/api/rescore", tags=["bulk"], status_code=202)
    def rescore(selection: Selection) -> dict[str, int]:
        """Scores the selected runs again with today's templates, in the background."""
        return {"runs": request_rescore(services.database, selection)}


def _lines(kind: type, values: Iterable[object]) -> Iterator[bytes]:
    dump, remaining = TypeAdapter[Any](kind).dump_json, iter(values)
    while chunk := list(islice(remaining, 500)):
        yield b"".join(dump(value) + b"\n" for value in chunk)
