"""Checks credentials before a request reaches any route, so that a new route is guarded without anyone's care."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as Connection

from truepath_console.pages.links import Links
from truepath_console.settings import Role, Settings
from truepath_console.tokens import Keyring, Scope, Token

COOKIE = "truepath_session"
ACCESS = "truepath.access"  # in a request's ASGI scope: the token's scope, or None when no token is needed

INTAKE, FALLBACK, HEALTH, METRICS = "/v1/traces", "/api/fallback", "/healthz", "/metrics"
_OPEN = (HEALTH, "/login", "/logout")
_LOGIN_ASSETS = ("/static/console.css", "/static/console.js", "/static/icon.svg")
_ADMIN_READS = ("/api/backup",)
_NO_TOKEN = "This server needs a token. Set TRUEPATH_TOKEN, or send the header 'Authorization: Bearer TOKEN'."
_BAD_TOKEN = "This server does not know that token."


def scope_needed(method: str, path: str) -> Scope | None:
    if path in _OPEN or path in _LOGIN_ASSETS:
        return None
    if path in (INTAKE, FALLBACK):
        return Scope.SEND
    return Scope.READ if method in ("GET", "HEAD") and path not in _ADMIN_READS else Scope.ADMIN


def _too_weak(token: Token, needed: Scope) -> str:
    return f"This needs a token with the scope '{needed}', and yours has '{token.scope}'."


class Gate:
    def __init__(self, app: ASGIApp, keyring: Keyring, settings: Settings) -> None:
        self._app, self._keyring, self._roles = app, keyring, settings.roles

    async def __call__(self, connection: Connection, receive: Receive, send: Send) -> None:
        connection[ACCESS] = None
        refusal = self._check_token(Request(connection)) or self._check_role(connection["path"])
        await (refusal or self._app)(connection, receive, send)

    def _check_token(self, request: Request) -> Response | None:
        path, method = request.scope["path"], request.scope["method"]
        if not self._keyring.required or (needed := scope_needed(method, path)) is None:
            return None
        header = request.headers.get("authorization", "")
        # A proxy's own login may have set the header, so a browser's cookie still counts.
        token = self._keyring.find_bearer(header) or self._keyring.find_session(request.cookies.get(COOKIE, ""))
        if token and (token.scope.allows(needed) or path == FALLBACK):  # A reader may see that much too.
            request.scope[ACCESS] = token.scope.value
            return None
        if token:
            return JSONResponse({"detail": _too_weak(token, needed)}, 403)
        if method == "GET" and "text/html" in request.headers.get("accept", ""):
            wanted = request.scope["raw_path"] + (b"?" + query if (query := request.scope["query_string"]) else b"")
            return RedirectResponse(Links.of(request).page("login", next=wanted.decode("latin-1")), 303)
        return JSONResponse({"detail": _BAD_TOKEN if header else _NO_TOKEN}, 401, {"WWW-Authenticate": "Bearer"})

    def _check_role(self, path: str) -> Response | None:
        role = Role.COLLECTOR if path == INTAKE else Role.CONSOLE
        if role in self._roles or path in (HEALTH, METRICS) or (path == FALLBACK and Role.COLLECTOR in self._roles):
            return None
        return JSONResponse({"detail": f"This process is not a {role}: see its --role."}, 404)


class GrpcGate(grpc.aio.ServerInterceptor):  # type: ignore[misc,unused-ignore]
    """Every gRPC method takes spans."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: grpc.HandlerCallDetails
    ) -> Any:
        if not self._keyring.required:
            return await continuation(details)
        header = str(dict(details.invocation_metadata).get("authorization", ""))
        token = self._keyring.find_bearer(header)
        if token and token.scope.allows(Scope.SEND):
            return await continuation(details)

        async def refuse(_: object, context: "grpc.aio.ServicerContext[Any, Any]") -> None:
            if token:
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, _too_weak(token, Scope.SEND))
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, _BAD_TOKEN if header else _NO_TOKEN)

        # A streaming handler is called before the request's body is read.
        return grpc.stream_unary_rpc_method_handler(refuse)
