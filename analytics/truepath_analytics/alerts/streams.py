"""Sequential tests on a stream of values in [0, 1], nearly all of them zero."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

BETS = tuple(2.0**-k for k in range(1, 13))
# Zeros move each M towards (1 - λ)/λ, so they can raise a stream's level by no more than this.
MAX_DRIFT = sum(1 / bet for bet in BETS) / len(BETS)
RECOVERY_EVIDENCE = 8.0  # a log likelihood ratio


class Totals(NamedTuple):
    n: int = 0
    total: float = 0.0
    squares: float = 0.0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(self.n + other.n, self.total + other.total, self.squares + other.squares)

    def minus(self, other: "Totals") -> "Totals":
        return Totals(self.n - other.n, self.total - other.total, self.squares - other.squares)

    @property
    def mean(self) -> float | None:
        return self.total / self.n if self.n else None

    @property
    def standard_error(self) -> float:
        return math.sqrt(max(0.0, self.squares - self.total**2 / self.n)) / self.n


NOTHING = Totals()


class Mark(NamedTuple):
    """A place in a stream: the workflow's run number, the time, and the stream's totals before that run."""

    run: int = 0
    time: float = 0.0
    totals: Totals = NOTHING


def upper_mean(reference: Totals, confidence: float = 0.95) -> float:
    """An upper bound on the mean of the stream that `reference` was drawn from."""
    from scipy.special import gammaincinv  # slow to import, and not needed before the hundredth run

    total, squares = reference.total + 1, reference.squares + 1
    return float(gammaincinv(total**2 / squares, confidence)) * squares / total / reference.n


@dataclass(slots=True)
class Stream:
    """A mixture Shiryaev–Roberts e-detector for "the mean has risen above `limit`".

    A zero is recorded by adding to `n`; the zeros are applied in closed form when the evidence is next needed.
    """

    limit: float | None = None  # μ; None while the stream is counted but not tested
    n: int = 0
    total: float = 0.0
    squares: float = 0.0
    settled: int = 0  # the `n` that the rest is up to date with
    level: float = 0.0  # the mean of `evidence`
    evidence: list[float] = field(default_factory=lambda: [0.0] * len(BETS))  # M, for each bet
    ratios: list[float] = field(default_factory=lambda: [0.0] * len(BETS))  # Z: the likelihood ratio since `onsets`
    onsets: list[Mark] = field(default_factory=lambda: [Mark()] * len(BETS))

    @property
    def totals(self) -> Totals:
        return Totals(self.n, self.total, self.squares)

    @property
    def strength(self) -> float:
        """The best likelihood ratio for a rise. Unlike `level`, it stays near 1 however long the stream is quiet."""
        return max(self.ratios)

    @property
    def onset(self) -> Mark:
        return self.onsets[self.ratios.index(self.strength)]

    def add(self, value: float, run: int, time: float) -> None:
        """Record a value above zero."""
        if self.limit is not None:
            self.settle()
            here, excess = Mark(run, time, self.totals), value / self.limit - 1
            evidence, ratios = self.evidence, self.ratios
            for i, bet in enumerate(BETS):
                gain = 1 + bet * excess
                evidence[i] = (evidence[i] + 1) * gain
                if ratios[i] > 1:
                    ratios[i] *= gain
                else:
                    ratios[i], self.onsets[i] = gain, here
            self.level = sum(evidence) / len(BETS)
        self.n += 1
        self.settled = self.n
        self.total += value
        self.squares += value * value

    def settle(self) -> None:
        """Apply the zeros counted since the last call."""
        zeros, self.settled = self.n - self.settled, self.n
        if not zeros or self.limit is None:
            return
        evidence, ratios = self.evidence, self.ratios
        for i, bet in enumerate(BETS):
            decay = (1 - bet) ** zeros
            evidence[i] = evidence[i] * decay + (1 - bet) * (1 - decay) / bet
            ratios[i] = max(ratios[i] * decay, 1 - bet)
        self.level = sum(evidence) / len(BETS)

    def reset(self) -> None:
        self.evidence, self.ratios = [0.0] * len(BETS), [0.0] * len(BETS)
        self.level, self.settled = 0.0, self.n


@dataclass(slots=True)
class Recovery:
    """A CUSUM for "the mean is back at `good`, and no longer at `bad`"."""

    seen: Totals
    evidence: float = 0.0

    def update(self, totals: Totals, good: float, bad: float) -> bool:
        fresh, self.seen = totals.minus(self.seen), totals
        bad = min(bad, (1 + good) / 2)
        ratio = (fresh.n - fresh.total) * math.log((1 - good) / (1 - bad)) + fresh.total * math.log(good / bad)
        self.evidence = max(0.0, self.evidence + ratio)
        return self.evidence >= RECOVERY_EVIDENCE
