"""Durable ingest beside MLflow, with default settings: masking on, and the scoring job running."""

import os
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

import grpc
import httpx

from benchmarks import measure
from benchmarks.measure import figure, ratio
from benchmarks.peers import peer_python
from benchmarks.traffic import ingest_requests
from tests.support import Server, eventually
from truepath_collector.otlp_json import dump_request
from truepath_collector.receivers.grpc import SERVICE
from truepath_collector.store.database import Database

SPANS_EACH = 512
MLFLOW_OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def bodies(count, seed, encode=lambda request: request.SerializeToString(), **options):
    return [encode(request) for request in ingest_requests(count, seed=seed, **options)]


def answers(url):
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


def mlflow(requests):
    """Spans a second, bytes a span, and seconds to start."""
    command = peer_python("mlflow", "mlflow==3.19.*").with_name("mlflow")
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--host", "127.0.0.1", "--workers", "1"]
        began = time.perf_counter()
        process = subprocess.Popen(
            [command, "server", *options, "--port", str(port)],
            cwd=folder,
            env=os.environ | MLFLOW_OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            eventually(lambda: answers(f"http://127.0.0.1:{port}/health"), timeout=180)
            ready = time.perf_counter() - began
            headers = measure.PROTOBUF | {"x-mlflow-experiment-id": "0"}
            measure.post_all(port, bodies(1, seed=1), 1, headers)
            empty = measure.folder_bytes(folder)
            seconds = measure.post_all(port, bodies(requests, seed=2), 1, headers)
        finally:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()
        with sqlite3.connect(f"{folder}/mlflow.db") as database:
            assert database.execute("SELECT count(*) FROM spans").fetchone()[0] == (requests + 1) * SPANS_EACH
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        spans = requests * SPANS_EACH
        return spans / seconds, (measure.folder_bytes(folder) - empty) / spans, ready


def over_grpc(address, messages, senders):
    with grpc.insecure_channel(address) as channel:
        return measure.in_parallel(messages, senders, lambda: channel.unary_unary(f"/{SERVICE}/Export"))


def settled(server):
    """The status, once every run has closed but the few that a load cut short."""
    status = server.get("/api/status")
    return not status["spans_waiting"] and status["runs_open"] < 10 and status


def main():
    scale = 1 if measure.quick(__doc__) else 4
    grace = ("--grace", 1) if scale == 1 else ()
    peer_rate, peer_disk, peer_ready = mlflow(4 * scale)
    print("Ingest")
    figure("MLflow", peer_rate, "spans/s")
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "payment.yaml").write_text(
            "workflow_template: {name: payment, steps: [{id: debit, mandatory: true}]}"
        )
        began = time.perf_counter()
        with Server(folder, "--templates", folder, *grace) as server:
            eventually(lambda: answers(f"{server.url}/healthz"))
            ready, sent = time.perf_counter() - began, 0

            def load(label, messages, senders, spans_each=SPANS_EACH, send=None):
                nonlocal sent
                spans, cpu = len(messages) * spans_each, measure.cpu_seconds(server.process.pid)
                seconds = (send or (lambda *both: measure.post_all(server.port, *both)))(messages, senders)
                # An export waits until all that was acknowledged can be queried.
                seconds += server.http.get("/api/bulk/spans", params={"id_prefix": "-"}).elapsed.total_seconds()
                sent += spans
                status = eventually(lambda: settled(server), 120, 1)
                assert status["spans"] == sent, (status, sent)
                cpu = (measure.cpu_seconds(server.process.pid) - cpu) / spans * 1e6
                figure(label, spans / seconds, f"spans/s, {cpu:,.0f} µs of CPU a span until its run has closed")
                return spans / seconds

            load("warming up", bodies(20, seed=1), 4)
            one = load("HTTP protobuf, 1 sender", bodies(100 * scale, seed=2), 1)
            many = load("HTTP protobuf, 32 senders", bodies(400 * scale, seed=3), 32)
            memory = measure.peak_megabytes(server.process.pid)
            load("gRPC, 32 senders", bodies(150 * scale, seed=4), 32, send=lambda *both: over_grpc(server.grpc, *both))
            as_json = {"Content-Type": "application/json"}
            send_json = lambda *both: measure.post_all(server.port, *both, as_json)  # noqa: E731
            load("HTTP JSON, 32 senders", bodies(30 * scale, 5, dump_request), 32, send=send_json)
            ordinary = sent
            load("one span a request, 32 senders", bodies(2000 * scale, seed=6, spans_each=1), 32, 1)
        with Database.in_folder(server.data) as database:
            disk = database.value("SELECT sum(bytes_on_disk) FROM system.parts WHERE active") / ordinary
    with tempfile.TemporaryDirectory() as folder, Server(folder, *grace) as server:
        sent = 0
        load("20 kB prompts, 32 senders", bodies(30 * scale, seed=7, spans_each=64, prompt_bytes=20_000), 32, 64)
        figure("peak memory with them", measure.peak_megabytes(server.process.pid), "MB")
    figure("disk, with runs and scores", disk, f"bytes a span; MLflow {peer_disk:,.0f}")
    figure("start", ready, f"s; MLflow {peer_ready:.1f}")
    ratio("32 senders, against MLflow", many / peer_rate, 50)
    ratio("1 sender, against MLflow", one / peer_rate, 10)
    ratio("disk, against MLflow", disk / peer_disk, 0.1, at_most=True)
    ratio("time to start, against MLflow", ready / peer_ready, 0.33, at_most=True)
    ratio("peak memory at full load", memory, 1000, at_most=True, unit=" MB")


if __name__ == "__main__":
    main()
