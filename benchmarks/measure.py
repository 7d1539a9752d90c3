"""What the benchmarks share: sending load on loopback, reading a process's costs, and printing a ratio."""

import argparse
import http.client
import math
import threading
import time
from pathlib import Path

import psutil

PROTOBUF = {"Content-Type": "application/x-protobuf"}


def quick(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="smaller inputs")
    return parser.parse_args().quick


def ratio(label, value, target, *, at_most=False, unit="×"):
    met = value <= target if at_most else value >= target
    bound = "at most" if at_most else "at least"
    print(
        f"  {label:<62}{value:>9,.2f}{unit:<4}target {bound} {target:g}{unit}: {'met' if met else 'MISSED'}", flush=True
    )


def figure(label, value, unit):
    print(f"  {label:<62}{value:>9,.{0 if value >= 100 else 2}f} {unit}", flush=True)


def in_parallel(bodies, senders, connect):
    """Seconds until all are sent. `connect` gives each sender its function of a body."""
    remaining, errors = iter(bodies), []

    def send_all():
        try:
            send = connect()
            for body in remaining:
                send(body)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=send_all) for _ in range(senders)]
    began = time.perf_counter()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return time.perf_counter() - began


def post_all(port, bodies, senders, headers=PROTOBUF):
    def connect():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)

        def send(body):
            connection.request("POST", "/v1/traces", body, headers)
            response = connection.getresponse()
            answer = response.read()
            assert response.status == 200, (response.status, answer)

        return send

    return in_parallel(bodies, senders, connect)


def cpu_seconds(pid):
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def folder_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def percentile(values, share):
    """By nearest rank."""
    return sorted(values)[math.ceil(len(values) * share) - 1]
