"""Everything that the HTTP port serves."""

import os
from collections.abc import Mapping
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from truepath_collector.errors import StoreUnavailable, UserError
from truepath_collector.receivers.http import HttpReceiver
from truepath_collector.receivers.intake import Intake
from truepath_console.api import (
    access,
    incidents,
    judge,
    metrics,
    pages,
    reviews,
    runs,
    statistics,
    status,
    storage,
    transfer,
)
from truepath_console.api.browser_guard import BrowserGuard
from truepath_console.pages.rendering import render
from truepath_console.services import Services


def create_app(services: Services, intake: Intake) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(
        title="Truepath",
        version=version("truepath"),
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"description": "Refused: `detail` says why, in a sentence"}},
    )
    app.router.add_route("/v1/traces", HttpReceiver(intake), methods=["POST"])  # type: ignore[arg-type]
    for part in (access, incidents, judge, metrics, pages, reviews, runs, statistics, status, storage, transfer):
        part.attach(app, services)
    # Added last, so that it sees every request first.
    app.add_middleware(
        BrowserGuard,
        host=services.settings.host,
        public_url=services.settings.public_url,
        allowed_hosts=os.environ.get("TRUEPATH_ALLOWED_HOSTS", "").split(","),
    )

    @app.exception_handler(UserError)
    def refuse(request: Request, error: UserError) -> Response:
        if isinstance(error, StoreUnavailable):
            return _problem(request, 503, "The store is unavailable.", {"Retry-After": "1"})
        return _problem(request, 400, str(error))

    @app.exception_handler(HTTPException)
    def answer(request: Request, error: HTTPException) -> Response:
        return _problem(request, error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    def misread(request: Request, error: RequestValidationError) -> Response:
        faults = (f"{'.'.join(map(str, each['loc'][1:] or each['loc']))}: {each['msg']}." for each in error.errors())
        return _problem(request, 422, " ".join(faults))

    return app


def _problem(request: Request, status: int, words: str, headers: Mapping[str, str] | None = None) -> Response:
    words = words.encode(errors="replace").decode()
    if request.scope["path"].startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": words}, status, headers)
    response = render(request, "problem.html", status, status=status, words=words)
    response.headers.update(headers or {})
    return response
