"""From stored spans to stored scores, beside pm4py and agentevals."""

import gc
import json
import random
import subprocess
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import figure, ratio
from benchmarks.peers import peer_python
from benchmarks.traffic import STEPS, add_span, new_request
from truepath_analytics.fidelity import parse_template
from truepath_analytics.jobs.scoring import ScoringJob
from truepath_analytics.runs.library import Library
from truepath_collector.collector import Collector
from truepath_collector.store.database import Database
from truepath_collector.store.schema import migrate
from truepath_console.__main__ import GC_THRESHOLDS

PROCESS = STEPS[:8]
AGENTS = dict(zip(PROCESS, ["intake"] * 3 + ["risk"] * 2 + ["ledger"] * 3, strict=True))
SCHEMA = {"type": "object", "required": ["order_id", "amount"], "properties": {"amount": {"maximum": 99_000}}}


def template(*, rich):
    steps = [
        {"id": step, "mandatory": True, "must_follow": list(PROCESS[position - 1 : position])}
        for position, step in enumerate(PROCESS)
    ]
    rules = {"name": "payment", "steps": steps}
    if rich:
        steps[5]["precondition"] = {"passed": "risk_check.result == 'pass'", "limit": "args.amount <= 98000"}
        rules["contracts"] = [{"from": "risk", "to": "ledger", "schema": SCHEMA}]
    return parse_template(json.dumps({"workflow_template": rules}), "benchmark")


def paths(count, seed=0):
    """Each step is skipped, retried or swapped with the one before in 5% of runs."""
    rng = random.Random(seed)
    for _ in range(count):
        path = []
        for step in PROCESS:
            fault = rng.choice(("skip", "retry", "swap")) if rng.random() < 0.05 else None
            if fault == "retry":
                path.append((step, False))
            if fault != "skip":
                path.insert(len(path) - (fault == "swap" and bool(path)), (step, True))
        yield path or [(PROCESS[0], True)]


def requests(all_paths, *, handoffs, seed=0, workflows=("payment",)):
    rng, now = random.Random(seed), time.time_ns()
    request, spans = new_request()
    for number, path in enumerate(all_paths):
        trace, root, began = rng.randbytes(16), rng.randbytes(8), now + number * 10**6
        common = {"workflow_instance_id": trace.hex(), "gen_ai.workflow.name": workflows[number % len(workflows)]}
        payment = json.dumps({"order_id": f"o-{number}", "amount": rng.randrange(100_000)})
        calls = []
        for step, ok in path:
            if handoffs and step == "debit":
                marks = {"gen_ai.operation.name": "truepath.handoff", "truepath.name": "ledger"}
                calls.append((marks | {"gen_ai.agent.id": "risk", "truepath.input": payment}, True))
            result = '"deny"' if rng.random() < 0.02 else '"pass"'
            marks = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": step, "gen_ai.agent.id": AGENTS[step]}
            calls.append((marks | {"gen_ai.tool.call.arguments": payment, "gen_ai.tool.call.result": result}, ok))
        for position, (marks, ok) in enumerate(calls, start=1):
            start = began + position * 10**7
            times = {"start_time_unix_nano": start, "end_time_unix_nano": start + rng.randrange(10**6, 10**7)}
            ids = {"trace_id": trace, "span_id": rng.randbytes(8), "parent_span_id": root}
            add_span(spans, common | marks, name="call", status=None if ok else {"code": 2}, **ids, **times)
        times = {"start_time_unix_nano": began, "end_time_unix_nano": began + (len(calls) + 1) * 10**7}
        marks = {"gen_ai.operation.name": "invoke_workflow"}
        add_span(spans, common | marks, name="payment", trace_id=trace, span_id=root, **times)
        if len(spans) >= 2000:
            yield request
            request, spans = new_request()
    yield request


def ours(all_paths, rules, *, handoffs=False, after=()):
    """Seconds from stored spans to the last stored score, and how many runs passed.

    The job starts cold, unless it has first scored the runs in `after`.
    """
    with tempfile.TemporaryDirectory() as folder, Database.in_folder(Path(folder)) as database:
        migrate(database)
        job = ScoringJob(database, Library([rules]))
        for seed, runs in enumerate(filter(None, (after, all_paths))):
            with closing(Collector(database)) as collector:
                collector.load(requests(runs, handoffs=handoffs, seed=seed))
            while database.value("SELECT count() FROM system.merges"):
                time.sleep(0.2)
            began = time.perf_counter()
            job.catch_up()
            seconds = time.perf_counter() - began
        runs, passed = database.rows("SELECT count(), countIf(verdict = 'pass') FROM runs FINAL")[0]
        assert runs == len(after) + len(all_paths)
        return seconds, passed


def peers(all_paths):
    python = peer_python("conformance", "pm4py==2.7.*", "agentevals==0.0.9")
    script = Path(__file__).with_name("scoring_peers.py")
    work = json.dumps({"process": PROCESS, "runs": [[step for step, _ in path] for path in all_paths]})
    done = subprocess.run([python, "-I", script], input=work, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def keeps_the_order(path):
    first_success = {step: position for position, (step, ok) in reversed(list(enumerate(path))) if ok}
    first_call = {step: position for position, (step, _) in reversed(list(enumerate(path)))}
    whole = len(first_success) == len(PROCESS)
    return whole and all(first_success[a] < first_call[b] for a, b in pairwise(PROCESS))


def main():
    gc.set_threshold(*GC_THRESHOLDS)  # as the `truepath` command does
    count = 30_000 if measure.quick(__doc__) else 100_000
    all_paths = list(paths(count))
    rates = peers(all_paths)
    print(f"Scoring {count:,} runs")
    for name, rate in rates.items():
        figure(name, rate, "runs/s")
    ours(all_paths[:100], template(rich=True))  # so that imports are not timed, as the peers' are not
    plain_seconds, passed = ours(all_paths, template(rich=False))
    assert passed == sum(map(keeps_the_order, all_paths))
    rich_seconds, rich_passed = ours(all_paths, template(rich=True), handoffs=True)
    assert 0.9 * passed < rich_passed < passed
    figure("presence and order rules", count / plain_seconds, "runs/s")
    warm_seconds, _ = ours(all_paths, template(rich=False), after=list(paths(count, seed=1)))
    figure("the same, in a job that has scored as many other runs", count / warm_seconds, "runs/s")
    figure("with preconditions and a contract", count / rich_seconds, "runs/s")
    best = max(rate for name, rate in rates.items() if name.startswith("pm4py"))
    ratio("presence and order, against pm4py's best", count / plain_seconds / best, 4)
    ratio("with preconditions and a contract, against pm4py's best", count / rich_seconds / best, 1)
    ratio("the same, against agentevals", count / rich_seconds / rates["agentevals unordered"], 14)
    tenth, _ = ours(all_paths[: count // 10], template(rich=False))
    ratio("time for ten times the runs", plain_seconds / tenth, 12, at_most=True)
    short, long = (ours([[(step, True) for step in PROCESS] * n], template(rich=True))[0] for n in (125, 1250))
    ratio("time for one run of 10,000 steps, against 1,000", long / short, 12, at_most=True)
    rng = random.Random(1)
    erratic = [[(rng.choice(PROCESS), True) for _ in range(12)] for _ in range(count // 10)]
    erratic_rates = peers(erratic)
    print(f"Every run a different shape: {len(erratic):,} runs of 12 steps")
    for name, rate in erratic_rates.items():
        figure(name, rate, "runs/s")
    erratic_seconds, passed = ours(erratic, template(rich=False))
    assert passed == sum(map(keeps_the_order, erratic))
    figure("presence and order rules", len(erratic) / erratic_seconds, "runs/s")


if __name__ == "__main__":
    main()
