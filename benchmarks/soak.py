"""A steady 10,000 spans/s into one server: do memory, lag and the number of parts stay level?

The full soak is `--minutes 20`. "Level" compares the last quarter with the second, as the first is for warming up.
"""

import argparse
import os
import random
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.measure import cpu_seconds, figure, percentile, post_all, ratio
from benchmarks.traffic import ingest_requests
from tests.support import Server, eventually

SPANS_A_REQUEST, SPANS_A_RUN, SENDERS = 500, 10, 16
TEMPLATE = """\
workflow_template:
  name: payment
  steps:
    - {id: auth, mandatory: true}
    - {id: risk_check, mandatory: true, must_follow: [auth]}
    - {id: debit, mandatory: true, must_follow: [risk_check], precondition: args.amount >= 0}
"""


class Sample(NamedTuple):
    megabytes: float
    lag: float
    parts: int
    cpu: float
    load: float


def paced(requests, rate):
    """A function from a request's number to its body, which it returns once that request is due."""
    patterns = [
        (request.SerializeToString(), {span.trace_id for span in request.resource_spans[0].scope_spans[0].spans})
        for request in ingest_requests(min(requests, 100), spans_each=SPANS_A_REQUEST)
    ]
    began = time.monotonic()

    def body(number):
        made, traces = patterns[number % len(patterns)]
        for trace in traces:
            fresh = random.randbytes(len(trace))
            made = made.replace(trace, fresh).replace(trace.hex().encode(), fresh.hex().encode())
        time.sleep(max(0, began + number * SPANS_A_REQUEST / rate - time.monotonic()))
        return made

    return body


def sample(server):
    lag = float(re.search(r"^truepath_\w*lag_seconds (\S+)", server.http.get("/metrics").text, re.MULTILINE)[1])
    parts = sum(table["parts"] for table in server.get("/api/storage")["tables"].values())
    memory = psutil.Process(server.process.pid).memory_info().rss / 1e6
    return Sample(memory, lag, parts, cpu_seconds(server.process.pid), os.getloadavg()[0])


def report(samples, seconds):
    quarters = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
    print("  quarter  memory MB  lag s, median and 95%  parts, median and most  cores  machine's load")
    for number, each in enumerate(quarters, start=1):
        megabytes, lags, parts, cpu, loads = zip(*each, strict=True)
        cores = (cpu[-1] - cpu[0]) / (seconds / len(samples) * max(1, len(each) - 1))
        print(
            f"  {number:>7}{median(megabytes):>11,.0f}{median(lags):>16.2f}{percentile(lags, 0.95):>7.2f}"
            f"{median(parts):>18.0f}{max(parts):>6}{cores:>7.2f}{median(loads):>16.1f}"
        )
    for label, field, limit in (("Memory", "megabytes", 1.25), ("Lag", "lag", 1.5), ("Parts", "parts", 1.5)):
        early, late = (median(getattr(each, field) for each in quarters[n]) for n in (1, 3))
        ratio(f"{label}: last quarter over second", late / max(early, 0.1), limit, at_most=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="ten seconds")
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--rate", type=int, default=10_000, help="spans a second")
    options = parser.parse_args()
    seconds = 10 if options.quick else options.minutes * 60
    requests = int(seconds * options.rate / SPANS_A_REQUEST)
    spans = requests * SPANS_A_REQUEST
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        (template := Path(folder) / "payment.yaml").write_text(TEMPLATE)
        with Server(folder, "--templates", template) as server:
            bodies = map(paced(requests, options.rate), range(requests))
            sending, samples = pool.submit(post_all, server.port, bodies, SENDERS), []
            while not sending.done():
                samples.append(sample(server))
                time.sleep(min(5, seconds / 20))
            took, cpu = sending.result(), cpu_seconds(server.process.pid) - samples[0].cpu
            eventually(lambda: server.get("/api/status")["runs_scored"] == spans // SPANS_A_RUN, 600, every=2)
            assert server.get("/api/status")["spans"] == spans
            assert server.get("/api/totals")["overall"]["verdicts"]["pass"] == spans // SPANS_A_RUN
            tables = server.get("/api/storage")["tables"]
    print(f"Soak: {spans:,} spans in {took:,.0f} s, all counted once and scored, on {os.cpu_count()} cores")
    report(samples, took)
    ratio("Rate held, over the rate asked for", spans / took / options.rate, 0.98)
    figure("Server's CPU for a span", cpu / spans * 1e6, "µs")
    figure("Disk for a span, with its links", (tables["spans"]["bytes"] + tables["links"]["bytes"]) / spans, "bytes")
    figure("Disk for a run's score", tables["runs"]["bytes"] * SPANS_A_RUN / spans, "bytes")


if __name__ == "__main__":
    main()
