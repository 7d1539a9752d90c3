"""Repeated trials: the chance that all of k succeed (pass^k), and that at least one does (pass@k)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import comb
from typing import Literal

import numpy as np

from truepath_analytics.reliability.corpus import Floats, Ints, NotEnoughData
from truepath_analytics.reliability.intervals import effective_runs, wilson
from truepath_collector.errors import UserError

MAX_K = 1_000
Basis = Literal["measured", "extrapolated", "bound"]


@dataclass(frozen=True)
class Repeat:
    k: int
    pass_hat: float
    pass_at: float
    basis: Basis  # for "bound", pass_hat is a lower bound and pass_at an upper one
    tasks: int  # those with at least k trials
    low: float | None = None  # the interval of a measured pass_hat
    high: float | None = None


@dataclass(frozen=True)
class Repeats:
    tasks: int
    correlation: float | None  # between two trials of one task
    by_k: tuple[Repeat, ...]
    words: str


def all_of_k(successes: int, trials: int, k: int) -> float:
    """The chance that k of a task's trials, drawn without replacement, are all successes."""
    return comb(successes, k) / comb(trials, k)


def beta_binomial(rate: float, correlation: float, k: int) -> float:
    """pass^k when tasks' success rates are beta-distributed."""
    if correlation >= 1 or rate in (0, 1):
        return rate
    shared = np.arange(k) * correlation
    return float(np.prod((rate * (1 - correlation) + shared) / (1 - correlation + shared)))


def repeated_trials(
    successes: Sequence[int] | Ints, trials: Sequence[int] | Ints, ks: Iterable[int] = (), rate: float | None = None
) -> Repeats:
    """From each task's successes and trials. `ks` adds to the usual values of k.

    `rate` is the success rate to use when no task was repeated, if a better one is known than the tasks' mean.
    """
    c, n = np.asarray(successes, np.intp), np.asarray(trials, np.intp)
    if c.shape != n.shape or ((c < 0) | (c > n)).any():
        raise UserError("each task needs a number of successes between 0 and its number of trials")
    c, n = c[n > 0], n[n > 0]
    if not len(n):
        raise NotEnoughData("No task has a finished trial.")
    # Tasks that were tried more often than most are seldom typical, so k is measured up to the median count.
    typical = int(np.sort(n)[len(n) // 2])
    wanted = sorted({*range(1, min(max(typical, 4), 8) + 1), *ks})
    if not 1 <= wanted[0] <= wanted[-1] <= MAX_K:
        raise UserError(f"k must be between 1 and {MAX_K:,}")

    if n.max() == 1:
        why = "No task was run twice"
        return _bounds(float(c.mean()) if rate is None else rate, n, wanted, why)
    if c.max() == 1 and n.min() == 1 and c[n == 1].mean() > 0.5:
        why = "Tasks look to have been repeated only until they succeeded, so first attempts are used"
        return _bounds(float(((c == 1) & (n == 1)).mean()), n, wanted, why)

    mean = float((c / n).mean())
    correlation = _correlation(c[n > 1], n[n > 1])
    rows: list[Repeat] = []
    for k in wanted:
        enough = n >= k
        if k <= typical:
            rows.append(_measured(c[enough], n[enough], k))
        else:
            pass_hat = min(rows[-1].pass_hat, beta_binomial(mean, correlation, k))
            pass_at = max(rows[-1].pass_at, 1 - beta_binomial(1 - mean, correlation, k))
            rows.append(Repeat(k, pass_hat, pass_at, "extrapolated", int(enough.sum())))
    words = f"Measured on {len(n):,} tasks." if len(n) > 1 else "Measured on one task."
    if wanted[-1] > typical:
        words += f" Past k = {typical} there are too few trials, so the values are extrapolated (beta-binomial)."
    return Repeats(len(n), correlation, tuple(rows), words)


def _bounds(rate: float, trials: Ints, ks: list[int], why: str) -> Repeats:
    rows = (
        Repeat(k, rate**k, 1 - (1 - rate) ** k, "bound" if k > 1 else "measured", int((trials >= k).sum())) for k in ks
    )
    words = f"{why}: pass^k is a lower bound and pass@k an upper bound, as if every task were equally hard."
    return Repeats(len(trials), None, tuple(rows), words)


def _by_task(successes: Ints, trials: Ints, k: int) -> Floats:
    base = int(trials.max()) + 1
    kinds, kind = np.unique(successes * base + trials, return_inverse=True)
    return np.array([all_of_k(key // base, key % base, k) for key in kinds.tolist()])[kind]


def _measured(successes: Ints, trials: Ints, k: int) -> Repeat:
    values, tasks = _by_task(successes, trials, k), len(trials)
    share, blocks = float(values.mean()), float((trials // k).sum())
    if tasks > 1:
        blocks = float(effective_runs(np.array(share), np.array(values.var(ddof=1) / tasks), blocks, tasks))
    interval = wilson(share, blocks)
    pass_at = 1 - float(_by_task(trials - successes, trials, k).mean())
    return Repeat(k, share, pass_at, "measured", tasks, interval.low, interval.high)


def _correlation(successes: Ints, trials: Ints) -> float:
    mean = float((successes / trials).mean())
    if mean in (0, 1):
        return 0.0
    return float(np.clip((_by_task(successes, trials, 2).mean() - mean**2) / (mean * (1 - mean)), 0, 1))
