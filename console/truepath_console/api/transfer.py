"""What commands read from a running server: see `remote.ServerSource`."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Annotated, Any

import orjson
from fastapi import Body, Depends, FastAPI, HTTPException, Query
from fastapi.responses import StreamingResponse
from pydantic import TypeAdapter

from truepath_analytics.fidelity import parse_template
from truepath_analytics.jobs.history import request_rescore
from truepath_analytics.runs.reading import Detail
from truepath_analytics.runs.table import Pair, Selection
from truepath_console.services import Services
from truepath_console.sources import StoreSource, framed

Selected = Annotated[Selection, Depends()]
Latest = Annotated[int | None, Query(ge=0, le=2**32)]

JSON_LINES = "application/jsonl"


def _streams(media_type: str) -> dict[str, Any]:
    return {"tags": ["bulk"], "response_class": StreamingResponse, "responses": {200: {"content": {media_type: {}}}}}


def attach(app: FastAPI, services: Services) -> None:
    source = StoreSource(services.database, services.library)

    @app.get("/api/bulk/workflows", tags=["bulk"])
    def workflows() -> dict[str, int]:
        """How many runs each workflow has."""
        return source.workflows()

    @app.get("/api/bulk/template", tags=["bulk"])
    def template_in_force(workflow: str) -> str | None:
        """The text of the workflow's template."""
        template = source.template(workflow)
        return template.text if template else None

    @app.get("/api/bulk/summaries", **_streams(JSON_LINES))
    def summaries(selection: Selected, latest: Latest = None) -> StreamingResponse:
        """A line for each run, with its stored score."""
        return _lines(orjson.dumps, source.scan(selection, latest))

    @app.post("/api/bulk/summaries", **_streams(JSON_LINES))
    def summaries_by_template(
        selection: Selected,
        template: Annotated[str, Body(max_length=2**20)],
        version: Annotated[str, Body()],
        latest: Latest = None,
    ) -> StreamingResponse:
        """The same, as this template scores them. Nothing stored changes."""
        if (rules := parse_template(template)).version != version:
            raise HTTPException(
                409, f"Here this template has the version {rules.version}: its Python rules may differ."
            )
        return _lines(orjson.dumps, source.scan(selection, latest, rules))

    @app.get("/api/bulk/runs", **_streams(JSON_LINES))
    def runs(
        selection: Selected,
        detail: Detail = Detail.FACTS,
        latest: Latest = None,
        id: Annotated[list[str] | None, Query(description="These runs, instead of a selection.")] = None,
    ) -> StreamingResponse:
        """A line for each run: its summary, then the run with all its calls, or null if that cannot be read."""
        pairs = source.named(id, detail) if id else source.paired(selection, detail, latest)
        return _lines(TypeAdapter(Pair).dump_json, pairs)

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


def _lines(dump: Callable[[Any], bytes], values: Iterator[object]) -> StreamingResponse:
    def piece() -> bytes:
        return b"".join(dump(value) + b"\n" for value in islice(values, 500))

    # The first is made before the status is sent, so that a store that is down gets its error.
    return StreamingResponse(chain([piece()], iter(piece, b"")), media_type=JSON_LINES)
