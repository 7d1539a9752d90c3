"""Each command and file format, as a user runs them, on small inputs and on ten times as much."""

import csv
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import figure, ratio
from benchmarks.scoring import PROCESS, paths, requests, template
from tests.support import TRUEPATH, environment
from truepath_collector.otlp_json import dump_request
from truepath_console.sources import framed


def timed(*arguments):
    """Seconds, peak megabytes and standard output."""
    with tempfile.TemporaryFile() as captured:
        began = time.perf_counter()
        command = [*TRUEPATH, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=captured, stderr=subprocess.DEVNULL, env=environment())
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        assert process.returncode in (0, 1, 3), (command, process.returncode)
        captured.seek(0)
        return seconds, usage.ru_maxrss / 1024, captured.read()


def write_protobuf(path, runs):
    path.write_bytes(b"".join(map(framed, requests(runs, handoffs=True))))


def write_json_lines(path, runs):
    path.write_bytes(b"\n".join(map(dump_request, requests(runs, handoffs=True))))


def write_csv(path, runs):
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(("run", "step", "time", "outcome", "task"))
        for number, run in enumerate(runs):
            for position, (step, _) in enumerate(run):
                outcome = "success" if number % 5 else "failure"
                table.writerow((f"run-{number}", step, f"2026-03-01T10:00:{position:02}Z", outcome, number // 4))


def write_transcripts(path, runs):
    def messages(run):
        yield {"role": "user", "content": "Please pay this order."}
        for position, (step, ok) in enumerate(run):
            call = {"id": f"c{position}", "function": {"name": step, "arguments": '{"amount": 5}'}}
            yield {"role": "assistant", "tool_calls": [call]}
            yield {"role": "tool", "tool_call_id": call["id"], "content": "pass" if ok else "Error"}

    trials = (
        {"task_id": n // 4, "trial": n % 4, "reward": n % 5 and 1, "traj": list(messages(run))}
        for n, run in enumerate(runs)
    )
    path.write_text(json.dumps(list(trials)))


FORMATS = {"pb": write_protobuf, "jsonl": write_json_lines, "csv": write_csv, "json": write_transcripts}


def scaling(label, small, large, runs):
    figure(label, runs / large[0], f"runs/s; {large[0] / small[0]:.1f}× the time of a tenth, {large[1]:,.0f} MB")
    return large[0] / small[0]


def main():
    count = 3000 if measure.quick(__doc__) else 30_000
    print(f"Commands, start-up included, on {count:,} runs")
    with tempfile.TemporaryDirectory() as name:
        folder, growth = Path(name), []
        rules = folder / "payment.yaml"
        rules.write_text(template(rich=True).text)
        write_json_lines(folder / "tiny.jsonl", list(paths(10)))
        ratio("truepath --help", min(timed("--help")[0] for _ in range(5)), 0.3, at_most=True, unit=" s")
        tiny = min(timed("check", folder / "tiny.jsonl", "-t", rules)[0] for _ in range(3))
        ratio("check on a small file", tiny, 2, at_most=True, unit=" s")
        sizes = (count // 10, count)
        for suffix, write in FORMATS.items():
            for size in sizes:
                write(folder / f"{size}.{suffix}", list(paths(size)))
            both = [
                timed("import", folder / f"{size}.{suffix}", "--data", folder / f"{size}-{suffix}") for size in sizes
            ]
            growth.append(scaling(f"import, {write.__name__.removeprefix('write_').replace('_', ' ')}", *both, count))
        reports = {
            "runs": ("runs",),
            "runs --json": ("runs", "--json"),
            "check": ("check", "-t", rules),
            "check --json": ("check", "-t", rules, "--json"),
            "reliability": ("reliability",),
            "consistency": ("consistency",),
            "discover": ("discover",),
            "export": ("export",),
        }
        for label, arguments in reports.items():
            both = [timed(*arguments, "--data", folder / f"{size}-json") for size in sizes]
            assert "--json" not in arguments or json.loads(both[1][2])["summary"]["runs"] == count
            growth.append(scaling(f"{label}, on a stopped store", *both, count))
        both = [timed("compare", *[folder / f"{size}.csv"] * 2, "-t", rules) for size in sizes]
        growth.append(scaling("compare, two files", *both, 2 * count))
        ratio("time for ten times the input, the worst of those", max(growth), 12, at_most=True)

        long_runs = [[(PROCESS[(n * step) % 7 + step % 2], True) for step in range(500)] for n in range(count // 100)]
        write_protobuf(folder / "long.pb", long_runs)
        figure(
            "check, runs of 500 steps",
            500 * len(long_runs) / timed("check", folder / "long.pb", "-t", rules)[0],
            "steps/s",
        )
        many = [{"id": f"s{n}", "match": PROCESS[n % 8], "precondition": f"args.amount != {n}"} for n in range(100)]
        rules.write_text(json.dumps({"workflow_template": {"name": "payment", "steps": many}}))
        seconds = timed("check", folder / f"{sizes[0]}.pb", "-t", rules)[0]
        figure("check, 100 preconditions", sizes[0] / seconds, "runs/s")


if __name__ == "__main__":
    main()
