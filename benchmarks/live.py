"""A running server: idle cost, the delay until a score shows, and pages under full ingest load."""

import json
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import truepath
import truepath.testing
from benchmarks import measure
from benchmarks.ingest import bodies
from benchmarks.measure import figure, percentile, ratio
from benchmarks.scoring import PROCESS, paths, template
from tests.support import Server, eventually

RUNS_A_SECOND = 1000
RUNS_A_REQUEST = 50


def decorated_requests(count):
    """What the real decorators send, each request with the id of its last run."""
    steps = {name: truepath.step(name)(lambda order_id, amount: "pass") for name in PROCESS}
    all_paths, requests = paths(count * RUNS_A_REQUEST), []
    with truepath.testing.capture() as captured:
        for _ in range(count):
            sent = len(captured.requests)
            for _ in range(RUNS_A_REQUEST):
                with truepath.run("payment") as run:
                    for name, _ in next(all_paths):
                        steps[name](run.id, random.randrange(100_000))
            requests.append((run.id, b"".join(captured.requests[sent:])))
    return requests


def delays(server, requests):
    """Seconds from each sampled request's acknowledgement until its last run is closed and scored."""
    began = time.perf_counter()

    def visible(run_id):
        lines = server.http.get("/api/bulk/summaries", params={"id_prefix": run_id}).text
        return lines and json.loads(lines)["state"] == "closed" and json.loads(lines)["verdict"]

    def send(number):
        run_id, body = requests[number]
        time.sleep(max(0, began + number * RUNS_A_REQUEST / RUNS_A_SECOND - time.perf_counter()))
        server.post(body).raise_for_status()
        if number % 3:
            return None
        acknowledged = time.perf_counter()
        eventually(lambda: visible(run_id), every=0.2)
        return time.perf_counter() - acknowledged

    with ThreadPoolExecutor(64) as senders:
        found = [delay for delay in senders.map(send, range(len(requests))) if delay]
    assert time.perf_counter() - began < len(requests) * RUNS_A_REQUEST / RUNS_A_SECOND + 5, "the rate was not held"
    return found


def main():
    seconds = 8 if measure.quick(__doc__) else 30
    requests = decorated_requests(seconds * RUNS_A_SECOND // RUNS_A_REQUEST)
    flood = bodies(50 * seconds, seed=1)
    print("A running server")
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "payment.yaml").write_text(template(rich=True).text)
        with Server(folder, "--templates", folder) as server:
            found = delays(server, requests)
            assert eventually(lambda: server.get("/api/status")["runs_scored"] == len(requests) * RUNS_A_REQUEST)
            figure("acknowledged to visible at 1,000 runs/s, median", percentile(found, 0.5), "s")
            ratio("acknowledged to visible at 1,000 runs/s, p99", percentile(found, 0.99), 2, at_most=True, unit=" s")

            time.sleep(seconds / 2)
            cpu = measure.cpu_seconds(server.process.pid)
            time.sleep(seconds / 2)
            share = (measure.cpu_seconds(server.process.pid) - cpu) / (seconds / 2)
            ratio("idle, share of a core", share * 100, 2, at_most=True, unit="%")

            flooding = threading.Thread(target=measure.post_all, args=(server.port, flood, 32))
            flooding.start()
            waits = []
            while flooding.is_alive():
                for page in ("/", "/runs", "/metrics"):
                    waits.append(server.http.get(page).raise_for_status().elapsed.total_seconds())
                time.sleep(0.3)
            ended = time.perf_counter()
            eventually(lambda: not server.get("/api/status")["spans_waiting"], timeout=300, every=0.5)
            figure("pages under full ingest load, median", percentile(waits, 0.5), "s")
            figure("pages under full ingest load, slowest", max(waits), "s")
            figure(f"scoring caught up after {len(flood) * 512:,} spans in", time.perf_counter() - ended, "s")
            figure("peak memory", measure.peak_megabytes(server.process.pid), "MB")


if __name__ == "__main__":
    main()
