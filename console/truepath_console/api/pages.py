"""The console's pages and their static files."""

import importlib
import pkgutil

from fastapi import APIRouter, FastAPI
from fastapi.staticfiles import StaticFiles

from truepath_console.pages import views
from truepath_console.pages.rendering import STATIC
from truepath_console.services import Services


def attach(app: FastAPI, services: Services) -> None:
    router = APIRouter(include_in_schema=False)
    for found in pkgutil.iter_modules(views.__path__):
        importlib.import_module(f"{views.__name__}.{found.name}").attach(router, services)
    app.include_router(router)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.state.simulated = services.settings.simulated
