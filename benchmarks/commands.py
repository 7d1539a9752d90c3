"""Each command and file format, as a user runs them, on small inputs and on ten times as much.

`serve` is timed by `ingest` and `live`. `grafana push` and `alerts test` wait on other services, and are not timed.
"""

import json
import os
import random
import subprocess
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from benchmarks import files, measure
from benchmarks.measure import figure, ratio
from benchmarks.scoring import PROCESS, paths, template
from benchmarks.traffic import WORDS
from tests.support import TRUEPATH, Server, environment

# Each with the share of the full input that it gets.
FORMATS = {
    "protobuf": (files.protobuf, 1),
    "OTLP lines": (files.otlp_lines, 1),
    "transcripts": (files.transcripts, 1),
    "CSV": (files.csv_rows, 1),
    "gzipped protobuf": (files.gzipped_protobuf, 0.2),
    "one OTLP request": (files.one_otlp_request, 0.2),
    "Jaeger": (files.jaeger, 0.2),
    "printed spans": (files.printed_spans, 0.2),
    "rows in JSON Lines": (files.json_rows, 0.2),
    "Anthropic messages": (files.anthropic_messages, 0.2),
}
RULES, EDITED = "payment.yaml", "edited.yaml"


class Done(NamedTuple):
    seconds: float
    megabytes: float


def run(*arguments, holds=(), counts=None):
    """Its output must hold each text in `holds`, and each in `counts` that many times."""
    # A child's peak memory starts from its parent's, so the output is never read whole.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen([*TRUEPATH, *map(str, arguments)], stdout=output, stderr=errors, env=environment())
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        errors.seek(0)
        said = errors.read()
        assert process.returncode in (0, 1, 3) and "Traceback" not in said, (arguments, said)
        for text in holds:
            assert occurrences(output, text), (arguments, text, os.pread(output.fileno(), 2000, 0))
        for text, times in (counts or {}).items():
            assert (found := occurrences(output, text)) == times, (arguments, text, found, times)
    return Done(seconds, usage.ru_maxrss / 1024)


def occurrences(file, text, block=1 << 20):
    wanted, starts = text.encode(), range(0, os.fstat(file.fileno()).st_size, block)
    return sum(os.pread(file.fileno(), block + len(wanted) - 1, start).count(wanted) for start in starts)


class Growth:
    """Prints the work's speed, and remembers what ten times the input cost."""

    def __init__(self):
        self.times, self.peaks = [], []

    def measure(self, label, count, work):
        small, large = work(count // 10), work(count)
        self.times.append(large.seconds / small.seconds)
        self.peaks.append(large.megabytes)
        memory = f"{small.megabytes:,.0f} to {large.megabytes:,.0f} MB"
        figure(label, count / large.seconds, f"runs/s; {self.times[-1]:.1f}× the time of a tenth, {memory}")


def passing(count):
    return sum([step for step, ok in path if ok] == list(PROCESS) for path in paths(count))


def reports(count):
    """For the transcripts of that many runs: each report's arguments, and what it must say."""
    kept, spans = passing(count), sum(map(len, paths(count))) + 2 * count
    verdicts = f"{count:,} runs, {kept:,} pass, {count - kept:,} fail"
    return {
        "runs": (["runs"], {"holds": [f"{count:,} runs from {spans:,} spans"]}),
        "runs --json": (["runs", "--json"], {"counts": {'"handoffs"': count}}),
        "check": (["check", "-t", RULES], {"holds": [verdicts]}),
        "check --json": (["check", "-t", RULES, "--json"], {"counts": {'"verdict":"pass"': kept}}),
        "reliability": (["reliability", "--json"], {"holds": [f'"runs":{count},', '"success_rate":0.8']}),
        "consistency": (["consistency", "--json"], {"holds": [f'"repeated_tasks":{count // 4},']}),
        "discover": (["discover", "--latest", count], {"holds": PROCESS}),
        "template preview": (
            ["template", "preview", EDITED, "--against", RULES, "--latest", count],
            {"holds": [f"{count:,} runs, {kept:,} would newly fail"]},
        ),
        "export": (["export"], {"counts": {'"spanId"': spans}}),
    }


def report(name, count, *where):
    arguments, answer = reports(count)[name]
    return run(*arguments, *where, **answer)


def imported(name, write, count):
    """The file is `name-count`, and its store is in the folder `name-count.store`."""
    spans = write(file := Path(f"{name}-{count}"), list(paths(count)))
    return run("import", file, "--data", store(name, count), holds=[f"Imported {spans:,} span records"])


def store(name, count):
    return Path(f"{name}-{count}.store", "data")


def long_prompts(path, runs):
    return files.transcripts(path, runs, lambda task: " ".join(random.Random(task).choices(WORDS, k=2650)))


def start_up():
    ratio(
        "truepath --help", min(run("--help", holds=["check"]).seconds for _ in range(5)), 0.3, at_most=True, unit=" s"
    )
    files.transcripts(Path("tiny"), list(paths(10)))
    ratio(
        "check on a small file", min(report("check", 10, "tiny").seconds for _ in range(3)), 2, at_most=True, unit=" s"
    )
    seconds("template validate", "template", "validate", RULES, holds=["missing:debit"])
    seconds("template schema", "template", "schema", holds=["must_follow"])
    seconds("tokens create", "tokens", "create", "--data", "guarded", "--json", holds=["admin"])
    seconds("grafana export", "grafana", "export", "dashboards")
    assert any(Path("dashboards").rglob("*.json"))
    seconds("demo, started and stopped", "demo", "--for", 0, "--port", 0, holds=["Truepath is at"])


def seconds(label, *arguments, **answer):
    figure(label, run(*arguments, **answer).seconds, "s")


def stopped_store(growth, count):
    def stored(count):
        return "--data", store("transcripts", count)

    def compare(count):
        return run("compare", *[f"CSV-{count // 2}"] * 2, "--json", holds=[f'"candidate_runs":{count // 2},'])

    def restore(count):
        return run("restore", f"{count}.zip", "--data", f"restored-{count}", holds=[f"Restored {count:,} runs"])

    for name in reports(10):
        growth.measure(name, count, lambda count, name=name: report(name, count, *stored(count)))
    growth.measure("backup", count, lambda count: run("backup", f"{count}.zip", *stored(count), holds=["Wrote"]))
    growth.measure("restore", count, restore)
    for half in (count // 20, count // 2):
        files.csv_rows(Path(f"CSV-{half}"), list(paths(half)))
    growth.measure("compare, two CSV files of half the runs", count, compare)


def running_server(count):
    with Server(store("transcripts", count).parent) as server:
        where = "--server", server.url
        for name in "check", "runs --json", "export":
            done = report(name, count, *where)
            figure(name, count / done.seconds, f"runs/s, {done.megabytes:,.0f} MB")
        seconds("storage", "storage", *where, holds=["spans"])
        seconds("alerts list", "alerts", "list", *where, "--json", holds=["[]"])
        seconds("erase one run", "erase", "0/0", *where, holds=["Erased 1 run"])
        seconds("doctor", "doctor", *where, "--json", counts={'"failed"': 0})
        done = run("import", f"protobuf-{count}", *where, holds=["Imported"])
        figure("import, protobuf", count / done.seconds, f"runs/s, {done.megabytes:,.0f} MB")
        figure("the server's peak memory", measure.peak_megabytes(server.process.pid), "MB")
        seconds("rescore, until queued", "rescore", *where, "--workflow", "imported", holds=[f"{count - 1:,} runs"])


def unusual(count):
    long_runs = [[(PROCESS[(n * step) % 7 + step % 2], True) for step in range(500)] for n in range(count // 10)]
    files.protobuf(Path("long"), long_runs)
    done = run("check", "long", "-t", RULES, holds=[f"{len(long_runs):,} runs, 0 pass"])
    figure("check, a file with runs of 500 steps", 500 * len(long_runs) / done.seconds, "steps/s")
    many = [{"id": f"s{n}", "match": PROCESS[n % 8], "precondition": f"args.amount != {-1 - n}"} for n in range(100)]
    Path("many.yaml").write_text(json.dumps({"workflow_template": {"name": "payment", "steps": many}}))
    done = run("check", f"protobuf-{count}", "-t", "many.yaml", holds=[f"{count:,} pass"])
    figure(f"check, a file of {count:,} runs against 100 preconditions", count / done.seconds, "runs/s")


def main():
    count, growth = 2000 if measure.quick(__doc__) else 30_000, Growth()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path(RULES).write_text(template(rich=True).text)
        Path(EDITED).write_text("workflow_template: {name: payment, steps: [{id: debit, forbidden: true}]}")
        print("Commands, start-up included")
        start_up()
        print(f"Importing {count:,} runs, or a fifth as many from gzipped protobuf on")
        for name, (write, share) in FORMATS.items():
            growth.measure(name, int(count * share), lambda count, name=name, write=write: imported(name, write, count))
        print(f"On a stopped store of {count:,} runs, which the template has not scored")
        stopped_store(growth, count)
        print("On a running server with those runs")
        running_server(count)
        print(f"{count // 5:,} runs, each with a prompt of 20 kB as its input, in a message and in an argument")
        growth.measure("import", count // 5, lambda count: imported("prompts", long_prompts, count))
        for name in "check", "check --json", "consistency", "export":
            growth.measure(name, count // 5, lambda n, name=name: report(name, n, "--data", store("prompts", n)))
        print("Other shapes, and growth")
        unusual(count // 10)
        ratio("time for ten times the input, the worst", max(growth.times), 12, at_most=True)
        ratio("peak memory, the worst", max(growth.peaks), 1000, at_most=True, unit=" MB ")


if __name__ == "__main__":
    main()
