"""The decorators' cost beside the hand-written OpenTelemetry SDK's and traceloop-sdk's, the cheapest agent SDK.

A step has three small arguments and a small result, ten to a run, and goes to a counting receiver in another process.
Truepath has its defaults: it masks, and writes each request to its spool. Every figure is CPU time, the least of a
few fresh processes.
"""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

from benchmarks.decorators_agent import STEPS
from benchmarks.measure import figure, quick, ratio
from benchmarks.peers import peer_python

HERE = Path(__file__).parent
SPANS_A_RUN = STEPS + 1
SDK = ("opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http")
NAMES = {"truepath": "Truepath", "sdk": "hand-written SDK", "traceloop": "traceloop-sdk"}


class Cost(NamedTuple):
    start_ms: float
    caller_us: float
    process_us: float
    lost: int


def measure(python, tool, mode, runs, url, spool):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TRUEPATH_", "OTEL_"))}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Every tool starts from compiled files.
    environment |= {
        "TRUEPATH_SPOOL_DIR": spool,
        "TRACELOOP_TELEMETRY": "false",
        "TRACELOOP_METRICS_ENABLED": "false",
        "OTEL_BSP_MAX_QUEUE_SIZE": "1000000",
    }
    command = [python, "-P", HERE / "decorators_agent.py", tool, mode, str(runs), url]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    start, caller, process = map(float, done.stdout.splitlines()[-1].split())
    with build_opener(ProxyHandler({})).open(url) as answer:
        lost = (runs + 2) * SPANS_A_RUN - int(answer.read())
    spans = runs * SPANS_A_RUN
    return Cost(start * 1e3, caller * 1e6 / spans, process * 1e6 / spans, lost)


def compare(pythons, mode, runs, repeats, url, spool):
    tries = [{tool: measure(pythons[tool], tool, mode, runs, url, spool) for tool in NAMES} for _ in range(repeats)]
    # A tool that dropped spans would look cheaper than it is.
    assert not any(cost.lost for costs in tries for cost in costs.values()), tries
    best = {tool: Cost(*map(min, zip(*(costs[tool] for costs in tries), strict=True))) for tool in NAMES}
    print(f"{mode.capitalize()} steps, {runs * SPANS_A_RUN:,} spans")
    for tool, name in NAMES.items():
        figure(f"{name}: caller CPU", best[tool].caller_us, "µs a call")
        figure(f"{name}: process CPU", best[tool].process_us, "µs a span")
    ours = best["truepath"]
    ratio("Process CPU against the hand-written SDK's", ours.process_us / best["sdk"].process_us, 0.5, at_most=True)
    ratio("Caller CPU against traceloop-sdk's", ours.caller_us / best["traceloop"].caller_us, 0.5, at_most=True)
    return best


def main():
    runs, repeats = (300, 1) if quick(__doc__) else (1000, 3)
    peer = peer_python("traceloop", "traceloop-sdk==0.62.*", "httpx")
    sdk = peer_python("opentelemetry", *(f"{name}=={version(name)}" for name in SDK))
    pythons = {"truepath": sys.executable, "sdk": sdk, "traceloop": peer}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-P", HERE / "decorators_sink.py"], **pipes) as sink,
        tempfile.TemporaryDirectory() as spool,
    ):
        url = f"http://127.0.0.1:{int(sink.stdout.readline())}"
        results = [compare(pythons, mode, runs, repeats, url, spool) for mode in ("sync", "async")]
        print("Importing, setting up and making a first run")
        start = {tool: min(result[tool].start_ms for result in results) for tool in NAMES}
        for tool, name in NAMES.items():
            figure(name, start[tool], "ms")
        ratio("Against the SDK's", start["truepath"] / start["sdk"], 1.3, at_most=True)
        print("A burst of 50,000 spans")
        burst = measure(sys.executable, "truepath", "sync", 50_000 // SPANS_A_RUN + 1, url, spool)
        figure("Truepath: process CPU", burst.process_us, "µs a span")
        ratio("Spans lost", burst.lost, 0, at_most=True, unit="")


if __name__ == "__main__":
    main()
