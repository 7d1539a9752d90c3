"""Keeps other sites out. A page that someone has open can make their browser call any server that they can reach."""

import ipaddress
import socket
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
]
# Nobody can register these in public DNS.
_PRIVATE_ENDINGS = (".localhost", ".internal")
_NETWORK_ENDINGS = (".local", ".svc", ".home.arpa")
_READS = ("GET", "HEAD")


class BrowserGuard:
    """Plain ASGI, because every span passes through it."""

    def __init__(self, app: ASGIApp, *, host: str, public_url: str | None, allowed_hosts: Iterable[str] = ()) -> None:
        public = urlsplit((public_url or "").lower())
        self._app = app
        self._loopback = host == "localhost" or bool((address := _address(host)) and address.is_loopback)
        names = {"localhost", host, socket.gethostname(), public.hostname or host, *allowed_hosts}
        self._names = {name.strip().lower() for name in names}
        self._public_origin = f"{public.scheme}://{public.netloc}"
        self._knows = lru_cache(maxsize=256)(self._is_our_name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [*message.get("headers", ()), *_HEADERS]
                if not any(name == b"cache-control" for name, _ in headers):
                    headers.append(
                        (b"cache-control", b"no-cache" if scope["path"].startswith("/static/") else b"no-store")
                    )
                message["headers"] = headers
            await send(message)

        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif refusal := self._refusal(scope["method"], dict(scope["headers"])):
            await JSONResponse({"detail": refusal}, 403)(scope, receive, send_guarded)
        else:
            await self._app(scope, receive, send if scope["path"] == "/v1/traces" else send_guarded)

    def _refusal(self, method: str, headers: dict[bytes, bytes]) -> str | None:
        host, origin = headers.get(b"host", b"").decode("latin-1").lower(), headers.get(b"origin")
        # A site can point its own name at this address, and then read it as its own (DNS rebinding). Browsers name
        # their origin in every post, so on a network a sender that names none may know us by any name.
        is_sender = method not in _READS and origin is None and not self._loopback
        if not is_sender and not self._knows(host):
            return (
                "This server does not go by the name in the Host header. "
                "Give that name in --public-url, or add it to TRUEPATH_ALLOWED_HOSTS."
            )
        if site := headers.get(b"sec-fetch-site"):
            followed_link = method in _READS and headers.get(b"sec-fetch-dest") == b"document"
            foreign = site not in (b"same-origin", b"none") and not followed_link
        else:
            ours = (f"http://{host}", f"https://{host}", self._public_origin)
            foreign = origin is not None and origin.decode("latin-1").lower() not in ours
        return "Requests from other sites are refused." if foreign else None

    def _is_our_name(self, host: str) -> bool:
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].removesuffix(".")
        if not name or name in self._names or name.endswith(_PRIVATE_ENDINGS) or _address(name):
            return True
        return not self._loopback and ("." not in name or name.endswith(_NETWORK_ENDINGS))


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
