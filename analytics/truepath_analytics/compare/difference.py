"""The difference between two versions on a measure from 0 to 1, paired by task, with its confidence bounds."""

from dataclasses import dataclass
from math import hypot, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from truepath_analytics.reliability.corpus import Floats, Ints, Mask, tally

_POWER = NormalDist().inv_cdf(0.8)


class Cells(NamedTuple):
    """One version's observations of a measure, by task."""

    size: Floats  # how many independent observations; 0 where the task has none
    mean: Floats
    mean_square: Floats

    @classmethod
    def of(cls, task: Ints, values: Floats, tasks: int) -> "Cells":
        """From each run's task and value, which is NaN where it is unknown."""
        known = ~np.isnan(values)
        task, values = task[known], values[known]
        count = tally(task, None, tasks)
        return cls(count, *(tally(task, values**power, tasks) / np.maximum(count, 1) for power in (1, 2)))

    def strata(self, shared: Mask, with_rest: bool) -> "Cells":
        """The shared tasks, then the others as one more stratum in which each task is an observation."""
        if not with_rest:
            return Cells(*(column[shared] for column in self))
        rest = self.mean[~shared & (self.size > 0)]
        last = len(rest), rest.mean(), (rest**2).mean()
        return Cells(*(np.append(column[shared], value) for column, value in zip(self, last, strict=True)))

    @property
    def variance_of_mean(self) -> Floats:
        """Meaningful only from two observations up."""
        return np.maximum(self.mean_square - self.mean**2, 0) / np.maximum(self.size - 1, 1)


@dataclass(frozen=True)
class Difference:
    baseline: float
    candidate: float
    variances: tuple[float, float]  # each version's share of the difference's variance
    observations: tuple[float, float]  # as many equally weighted ones as would be as precise

    @property
    def change(self) -> float:
        return self.candidate - self.baseline

    def low(self, z: float) -> float:
        n = min(self.observations)
        return max(-1.0, self.change - _reach(1 + self.change, sum(self.variances) * n, n, z))

    def high(self, z: float) -> float:
        """Newcombe's combination of the baseline's reach downwards and the candidate's upwards."""
        rooms = self.baseline, 1 - self.candidate
        sides = zip(rooms, self.variances, self.observations, strict=True)
        return min(1.0, self.change + hypot(*(_reach(room, variance * n, n, z) for room, variance, n in sides)))

    def growth_to_narrow(self, reach: float, z: float) -> float:
        """How many times the runs would bring a bound within `reach` of the change, four times in five."""
        n = min(self.observations)
        variance, room = sum(self.variances) * n, max(1 + self.change, 2 * reach)
        at_bound = (1 - reach / room) * (variance + reach * room)
        return ((z * sqrt(at_bound) + _POWER * sqrt(variance)) / reach) ** 2 / n


def _reach(room: float, variance: float, n: float, z: float) -> float:
    """How far the true mean may lie from the sample's, towards a limit `room` away.

    Wilson's bound, for any bounded measure: the variance is taken as it would be if enough unseen observations lay at
    that limit. So runs that all score alike still leave doubt, in proportion to how few they are.
    """
    if room <= 0:
        return 0.0
    linear = z**2 * (room - variance / room)
    return min(room, (linear + sqrt(linear**2 + 4 * (n + z**2) * z**2 * variance)) / (2 * (n + z**2)))


def difference(baseline: Cells, candidate: Cells) -> Difference | None:
    """None unless both versions have observations."""
    in_baseline, in_candidate = baseline.size > 0, candidate.size > 0
    if not in_baseline.any() or not in_candidate.any():
        return None
    shared = in_baseline & in_candidate
    with_rest = bool((in_baseline & ~shared).any() and (in_candidate & ~shared).any())
    old, new = baseline.strata(shared, with_rest), candidate.strata(shared, with_rest)
    weights = 1 / (1 / old.size + 1 / new.size)  # Mantel and Haenszel's
    weights /= weights.sum()
    changes = new.mean - old.mean
    # A task with a single observation shows no spread of its own; its change's distance from the mean stands in.
    strays = (changes - weights @ changes) ** 2 * len(weights) / max(len(weights) - 1, 1)
    repeated = np.minimum(old.size, new.size) >= 2
    variance = float(weights**2 @ np.where(repeated, old.variance_of_mean + new.variance_of_mean, strays))

    means = [float(np.clip(weights @ side.mean, 0, 1)) for side in (old, new)]
    observations = [1 / float(weights**2 @ (1 / side.size)) for side in (old, new)]
    unpaired = [
        max(float(weights @ side.mean_square) - mean**2, 1e-300) / n
        for side, mean, n in zip((old, new), means, observations, strict=True)
    ]
    share = unpaired[0] / sum(unpaired)
    variances = variance * share, variance * (1 - share)
    return Difference(means[0], means[1], variances, (observations[0], observations[1]))
