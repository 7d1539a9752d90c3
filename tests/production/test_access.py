import json
import re
import ssl
import stat
import subprocess
import time
from types import SimpleNamespace

import grpc
import httpx
import psutil
import pytest
from fastapi.routing import iter_route_contexts
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from tests.support import Server, Trace, cli, cli_json, eventually, request_of
from truepath_collector.errors import UserError
from truepath_collector.receivers.intake import Intake
from truepath_console.app import create_app
from truepath_console.listening import keyring_for
from truepath_console.pages.rendering import STATIC
from truepath_console.services import open_services
from truepath_console.settings import Settings
from truepath_console.tokens import Keyring, Scope, new_token, write_tokens

SECRET_IN_URL = "hunter2-webhook"
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, templates, program):
    """With tokens and TLS."""
    folder = tmp_path_factory.mktemp("guarded")
    cert, key = folder / "cert.pem", folder / "key.pem"
    subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    request = ("req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", *subject)
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", cert], check=True, capture_output=True)
    tokens = cli_json("tokens", "create", "--data", folder / "data")
    options = ("--templates", templates, "--grace", 0, "--tls-cert", cert, "--tls-key", key)
    with Server(folder, *options, "--metrics-header", f"Authorization: {SECRET_IN_URL}") as server:
        server.tokens, server.cert = SimpleNamespace(**tokens), cert
        trust = ssl.create_default_context(cafile=cert)
        server.browser = lambda: httpx.Client(base_url=server.url, verify=trust, timeout=60)
        server.http = server.browser()
        yield server


@pytest.fixture
def paths(clickhouse, tmp_path):
    """Of every route that the application has, whether or not its schema lists it."""
    with open_services(Settings(data=tmp_path, clickhouse=clickhouse.new_url()), "http://localhost") as services:
        app = create_app(services, Intake(services.collector))
    found = {re.sub(r"\{.*?\}", "x", route.path) for route in iter_route_contexts(app.routes)}
    return found | {f"/static/{each.name}" for each in STATIC.iterdir()} | {"/no/such/page", "/healthz/", "/static/"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1"])
def test_an_address_beyond_loopback_needs_tokens(tmp_path, host):
    settings = Settings(data=tmp_path, host=host)
    with pytest.raises(UserError, match="truepath tokens create"):
        keyring_for(settings)
    write_tokens(tmp_path / "tokens", [])
    with pytest.raises(UserError, match="truepath tokens create"):
        keyring_for(settings)
    write_tokens(tmp_path / "tokens", [new_token(Scope.SEND, "agents")[0]])
    assert keyring_for(settings).required


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_loopback_needs_none(tmp_path, host):
    assert not keyring_for(Settings(data=tmp_path, host=host)).required


def test_no_route_answers_without_the_right_token(guarded, paths):
    public = {"/healthz", "/login", "/logout", "/static/console.css", "/static/console.js", "/static/icon.svg"}
    assert len(paths) > 30
    assert public | {"/v1/traces", "/metrics", "/api/backup", "/api/openapi.json", "/"} <= paths
    tokens = guarded.tokens
    for token, status in {None: 401, "tp_send_wrong": 401, **dict.fromkeys(vars(tokens).values(), 200)}.items():
        assert guarded.http.post("/api/fallback", headers=bearer(token)).status_code == status
    for path in paths - public - {"/api/fallback"}:
        for method in METHODS:
            may_read = method in ("GET", "HEAD") and path not in ("/v1/traces", "/api/backup")
            refusals = {None: 401, "tp_admin_wrong": 401}
            refusals |= {} if path == "/v1/traces" else {tokens.send: 403}
            refusals |= {} if may_read else {tokens.read: 403}
            for token, status in refusals.items():
                assert guarded.http.request(method, path, headers=bearer(token)).status_code == status, (method, path)
        reader = tokens.admin if path in ("/v1/traces", "/api/backup") else tokens.read
        assert guarded.http.get(path, headers=bearer(reader)).status_code not in (401, 403), path
    assert {guarded.http.get(path).status_code for path in public - {"/logout"}} == {200}
    for token in (tokens.send, tokens.admin):
        assert guarded.post(request_of(Trace().payment()), **bearer(token)).status_code == 200


def test_no_grpc_method_answers_without_the_right_token(guarded):
    services = trace_service_pb2.DESCRIPTOR.services_by_name.values()
    methods = [f"/{service.full_name}/{method.name}" for service in services for method in service.methods]
    body, codes, tokens = request_of(Trace().payment()).SerializeToString(), grpc.StatusCode, guarded.tokens
    with grpc.secure_channel(guarded.grpc, grpc.ssl_channel_credentials(guarded.cert.read_bytes())) as channel:

        def code(method, token):
            return channel.unary_unary(method).future(body, metadata=tuple(bearer(token).items()), timeout=30).code()

        for method in (*methods, "/grpc.health.v1.Health/Check"):
            assert code(method, None) == code(method, "tp_send_wrong") == codes.UNAUTHENTICATED
            assert code(method, tokens.read) == codes.PERMISSION_DENIED
        assert {code(method, token) for method in methods for token in (tokens.send, tokens.admin)} == {codes.OK}


def test_a_login_returns_to_the_page_that_was_asked_for_and_keeps_the_scope(guarded):
    with guarded.browser() as browser:
        browser.headers["accept"] = "text/html"
        page = browser.get("/runs/a%2Fb?tab=1", follow_redirects=True)
        assert (page.url.path, page.url.params["next"]) == ("/login", "/runs/a%2Fb?tab=1")
        for token, words in (("wrong", "does not know"), (guarded.tokens.send, "only send")):
            assert words in browser.post("/login", data={"token": token}).text
            assert not browser.cookies

        done = browser.post("/login", data={"token": f" {guarded.tokens.read}\n", "next": "/runs/a%2Fb?tab=1"})

        assert done.next_request.url.raw_path == b"/runs/a%2Fb?tab=1"
        cookie = done.headers["set-cookie"]
        assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))
        assert guarded.tokens.read[-20:] not in cookie
        assert "Log out" in browser.get("/runs").text
        assert browser.post("/api/rescore", json={}).status_code == 403
        browser.post("/logout")
        assert browser.get("/runs").status_code == 303


@pytest.mark.parametrize("elsewhere", ["//example.com", "https://example.com", "/\\example.com", "/../x", "/a\r\nb: c"])
def test_a_login_never_leads_elsewhere(guarded, elsewhere):
    with guarded.browser() as browser:
        done = browser.post("/login", data={"token": guarded.tokens.read, "next": elsewhere})
    assert done.next_request.url == f"{guarded.url}/"


def test_a_session_expires_and_cannot_be_extended(tmp_path):
    token, now = new_token(Scope.READ, "ana")[0], int(time.time())
    write_tokens(tmp_path / "tokens", [token])
    keyring, signature = Keyring(tmp_path / "tokens"), token.session(now - 1).partition(".")[2]
    assert keyring.find_session(token.session(now + 60)) == token
    assert not any(map(keyring.find_session, (f"{now - 1}.{signature}", f"{now + 60}.{signature}", "", "é.é")))


def test_a_running_server_follows_new_and_revoked_tokens(guarded):
    token = cli_json("tokens", "create", "--scope", "read", "--name", "ana", "--data", guarded.data)["ana"]
    with guarded.browser() as browser:
        eventually(lambda: browser.post("/login", data={"token": token}).status_code == 303)
        assert browser.get("/api/status").status_code == 200
        cli("tokens", "revoke", "ana", "--data", guarded.data)
        eventually(lambda: browser.get("/api/status").status_code == 401)
        assert browser.get("/api/status", headers=bearer(token)).status_code == 401


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("admin tp_oops")])
def test_a_lost_or_damaged_file_locks_everyone_out(tmp_path, monkeypatch, caplog, damage):
    monkeypatch.setattr("truepath_console.tokens._REREAD_SECONDS", 0)
    token, secret = new_token(Scope.ADMIN, "ana")
    write_tokens(tmp_path / "tokens", [token])
    keyring = Keyring(tmp_path / "tokens")
    assert keyring.find(secret)
    damage(tmp_path / "tokens")
    assert keyring.required
    assert not keyring.find(secret)
    assert "No token is accepted" in caplog.text
    assert "tp_oops" not in caplog.text


def test_the_doctor_follows_a_span_and_names_what_stops_it(guarded):
    def findings(status, **env):
        done = cli("doctor", "--json", env={"TRUEPATH_ENDPOINT": guarded.url} | env, status=status)
        return {(each["state"], each["stage"]): each["words"] for each in json.loads(done.stdout)}

    trusting = {"TRUEPATH_CA_FILE": str(guarded.cert)}
    assert "TRUEPATH_CA_FILE" in findings(1)["failed", "collector"]
    assert "TRUEPATH_TOKEN" in findings(1, **trusting, TRUEPATH_TOKEN=guarded.tokens.read)["failed", "collector"]
    guarded.post(request_of(Trace("odd", workflow="refund").payment()), **bearer(guarded.tokens.send))
    found = findings(0, **trusting, TRUEPATH_TOKEN=guarded.tokens.admin)
    assert {("ok", "collector"), ("ok", "scoring"), ("ok", "runs"), ("ok", "disk")} <= found.keys()
    assert "--notify" in found["warning", "alerts"]
    assert "'refund'" in found["warning", "templates"]


def test_no_secret_is_in_the_log_the_process_list_or_the_folder(guarded):
    shown = (
        guarded.log + " ".join(psutil.Process(guarded.process.pid).cmdline()) + (guarded.data / "tokens").read_text()
    )
    assert "truepath serve" in shown
    assert not any(secret in shown for secret in (SECRET_IN_URL, *vars(guarded.tokens).values()))
    for name in ("", "tokens", "clickhouse", "scratch"):
        assert not stat.S_IMODE((guarded.data / name).stat().st_mode) & 0o077, name
