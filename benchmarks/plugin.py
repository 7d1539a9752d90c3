"""The pytest plugin, and the library as a program calls it, on small and large inputs."""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.guard_agents import EXAMPLES
from benchmarks.measure import figure, quick, ratio
from truepath_analytics.compare import Trial, compare_versions
from truepath_analytics.consistency import Attempt, task_consistency
from truepath_analytics.fidelity import Scorer, load_template
from truepath_analytics.reliability import analyse_reliability
from truepath_analytics.runs.model import Call, Kind, Run

PLAIN = """
import sys, pytest

@pytest.mark.parametrize("number", range({tests}))
def test_plain(number):
    assert "truepath" not in sys.modules and "truepath_analytics" not in sys.modules
"""
CAPTURING = """
import pytest, truepath
from benchmarks.guard_agents import EXAMPLES, checkout, debit

pytestmark = pytest.mark.truepath(EXAMPLES / "checkout.yaml")

@pytest.mark.parametrize("number", range({tests}))
def test_captured(truepath_runs, number):
    if {times}:
        trials = truepath_runs.repeat(lambda: checkout({payments}), times={times})
        assert trials.passed == {times}
        trials.assert_same_steps()
    elif number % 2:
        with truepath.run("checkout"):
            debit("p", "p", 1, "EUR")
        assert "order:debit:risk_check" in truepath_runs.one.broken
    else:
        checkout({payments})
        truepath_runs.assert_verdict("pass")
        truepath_runs.assert_steps(["auth", *["risk_check"] * {payments}, *["debit"] * {payments}])
"""


def suite(source, *options, rounds=1, **sizes):
    """The seconds that a suite takes to pass, by the clock and in CPU time."""
    with tempfile.TemporaryDirectory() as folder:
        (tests := Path(folder, "test_it.py")).write_text(source.format(**{"payments": 3, "times": 0} | sizes))
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, "--rootdir", folder, tests]
        # No other plugin is loaded, so that none hides the cost of ours.
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
        times = []
        for _ in range(rounds):
            began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
            times.append((time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used))
            assert f"{sizes['tests']} passed" in done.stdout, done.stdout + done.stderr
        return tuple(map(min, zip(*times, strict=True)))


def plugin(scale):
    print("The pytest plugin")
    ours = ("-p", "truepath_console.pytest_plugin")
    for tests in (1, 200 * scale):
        without, loaded = (suite(PLAIN, *options, tests=tests, rounds=5)[1] for options in ((), ours))
        ratio(f"a suite of {tests:,} that does not use it, CPU ÷ without it", loaded / without, 1.1, at_most=True)
    first = suite(CAPTURING, *ours, tests=1, rounds=3)
    figure("a suite of one captured test", first[0], "s")

    def more(label, count, unit, **sizes):
        spent = [
            (each - base) * 1e3 / count for each, base in zip(suite(CAPTURING, *ours, **sizes), first, strict=True)
        ]
        figure(f"{label} ({spent[1]:,.2f} ms of CPU)", spent[0], f"ms {unit}")

    more("each further captured test", 20 * scale, "a test", tests=20 * scale + 1)
    more("tests with 10 repeats", 10 * scale, "a test", tests=10 * scale, times=10)
    more(f"one test with {400 * scale:,} repeats", 400 * scale, "a repeat", tests=1, times=400 * scale)
    more(f"one run of {4000 * scale:,} steps", 4000 * scale, "a step", tests=1, payments=2000 * scale)


def batch(payments, skip=None):
    """A run of `checkout.yaml`, in which one payment may skip its check."""
    steps = [("auth", None)] + [(name, n) for n in range(payments) for name in ("risk_check", "debit")]
    steps = [step for step in steps if step != ("risk_check", skip)]
    calls = [
        Call(Kind.STEP, name, "cashier", True, 2 * at, 2 * at + 1, json.dumps({"order_id": n}), '"pass"')
        for at, (name, n) in enumerate(steps)
    ]
    return Run("run", "checkout", calls)


def scoring(payments):
    scorer, run = Scorer(load_template(EXAMPLES / "checkout.yaml")), batch(payments, skip=payments // 2)
    return lambda: scorer.score(run).first_wrong_step == "risk_check"


def aligning(payments):
    scorer, run = Scorer(load_template(EXAMPLES / "checkout.yaml")), batch(payments, skip=payments // 2)
    score = scorer.score(run)
    return lambda: scorer.align(run, score).edit_distance == 1


def paths(runs):
    rng = random.Random(0)
    return [["auth", *rng.choices(["search", "quote", "check"], k=rng.randrange(6)), "debit"] for _ in range(runs)]


def reliability(runs):
    sequences, outcomes, tasks = paths(runs), [n % 5 > 0 for n in range(runs)], [str(n // 5) for n in range(runs)]
    return lambda: abs(analyse_reliability(sequences, outcomes, task_ids=tasks).pass_hat_k[2] - 0.6) < 1e-9


def consistency(runs):
    sequences = paths(runs)
    attempts = [
        Attempt(path, arguments=[{"amount": n % 7}] * len(path), output=f"Paid {n % 7}.", success=True)
        for n, path in enumerate(sequences)
    ]
    distinct = len(set(map(tuple, sequences)))
    return lambda: task_consistency(attempts).distinct_sequences == distinct


def comparing(runs):
    good = Trial(success=True, fidelity=1.0, kept=["missing:risk_check"])
    bad = Trial(success=False, fidelity=0.3, broken=["missing:risk_check"])
    baseline, candidate = [good] * runs, [good, bad] * (runs // 2)
    return lambda: compare_versions(baseline, candidate, tolerance=0.02).verdict == "fail"


def milliseconds(call):
    """Of CPU, at best. The first call pays for imports."""
    times, until = [], time.perf_counter() + 0.5
    while len(times) < 3 or time.perf_counter() < until:
        began = time.process_time()
        assert call()
        times.append(time.process_time() - began)
    return min(times) * 1e3


def library(scale):
    print("The library, in CPU time")
    figure("load_template, retail.yaml", milliseconds(lambda: load_template(EXAMPLES / "retail.yaml").rules), "ms")
    for label, prepare, small, large in [
        ("Scorer.score, a run of {:,} payments", scoring, 3, 2000 * scale),
        ("Scorer.align, a run of {:,} payments", aligning, 3, 2000 * scale),
        ("analyse_reliability, {:,} runs", reliability, 50, 20_000 * scale),
        ("task_consistency, {:,} runs of a task", consistency, 10, 2000 * scale),
        ("compare_versions, {:,} runs a side", comparing, 50, 20_000 * scale),
    ]:
        spent = {size: milliseconds(prepare(size)) for size in (small, large // 10, large)}
        for size in (small, large):
            figure(label.format(size), spent[size], "ms")
        ratio(
            f"{label.partition(',')[0]}, time for ten times the input",
            spent[large] / spent[large // 10],
            12,
            at_most=True,
        )


def main():
    scale = 1 if quick(__doc__) else 5
    plugin(scale)
    library(scale)


if __name__ == "__main__":
    main()
