"""How often `truepath compare` is right, on seeded simulations.

python -m benchmarks.compare_study [--quick]
"""

import sys
from collections import Counter

import numpy as np

from truepath_analytics.compare import Trial, compare_versions

STEPS = ("auth", "risk_check", "debit", "notify")
SKIP_BREAKS = ("missing:risk_check", "order:debit:risk_check", "precondition:debit")
OTHER_RULES = tuple(f"arguments:{i}" for i in range(7))


def simulate(rng, runs, *, difficulty=None, skip=0.002, noise=0.01, success=0.95):
    """A payment workflow with ten rules that scores about 0.99. `difficulty` gives each task's chance of success."""
    task = np.arange(runs) % len(difficulty) if difficulty is not None else None
    succeeds = rng.random(runs) < (success if task is None else difficulty[task])
    skips, retries = rng.random(runs) < skip, rng.random(runs) < 0.1
    slips = rng.random((runs, len(OTHER_RULES))) < noise
    trials = []
    for i, (succeeded, skipped, retried, slipped) in enumerate(
        zip(succeeds.tolist(), skips.tolist(), retries.tolist(), slips.tolist(), strict=True)
    ):
        others = [rule for rule, broken in zip(OTHER_RULES, slipped, strict=True) if broken]
        trials.append(
            Trial(
                steps=STEPS[:1] * (1 + retried) + STEPS[1 + skipped :],
                success=succeeded,
                fidelity=(0.266667 if skipped else 1.0) * (1 - 0.12 * len(others)),
                broken=(*SKIP_BREAKS * skipped, *others),
                task_id="" if task is None else str(task[i]),
            )
        )
    return trials


def verdicts(rng, pairs, runs, *, tasks=None, baseline=None, candidate=None):
    counted = Counter()
    for _ in range(pairs):
        common = dict(baseline or {})
        if tasks:
            success = common.pop("success", 0.95)
            common["difficulty"] = rng.beta(2 * success, 2 * (1 - success), tasks)
        old, new = simulate(rng, runs, **common), simulate(rng, runs, **common | (candidate or {}))
        counted[compare_versions(old, new).verdict] += 1
    return {verdict: counted[verdict] / pairs for verdict in ("pass", "fail", "inconclusive")}


def main():
    quick = "--quick" in sys.argv
    rng, missed = np.random.default_rng(0), False
    noisy = {"success": 0.5, "noise": 0.2, "skip": 0.1}
    studies = [
        ("equal", 20, None, noisy, None, "fail", -0.05),
        ("equal", 20, 5, noisy, None, "fail", -0.05),
        ("equal", 100, 50, noisy, None, "fail", -0.05),
        ("equal", 100, 100, noisy, None, "fail", -0.05),
        ("equal", 500, None, noisy, None, "fail", -0.05),
        ("equal", 500, 125, noisy, None, "fail", -0.05),
        ("equal", 500, None, None, None, "fail", -0.05),
        ("equal", 500, 125, None, None, "fail", -0.05),
        ("step skipped in 5%", 500, None, None, {"skip": 0.05}, "fail", 0.9),
        ("step skipped in 5%", 500, 500, None, {"skip": 0.05}, "fail", 0.9),
        ("step skipped in 5%", 500, 125, None, {"skip": 0.05}, "fail", 0.9),
        ("equal", 5_000, None, None, None, "pass", 0.8),
        ("equal", 5_000, 1_250, None, None, "pass", 0.8),
        ("equal", 5_000, 50, None, None, "pass", 0.8),
        ("worse by the tolerance", 500, None, {"success": 0.99}, {"success": 0.97}, "pass", -0.05),
        ("worse by the tolerance", 5_000, None, None, {"success": 0.93}, "pass", -0.05),
    ]
    print(f"{'candidate':<32}{'runs':>6}{'tasks':>7}{'pairs':>7}{'pass':>8}{'fail':>8}{'inconclusive':>14}  target")
    for name, runs, tasks, baseline, candidate, verdict, goal in studies:
        pairs = (1_000 if runs <= 500 else 200) // (25 if quick else 1)
        shares = verdicts(rng, pairs, runs, tasks=tasks, baseline=baseline, candidate=candidate)
        # A negative goal is a ceiling. The bound on wrong passes is tight, so it gets two standard errors of room.
        room = 2 * np.sqrt(0.05 * 0.95 / pairs) if verdict == "pass" else 0
        met = shares[verdict] >= goal if goal > 0 else shares[verdict] <= room - goal
        missed |= not met
        label = name + (", noisy agent" if baseline is noisy else "")
        print(
            f"{label:<32}{runs:>6,}{tasks or '-':>7}{pairs:>7,}{shares['pass']:>8.1%}{shares['fail']:>8.1%}"
            f"{shares['inconclusive']:>14.1%}  {verdict} {'≥' if goal > 0 else '≤'} {abs(goal):.0%}"
            f"{'' if met else ' MISSED'}"
        )
    sys.exit(1 if missed and not quick else 0)


if __name__ == "__main__":
    main()
