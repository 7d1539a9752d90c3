"""Real processes on one ClickHouse."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from tests.spine.pipeline import Pipeline
from tests.support import Server, Trace, cli_json, eventually, request_of
from truepath_analytics.runs.table import RunTable, Selection
from truepath_collector.store.database import Database
from truepath_collector.store.schema import migrate

RUNS, GOOD_RUNS, RUNS_A_REQUEST = 1000, 700, 50


@pytest.fixture
def inbox():
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}/alerts", messages
        server.shutdown()


def traffic():
    """Each run is split over two requests. A late release skips the risk check in half of its runs."""
    rng, requests = random.Random(7), []
    for first in range(0, RUNS, RUNS_A_REQUEST):
        runs = [
            Trace(f"run-{number}").payment(skip_risk=number >= GOOD_RUNS and rng.random() < 0.5)
            for number in range(first, first + RUNS_A_REQUEST)
        ]
        requests += [[span for run in runs for span in run[:-2]], [span for run in runs for span in run[-2:]]]
    return requests


def deliver(spans, urls):
    """As a sender behind a load balancer does."""
    body = request_of(spans).SerializeToString()
    while True:
        for url in urls:
            try:
                if client.post(f"{url}/v1/traces", content=body).is_success:
                    return
            except httpx.TransportError:
                time.sleep(0.01)


client = httpx.Client(headers={"content-type": "application/x-protobuf"}, timeout=60)


def test_two_collectors_and_two_workers_with_kills_give_one_processs_scores_and_one_incident(
    clickhouse, tmp_path, templates, inbox
):
    url, (webhook, messages), requests = clickhouse.new_url(), inbox, traffic()
    env = {"TRUEPATH_CLICKHOUSE": url, "TRUEPATH_NOTIFY": webhook, "TRUEPATH_LEASE": "3", "TRUEPATH_GRACE": "1"}
    collectors = [
        Server(tmp_path, "--role", "collector", env=env),
        Server(tmp_path, "--role", "collector", "--role", "console", env=env),
    ]
    workers = [
        Server(tmp_path, "--role", "worker", "--worker", number, "--workers", 2, "--templates", templates, env=env)
        for number in range(2)
    ]
    console, fleet = collectors[1], [*collectors, *workers]
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        stack.callback(lambda: [each.process.kill() for each in fleet if each.process])
        list(pool.map(Server.start, fleet))  # All four find an empty database, and migrate it at once.
        eventually(lambda: len(found := console.get("/api/status")["workers"]) == 2 and all(found))
        urls, restarts = [each.url for each in collectors], []

        def restart(victim):
            time.sleep(0.02)
            victim.kill()
            victim.start()

        for number, spans in enumerate(requests):
            # The leader dies as the bad release arrives, with its detector's state half saved.
            if victim := {20: collectors[0], 32: workers[0]}.get(number):
                restarts.append(pool.submit(restart, victim))
            deliver(spans, urls[:: 1 if number % 2 else -1])
            if number % 10 == 0:
                deliver(spans, urls)
        for each in restarts:
            each.result()
        deliver(requests[0], urls[:1])
        eventually(
            lambda: (s := console.get("/api/status"))["runs_scored"] == RUNS and not s["spans_waiting"], 120, 0.3
        )
        eventually(lambda: messages, 60)
        eventually(lambda: counted(console.http.get("/metrics").text) >= RUNS, every=0.3)

        assert counted(console.http.get("/metrics").text) == RUNS
        assert console.get("/api/status")["spans"] == sum(map(len, requests))
        assert [(each["rule"], each["state"]) for each in console.get("/api/incidents")] == [
            ("missing:risk_check", "open")
        ]
        assert len(messages) == 1
        assert collectors[0].http.get("/api/status").status_code == workers[0].post(b"").status_code == 404
        assert collectors[0].http.post("/api/fallback").status_code == 200
        assert cli_json("runs", env=env)["summary"]["runs"] == RUNS
        assert list(pool.map(Server.stop, fleet)) == [0] * 4
    assert not any("Traceback" in each.log or "p%40ss" in each.log or "p@ss" in each.log for each in fleet)

    with Database.temporary() as alone, Database.at_url(url) as shared:
        migrate(alone)
        single = Pipeline(alone)
        expected = single.send(*(span for spans in requests for span in spans))
        single.collector.close()
        assert {run.id: run for run in RunTable(shared).summaries(Selection())} == expected
        assert {worker for (worker,) in shared.rows("SELECT DISTINCT worker FROM runs FINAL")} == {0, 1}


def counted(metrics):
    """How many runs the detector has been shown."""
    return sum(float(line.split()[-1]) for line in metrics.splitlines() if line.startswith("truepath_runs_total{"))
