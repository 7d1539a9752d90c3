import gc
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import truepath
from tests.guard.support import CHECKOUT
from tests.support import Server, Trace, eventually
from truepath import _problems, _runtime
from truepath_console.tokens import Scope, new_token, write_tokens

OPEN = [
    {"workflow": "payment", "agent": "ledger", "kind": "critical"},
    {"workflow": "refund", "agent": None, "kind": "drop"},
    {"workflow": "quiet", "agent": None, "kind": "no_data"},
]


@pytest.fixture(autouse=True)
def sent(monkeypatch):
    """Replaces the capture, under which the endpoint is never asked."""
    for name in [name for name in os.environ if name.startswith("TRUEPATH_")]:
        monkeypatch.delenv(name)
    _problems.forget()
    before = _runtime.swap(None)
    yield
    _runtime.swap(before)


@pytest.fixture
def console():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.asked.append((self.path, self.headers["authorization"]))
            server.answering.wait()
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.body.encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.asked, server.status, server.body, server.answering = [], 200, json.dumps(OPEN), threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.answering.set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.answering.set()
    server.shutdown()
    server.server_close()


def test_a_real_servers_incident_is_seen_with_the_send_token_which_can_read_nothing_else(tmp_path, monkeypatch, caplog):
    tokens = {scope: new_token(scope, scope.value) for scope in Scope}
    write_tokens(tmp_path / "tokens", [token for token, _ in tokens.values()])
    secret = {scope.value: secret for scope, (_, secret) in tokens.items()}
    with Server(tmp_path, "--templates", CHECKOUT, "--tokens", tmp_path / "tokens", "--grace", 0.1) as server:
        server.http.headers["authorization"] = f"Bearer {secret['admin']}"
        monkeypatch.setenv("TRUEPATH_ENDPOINT", server.url)
        monkeypatch.setenv("TRUEPATH_TOKEN", secret["send"])
        incidents = truepath.Incidents(every=0.1, stale_after=5, unreachable=True)
        assert incidents.wait(30) and not incidents.is_open("checkout")
        trace = Trace("run-1", "checkout")
        server.send(trace.step("debit", 1, agent="ledger", arguments={"order_id": "a"}), trace.workflow(end=2))
        eventually(lambda: incidents.known and incidents.is_open("checkout", agent="ledger"))
        assert not incidents.is_open("checkout", agent="risk") and not incidents.is_open("refund")

        sender = {"authorization": f"Bearer {secret['send']}"}
        told = server.http.post("/api/fallback", headers=sender).json()
        assert told == [{"workflow": "checkout", "agent": "ledger", "kind": "critical"}]
        assert server.http.get("/api/incidents", headers=sender).status_code == 403
        assert not truepath.Incidents(token="tp_send_wrong").wait(30)
        assert "needs one of its tokens" in caplog.text and "tp_send_wrong" not in caplog.text
        incidents.close()


def test_one_request_answers_every_question(console):
    incidents = truepath.Incidents(console.url + "/prefix/")
    assert incidents.wait()
    assert incidents.is_open() and incidents.is_open("payment") and incidents.is_open(agent="ledger")
    assert incidents.is_open("refund") and not incidents.is_open("refund", agent="ledger")
    assert not incidents.is_open("quiet") and not incidents.is_open("other")
    assert console.asked == [("/prefix/api/fallback", None)]
    silence = truepath.Incidents(console.url, kinds=["no_data"])
    assert silence.wait() and silence.is_open("quiet")


@pytest.mark.parametrize("unreachable", [False, True])
def test_it_never_waits_and_gives_the_stated_answer_until_it_has_one(console, unreachable):
    console.answering.clear()
    incidents = truepath.Incidents(console.url, unreachable=unreachable)
    assert incidents.is_open("payment") is incidents.is_open("other") is unreachable
    eventually(lambda: console.asked)
    assert not incidents.known
    console.answering.set()
    assert incidents.wait() and incidents.is_open("payment") and not incidents.is_open("other")


@pytest.mark.parametrize(("status", "body"), [(503, ""), (302, "[]"), (200, "<html>"), (200, "{}"), (200, "[1]")])
def test_the_last_answer_outlasts_a_short_outage_but_not_a_long_one(console, status, body, monkeypatch, caplog):
    incidents = truepath.Incidents(console.url, every=0.01)
    assert incidents.wait()
    console.status, console.body = status, body
    eventually(lambda: "cannot ask for incidents" in caplog.text)
    assert incidents.is_open("payment")
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert not incidents.known and not incidents.is_open("payment")
    console.status, console.body = 200, json.dumps(OPEN)
    eventually(lambda: incidents.is_open("payment"))
    incidents.close()


@pytest.mark.parametrize(
    ("endpoint", "protocol", "token"),
    [
        ("http://127.0.0.1:4317", "grpc", "Bearer sending"),
        ("https://127.0.0.1:4317", "grpc", None),
        ("http://localhost:4318", "http", None),
    ],
)
def test_the_endpoints_token_goes_only_to_its_host_and_never_less_safely(
    console, monkeypatch, endpoint, protocol, token
):
    for name, value in {"ENDPOINT": endpoint, "PROTOCOL": protocol, "TOKEN": "sending"}.items():
        monkeypatch.setenv(f"TRUEPATH_{name}", value)
    assert truepath.Incidents(console.url).wait() and truepath.Incidents(console.url, token="given").wait()
    monkeypatch.setenv("TRUEPATH_READ_TOKEN", "reading")
    assert truepath.Incidents(console.url).wait()
    assert [sent for _, sent in console.asked] == [token, "Bearer given", "Bearer reading"]


def test_a_test_that_captures_its_runs_asks_nothing_of_the_endpoint(console, monkeypatch):
    from truepath.testing import capture

    monkeypatch.setenv("TRUEPATH_ENDPOINT", console.url)
    with capture():
        assert not truepath.Incidents().wait() and not console.asked


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_goes_on_asking(console):
    incidents = truepath.Incidents(console.url, every=0.01)
    assert incidents.wait()
    if not (child := os.fork()):
        status = 1
        try:
            status = int(not eventually(lambda: incidents.is_open("new"), 10))
        finally:
            os._exit(status)
    console.body = json.dumps([{"workflow": "new", "agent": None, "kind": "drop"}])
    assert os.waitpid(child, 0)[1] == 0
    incidents.close()


def test_its_thread_ends_with_it(console):
    before = set(threading.enumerate())
    incidents = truepath.Incidents(console.url)
    incidents.wait()
    (thread,) = [each for each in set(threading.enumerate()) - before if each.name == "truepath-incidents"]
    del incidents
    gc.collect()
    thread.join(3)
    assert not thread.is_alive()


@pytest.mark.parametrize("options", [{"server": "localhost"}, {"kinds": "drop"}, {"every": 0}, {"token": "a\nb"}])
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(ValueError):
        truepath.Incidents(**options)
