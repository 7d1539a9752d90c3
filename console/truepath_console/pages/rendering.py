"""Templates into pages, and into single files."""

import base64
import hashlib
import math
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import HTMLResponse

from truepath_console.pages import formats
from truepath_console.pages.links import FileLinks, Links
from truepath_console.reports.terminal import counted

if TYPE_CHECKING:
    from jinja2 import Environment

STATIC = Path(__file__).parent / "static"


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    frame = {
        "links": Links.of(request),
        "simulated": request.app.state.simulated,
        "access": request.scope.get("truepath.access"),
        "standalone": False,
    }
    return HTMLResponse(_render(template, frame | values), status)


def render_file(template: str, links: FileLinks, /, **values: Any) -> bytes:
    """A page that needs nothing else: its style is inside it, and it runs no script."""
    style = (STATIC / "console.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    frame = {"links": links, "simulated": False, "standalone": True, "style": style, "policy": policy}
    return _render(template, frame | values)


def _render(template: str, values: dict[str, Any]) -> bytes:
    return _environment().get_template(template).render({"workflow": ""} | values).encode(errors="replace")


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (
        "score",
        "percent",
        "points",
        "number",
        "timed",
        "when",
        "repeats",
        "lasting",
        "rule_words",
        "brief",
        "content",
    )
    environment.filters |= {name: getattr(formats, name) for name in filters} | {"counted": counted}
    environment.globals |= {"release": version("truepath"), "unlimited": math.inf}
    return environment
