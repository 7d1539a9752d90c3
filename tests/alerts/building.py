"""Runs for the detector, and a real HTTP receiver."""

import itertools
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from truepath_analytics.alerts.policy import Policy
from truepath_analytics.alerts.watch import Watch

RULES = ("missing:risk_check", "order:debit:risk_check", "precondition:debit", "arguments:auth", "repeat:debit")
SKIP = (
    ("missing:risk_check", "risk", 0.133),
    ("order:debit:risk_check", "ledger", 0.3),
    ("precondition:debit", "ledger", 0.3),
)
BAD_ARGUMENTS = (("arguments:auth", "intake", 0.15),)
DOUBLE_DEBIT = (("repeat:debit", "ledger", 0.15),)
_ids = itertools.count()


@dataclass
class Run:
    broken: tuple = ()
    version: str = "1.0"
    model: str = ""
    task_id: str = ""
    outcome: str = "success"
    unknown: tuple = ()
    end_ns: int = 0
    id: str = ""

    def __post_init__(self):
        self.id = self.id or f"run-{next(_ids)}"
        self.fidelity = 1 - sum(loss for _, _, loss in self.broken)
        self.verdict = "fail" if self.broken else "unknown" if self.unknown else "pass"
        self.kept = [rule for rule in RULES if rule not in self.unknown and all(rule != b[0] for b in self.broken)]


def clean(count, **traits):
    return [Run(**traits) for _ in range(count)]


def every(gap, count, broken=SKIP, **traits):
    """`count` runs, of which each `gap`th is broken."""
    return [Run(broken if number % gap == 0 else (), **traits) for number in range(count)]


class Feed:
    """A watch, fed in batches as the server feeds it."""

    def __init__(self, workflow="pay", **policy):
        self.watch, self.policy = Watch(workflow), Policy(**{"rules": frozenset(RULES)} | policy)
        self.now, self.events, self.listening_since = 1_800_000_000.0, [], 0.0

    def send(self, runs, a_second=20, **actions):
        for start in range(0, len(runs), 20):
            batch = runs[start : start + 20]
            for run in batch:
                self.now += 1 / a_second
                run.end_ns = int(self.now * 1e9)
            self._turn(batch, actions)
        return self

    def wait(self, seconds, **actions):
        self.now += seconds
        self._turn([], actions)
        return self

    def _turn(self, runs, actions):
        self.watch.observe(runs, self.policy, self.now, listening_since=self.listening_since)
        ids = {incident.id for incident in self.watch.incidents}
        self.events += self.watch.report(self.now, **{name: ids for name, on in actions.items() if on})[0]

    @property
    def story(self):
        return [event for event, _ in self.events]

    @property
    def incident(self):
        (only,) = {incident.id: incident for _, incident in self.events}.values()
        return only


class HttpStandIn:
    """Serves `answer(method, path, headers, body) -> (status, JSON or text)` on a free loopback port."""

    def __enter__(self):
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, reply = answer(self.command, self.path, self.headers, body)
                text = isinstance(reply, str) and reply
                content = b"" if reply == "" else (reply if text else json.dumps(reply)).encode()
                self.send_response(status)
                self.send_header("content-type", "text/html" if text else "application/json")
                self.send_header("content-length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_DELETE = serve

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Webhook(HttpStandIn):
    def __init__(self, status=200):
        self.status, self.requests, self.refused = status, [], 0

    def answer(self, method, path, headers, body):
        if self.status == 200:
            self.requests.append((path, headers, body))
        else:
            self.refused += 1
        return self.status, "ok"

    @property
    def messages(self):
        return [json.loads(body) for _, _, body in self.requests]
