"""Everything that the HTTP port serves."""

import importlib
import pkgutil
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from truepath_collector.errors import StoreUnavailable, UserError
from truepath_collector.receivers.http import HttpReceiver
from truepath_collector.receivers.intake import Intake
from truepath_console import api
from truepath_console.services import Services


def create_app(services: Services, intake: Intake) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(
        title="Truepath", version=version("truepath"), openapi_url="/api/openapi.json", docs_url=None, redoc_url=None
    )
    app.router.add_route("/v1/traces", HttpReceiver(intake), methods=["POST"])  # type: ignore[arg-type]
    for found in pkgutil.iter_modules(api.__path__):
        module = importlib.import_module(f"{api.__name__}.{found.name}")
        if hasattr(module, "attach"):
            module.attach(app, services)

    @app.exception_handler(UserError)
    def refuse(_: Request, error: UserError) -> JSONResponse:
        if isinstance(error, StoreUnavailable):
            return JSONResponse({"detail": "The store is unavailable."}, 503, {"Retry-After": "1"})
        return JSONResponse({"detail": str(error)}, 400)

    return app
