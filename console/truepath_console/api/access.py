"""Logging in and out. `gate` checks what this hands out."""

import re
import time

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from truepath_console.gate import COOKIE
from truepath_console.pages.forms import Form
from truepath_console.pages.rendering import render
from truepath_console.services import Services
from truepath_console.tokens import SESSION_SECONDS, Scope


def attach(app: FastAPI, services: Services) -> None:
    keyring = services.keyring

    @app.get("/login", include_in_schema=False)
    def login_page(request: Request, next: str = "") -> Response:
        return render(request, "login.html", next=next, problem="") if keyring.required else _go_to(next)

    @app.post("/login", include_in_schema=False)
    def log_in(request: Request, form: Form) -> Response:
        token, wanted = keyring.find(form.get("token", "")), form.get("next", "")
        if not token or not token.scope.allows(Scope.READ):
            problem = "That token may only send spans." if token else "This server does not know that token."
            return render(request, "login.html", 403, next=wanted, problem=problem)
        response = _go_to(wanted)
        response.set_cookie(
            COOKIE,
            token.session(int(time.time()) + SESSION_SECONDS),
            max_age=SESSION_SECONDS,
            httponly=True,
            secure=request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:"),
        )
        return response

    @app.post("/logout", include_in_schema=False)
    def log_out() -> Response:
        response = RedirectResponse("./login", 303)
        response.delete_cookie(COOKIE)
        return response


def _go_to(path: str) -> Response:
    """Only ever a page of ours. It is relative, like the pages' links, so that a proxy may give them a prefix."""
    return RedirectResponse("." + (path if re.fullmatch(r"/(?![/\\.])[!-~]*", path) else "/"), 303)
