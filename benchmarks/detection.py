"""How soon a drop in fidelity is found, and how often one is found where there is none. Seeded.

Nine rules are each broken in 0.55% of runs and a tenth, the skip, in 0.05%: 95% of runs score 1, and the mean is 0.994.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truepath_analytics.alerts.causes import Failure
from truepath_analytics.alerts.drops import Drop, DropDetector
from truepath_analytics.alerts.incidents import Incident
from truepath_analytics.alerts.policy import Broken, Policy
from truepath_analytics.alerts.streams import Totals
from truepath_analytics.alerts.watch import Watch

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]  # a row for each run, a column for each rule

RULES = ("missing:risk_check", *(f"rule:{k}" for k in range(1, 10)))
AGENTS = ("risk", *(("intake", "risk", "ledger") * 3))
LOSSES = np.array([0.10, 0.05, 0.05, 0.08, 0.10, 0.10, 0.12, 0.15, 0.20, 0.25])
QUIET = np.array([0.0005, *[0.0055] * 9])
POLICY = Policy(rules=frozenset(RULES))
REFERENCE, STREAM, CAP = 5_000, 100_000, 30_000
WINDOWS = (50, 200, 1_000, 2_000, 5_000)
SECONDS_A_RUN = 30.0  # under 100,000 runs in 30 days, so the shipped threshold is its lowest and least forgiving


class Change(NamedTuple):
    name: str
    before: Floats
    after: Floats


def with_skip(rate: float) -> Floats:
    return np.array([rate, *QUIET[1:]])


SKIP = Change("One skip, 0.05% to 2%", QUIET, with_skip(0.02))
CHANGES = (
    *(Change(f"All violations x{factor}", QUIET, QUIET * factor) for factor in (1.5, 3, 10)),
    SKIP,
    Change("One skip, 0.5% to 2.5%", with_skip(0.005), with_skip(0.025)),
)


@dataclass(slots=True)
class SimulatedRun:
    fidelity: float
    kept: tuple[str, ...]
    broken: tuple[Broken, ...]
    task_id: str = ""
    id: str = "run"
    version: str = ""
    model: str = ""
    outcome: str = "success"
    verdict: str = "pass"
    end_ns: int = 0
    unknown: tuple[str, ...] = ()


@cache
def run_of(code: int) -> SimulatedRun:
    broken = tuple((RULES[k], AGENTS[k], float(LOSSES[k])) for k in range(len(RULES)) if code >> k & 1)
    kept = tuple(rule for k, rule in enumerate(RULES) if not code >> k & 1)
    return SimulatedRun(max(0.0, 1 - sum(loss for _, _, loss in broken)), kept, broken)


def draw(rng: np.random.Generator, rates: Floats, runs: int) -> Flags:
    return rng.random((runs, len(RULES)), dtype=np.float32) < rates


def codes(flags: Flags) -> NDArray[np.int64]:
    return flags @ (1 << np.arange(len(RULES)))


def as_runs(flags: Flags) -> list[SimulatedRun]:
    return list(map(run_of, codes(flags).tolist()))


def losses(flags: Flags) -> Floats:
    return np.minimum(flags @ LOSSES, 1.0)


# Each method gives its statistic at every run after the reference, which is also the history that fills its window.


def window_sums(values: NDArray[np.generic], size: int) -> Floats:
    sums = np.cumsum(values, axis=0, dtype=np.float64)
    sums = np.concatenate([np.zeros_like(sums[:1]), sums])
    return sums[REFERENCE + 1 :] - sums[REFERENCE + 1 - size : -size]


def score_window(size: int, flags: Flags) -> Floats:
    loss = losses(flags)
    return (window_sums(loss, size) / size - loss[:REFERENCE].mean()) / loss[:REFERENCE].std()


def cusum(flags: Flags) -> Floats:
    loss = losses(flags)
    walk = np.cumsum(loss[REFERENCE:] - 1.5 * loss[:REFERENCE].mean())
    return walk - np.minimum(np.minimum.accumulate(walk), 0)


def rule_window(flags: Flags) -> Floats:
    expected = (flags[:REFERENCE].sum(axis=0) + 1) * 1_000 / REFERENCE
    return np.asarray(((window_sums(flags, 1_000) - expected) / np.sqrt(expected)).max(axis=1))


RIVALS: dict[str, Callable[[Flags], Floats]] = {
    **{f"Window {size:,}": partial(score_window, size) for size in WINDOWS},
    "CUSUM": cusum,
    "Per-rule window 1,000": rule_window,
}


def detector_steps(flags: Flags) -> Iterator[tuple[int, DropDetector]]:
    """The product's detector after each failure, with its baseline from the reference and no safety margin."""
    detector = DropDetector()
    detector.follow(POLICY)
    columns = {"": losses(flags[:REFERENCE])} | dict(zip(RULES, flags[:REFERENCE].T.astype(float), strict=True))
    for name, values in columns.items():
        detector.stream(name).set_baseline(Totals(REFERENCE, values.sum(), (values**2).sum()), margin=1.0)
    stream, previous = codes(flags[REFERENCE:]), -1
    for number in np.flatnonzero(stream).tolist():
        run, clean, previous = run_of(int(stream[number])), number - previous - 1, number
        detector.score.n += clean
        detector.add_kept(RULES, clean)
        detector.add_kept(run.kept, 1)
        detector.add_failure(Failure.of(run, number, run.broken), 1 - run.fidelity, 0.0)
        yield number, detector


def highest_evidence(flags: Flags) -> float:
    highest = 0.0
    for _, detector in detector_steps(flags):
        if detector.evidence_reaches(highest):
            highest = detector.evidence()
    return highest


def first_drop(flags: Flags, threshold: float) -> tuple[int, Drop | None]:
    for number, detector in detector_steps(flags):
        if detector.evidence_reaches(threshold):
            return number + 1, detector.fire()
    return CAP, None


def equal_false_alarms(repetitions: int) -> tuple[float, float]:
    """Print the delays. Returns how many times sooner the skip is found, and how often it is rightly blamed."""
    rng = np.random.default_rng(1)
    names, thresholds, rows = [*RIVALS, "Truepath"], {}, {}
    for rates in (QUIET, with_skip(0.005)):
        streams = (draw(rng, rates, REFERENCE + STREAM) for _ in range(repetitions))
        peaks = [[*(rival(flags).max() for rival in RIVALS.values()), highest_evidence(flags)] for flags in streams]
        thresholds[rates[0]] = np.quantile(peaks, 0.37, axis=0)
    right = 0
    for change in CHANGES:
        *limits, ours = thresholds[change.before[0]]
        delays = []
        for _ in range(repetitions):
            flags = np.concatenate([draw(rng, change.before, REFERENCE), draw(rng, change.after, CAP)])
            alarms = [rival(flags) > limit for rival, limit in zip(RIVALS.values(), limits, strict=True)]
            delay, drop = first_drop(flags, ours)
            delays.append([*(alarm.argmax() + 1 if alarm.any() else CAP for alarm in alarms), delay])
            right += change is SKIP and drop is not None and (drop.cause.rule, drop.cause.agent) == (RULES[0], "risk")
        rows[change.name] = np.mean(delays, axis=0)
    print(f"\nMean delay in runs, each method set so that 63% of quiet {STREAM:,}-run streams alarm\n")
    table(["Change", *names], [[name, *(f"{delay:,.0f}" for delay in row)] for name, row in rows.items()])
    return rows[SKIP.name][: len(WINDOWS)].min() / rows[SKIP.name][-1], right / repetitions


def watch_over(
    runs: list[SimulatedRun], watch: Watch, until: Callable[[Watch], object] | None = None
) -> list[Incident]:
    """Feed runs as the server does. Returns every incident that was open at some point."""
    for start in range(0, len(runs), batch := 25 if until else 1_000):
        watch.observe(runs[start : start + batch], POLICY, (watch.runs + 1) * SECONDS_A_RUN)
        if until and until(watch):
            break
    return watch.incidents


def with_retries(rng: np.random.Generator, runs: list[SimulatedRun]) -> list[SimulatedRun]:
    """Each failure comes as a burst of identical attempts at one task, three on average."""
    attempts = []
    for number, run in enumerate(runs):
        if run.broken:
            attempts += [SimulatedRun(run.fidelity, run.kept, run.broken, str(number))] * int(rng.geometric(1 / 3))
        else:
            attempts.append(run)
    return attempts[:STREAM]


def false_alarms(repetitions: int) -> float:
    rng = np.random.default_rng(2)
    cycle = np.sin(np.arange(STREAM) * 2 * np.pi / 10_000)[:, None]
    streams: dict[str, Callable[[], list[SimulatedRun]]] = {
        "Steady": lambda: as_runs(draw(rng, QUIET, STREAM)),
        "Rates cycle by 30% over 10,000 runs": lambda: as_runs(draw(rng, QUIET * (1 + 0.3 * cycle), STREAM)),
        "Rates cycle by 60%": lambda: as_runs(draw(rng, QUIET * (1 + 0.6 * cycle), STREAM)),
        "Failures retried three times": lambda: with_retries(rng, as_runs(draw(rng, QUIET, STREAM))),
    }
    rows = []
    for name, stream in streams.items():
        count = repetitions if name == "Steady" else repetitions // 3
        rows.append((name, sum(bool(watch_over(stream(), Watch("w"))) for _ in range(count)), count))
    print(f"\nShipped defaults from a cold start: quiet {STREAM:,}-run streams that alarm\n")
    table(["Traffic", "Alarmed"], [[name, f"{hits} of {count} ({hits / count:.1%})"] for name, hits, count in rows])
    return rows[0][1] / rows[0][2]


def shipped_delays(repetitions: int) -> None:
    rng, rows = np.random.default_rng(3), []
    gross = Change("One skip, 0.05% to 40%", QUIET, with_skip(0.4))
    for change, history in [*((c, REFERENCE) for c in CHANGES), (gross, REFERENCE), (gross, 300), (SKIP, 1_000)]:
        delays, blamed, counts, recoveries = [], 0, [], []
        for _ in range(repetitions):
            watch = Watch("w")
            if watch_over(as_runs(draw(rng, change.before, history)), watch):
                continue
            if not watch_over(as_runs(draw(rng, change.after, CAP)), watch, lambda watch: watch.incidents):
                continue
            first = watch.incidents[0]
            delays.append(first.opened_run + 1 - history)
            blamed += (first.cause.rule, first.cause.agent) == (RULES[0], "risk")
            counts.append(len(watch_over(as_runs(draw(rng, change.after, 5_000)), watch)))
            fixed = watch.runs
            watch_over(as_runs(draw(rng, change.before, 10_000)), watch, all_resolved)
            recoveries.append(watch.runs - fixed)
        found = [f"{len(delays) / repetitions:.0%}", median(delays)]
        blame = f"{blamed / len(delays):.0%}" if delays and "skip" in change.name else ""
        single = f"{counts.count(1) / len(counts):.0%}" if counts else ""
        rows.append([change.name, f"{history:,}", *found, blame, single, median(recoveries)])
    print("\nShipped defaults from a cold start: the fault lasts 5,000 runs past its alert, and is then fixed\n")
    columns = ["Change", "Runs before", f"Found in {CAP:,}", "Median delay", "Right rule and agent", "One incident"]
    table([*columns, "Median runs to resolve"], rows)


def all_resolved(watch: Watch) -> bool:
    return all(incident.state == "resolved" for incident in watch.incidents)


def slow_drift(repetitions: int) -> None:
    rng, rows = np.random.default_rng(4), []
    ramp = np.linspace(0, 1, STREAM)[:, None]
    for change in (SKIP, CHANGES[1]):
        rates = change.before + ramp * (change.after - change.before)
        streams = (watch_over(as_runs(draw(rng, rates, STREAM)), Watch("w")) for _ in range(repetitions))
        found = [incidents[0].opened_run for incidents in streams if incidents]
        rows.append([change.name, f"{len(found) / repetitions:.0%}", median(found)])
    print(f"\nShipped defaults: a drift that starts at the first run and takes {STREAM:,} runs\n")
    table(["Change", "Found", "Median run"], rows)


def median(values: list[int]) -> str:
    return f"{np.median(values):,.0f}" if values else ""


def table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few repetitions: too few to judge the targets by")
    repetitions = 12 if parser.parse_args().quick else 300
    sooner, right = equal_false_alarms(repetitions)
    alarmed = false_alarms(repetitions)
    shipped_delays(repetitions // 3)
    slow_drift(repetitions // 6)
    print(f"\nThe skip is found {sooner:.1f}x sooner than by the best window on the mean score (target 5x),")
    print(f"with the right rule and agent in {right:.1%} of trials.")
    print(f"{alarmed:.1%} of quiet streams alarm with the shipped defaults (target at most 5%).")
    return int(repetitions > 100 and (sooner < 5 or right < 0.95 or alarmed > 0.05))


if __name__ == "__main__":
    sys.exit(main())
