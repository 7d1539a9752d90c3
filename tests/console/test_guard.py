"""Which requests the guard lets through. No socket is opened: the names are only headers."""

import asyncio

import httpx
import pytest
from starlette.responses import Response

from truepath_console.api.browser_guard import BrowserGuard

LOCAL = {"host": "127.0.0.1", "public_url": None}
NETWORK = {"host": "0.0.0.0", "public_url": None}
PROXIED = {"host": "127.0.0.1", "public_url": "https://Agents.example/truepath"}
LINK = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}


@pytest.mark.parametrize(
    ("settings", "method", "headers", "passes"),
    [
        (LOCAL, "GET", {"host": "localhost:4318"}, True),
        (LOCAL, "GET", {"host": "[::1]:4318"}, True),
        (LOCAL, "POST", {"host": "host.docker.internal:4318"}, True),
        (LOCAL, "GET", {"host": "other.example:4318"}, False),
        (LOCAL, "GET", {"host": "localhost.other.example"}, False),
        (LOCAL, "GET", {"host": "127.0.0.1.other.example"}, False),
        (LOCAL, "POST", {"host": "other.example"}, False),
        (LOCAL | {"allowed_hosts": ["a.example", " B.example"]}, "GET", {"host": "b.example"}, True),
        (LOCAL, "POST", {"origin": "http://localhost:4318"}, True),
        (LOCAL, "POST", {"origin": "http://localhost:3000"}, False),
        (LOCAL, "POST", {"origin": "null"}, False),
        (LOCAL, "GET", LINK, True),
        (LOCAL, "POST", LINK, False),
        (LOCAL, "GET", LINK | {"sec-fetch-dest": "script"}, False),
        (LOCAL, "GET", {"sec-fetch-site": "same-site", "sec-fetch-dest": "empty"}, False),
        (NETWORK, "GET", {"host": "truepath:4318"}, True),
        (NETWORK, "GET", {"host": "truepath.agents.svc.cluster.local"}, True),
        (NETWORK, "POST", {"host": "spans.company.example"}, True),
        (NETWORK, "GET", {"host": "other.example"}, False),
        (NETWORK, "POST", {"host": "other.example", "origin": "http://other.example"}, False),
        (PROXIED, "GET", {"host": "agents.example"}, True),
        (PROXIED, "POST", {"origin": "https://agents.example"}, True),
        (PROXIED, "POST", {"origin": "https://agents.example.other.example"}, False),
    ],
)
def test_who_passes(settings, method, headers, passes):
    async def ask():
        transport = httpx.ASGITransport(BrowserGuard(Response(), **settings))
        async with httpx.AsyncClient(transport=transport) as client:
            return await client.request(method, "http://localhost:4318/v1/traces", headers=headers)

    assert asyncio.run(ask()).status_code == (200 if passes else 403)


def test_every_kind_of_route_is_guarded(server):
    for path in ("/", "/api/status", "/metrics", "/static/console.css", "/login", "/nowhere"):
        assert server.http.get(path, headers={"host": "other.example"}).status_code == 403, path
    assert server.post(b"", host="other.example").status_code == 403
    assert server.post(b"", origin="http://other.example").status_code == 403
    assert server.post(b"").status_code == 200
