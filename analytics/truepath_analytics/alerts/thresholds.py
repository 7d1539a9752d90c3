"""Fixed limits: on a mean (fidelity lost, failed runs, unknown verdicts), and on silence."""

import math
from dataclasses import dataclass, field

from truepath_analytics.alerts.causes import Failure, remember
from truepath_analytics.alerts.drops import SMALLEST_LIMIT
from truepath_analytics.alerts.streams import Mark, Stream, Totals

# The window is the latest 20 blocks, so 1,000 runs or five minutes, whichever holds more.
BLOCKS, BLOCK_RUNS, BLOCK_SECONDS = 20, 50, 15.0
WINDOW_RUNS = BLOCKS * BLOCK_RUNS
FEWEST_RUNS = 10
STANDARD_ERRORS = 1.5
CLEAR_ONSET = 100.0  # the likelihood ratio from which the stream's estimate of the onset beats the window's start

SHORTEST_SILENCE = 600.0
ACTIVE_RUNS = 100
GAP_MEMORY = 14 * 86_400.0


@dataclass(slots=True)
class Threshold:
    """Breached when the window's mean is above the limit, or sooner when a sequential test shows that it will be."""

    limit: float
    stream: Stream = field(default_factory=Stream)
    blocks: list[Mark] = field(default_factory=list)
    block_opened: float = 0.0
    failures: list[Failure] = field(default_factory=list)
    surge: Mark | None = None  # the onset, when the sequential test has fired since the last look

    def __post_init__(self) -> None:
        self.stream.limit = max(self.limit, SMALLEST_LIMIT) if self.limit < 1 else None

    @property
    def window(self) -> Totals:
        return self.stream.totals.minus(self.blocks[0].totals) if self.blocks else Totals()

    def advance(self, run: int, time: float, now: float) -> None:
        """Called before each few runs, to move the window on."""
        full = self.blocks and self.stream.n - self.blocks[-1].totals.n >= BLOCK_RUNS
        if not self.blocks or (full and now - self.block_opened >= BLOCK_SECONDS):
            self.blocks = [*self.blocks[-BLOCKS:], Mark(run, time, self.stream.totals)]
            self.block_opened = now

    def add(self, failure: Failure, value: float, time: float, budget: float) -> None:
        remember(self.failures, failure)
        self.stream.add(value, failure.run, time)
        if self.stream.level >= budget:
            self.surge = self.surge or self.stream.onset
            self.stream.reset()

    def breach(self) -> Mark | None:
        """The onset, if the limit is breached now."""
        surge, self.surge = self.surge, None
        window = self.window
        if surge or window.n < FEWEST_RUNS:
            return surge
        # A window that is not yet full could still come out either way.
        doubt = STANDARD_ERRORS * window.standard_error * math.sqrt(max(0.0, 1 - window.n / WINDOW_RUNS))
        if window.total / window.n - doubt <= self.limit + 1e-9:
            return None
        self.stream.settle()
        return self.stream.onset if self.stream.strength >= CLEAR_ONSET else self.blocks[0]

    def is_well_within(self) -> bool:
        window = self.window
        return window.n >= WINDOW_RUNS and (
            window.total / window.n + STANDARD_ERRORS * window.standard_error <= self.limit + 1e-9
        )

    def restart(self) -> None:
        """Forget a breach that is over, which would otherwise be found again in the window."""
        self.blocks, self.failures, self.surge = [], [], None
        self.stream.reset()


@dataclass(slots=True)
class Activity:
    """When a workflow's runs arrive."""

    first: float = 0.0
    last: float = 0.0
    longest_gap: float = 0.0
    longest_gap_at: float = 0.0

    def record(self, now: float, listening_since: float) -> None:
        gap = self.silent_for(now, listening_since) if self.first else 0.0
        if now - self.longest_gap_at > GAP_MEMORY:
            self.longest_gap, self.longest_gap_at = self.longest_gap / 2, now
        if gap > self.longest_gap:
            self.longest_gap, self.longest_gap_at = gap, now
        self.first, self.last = self.first or now, now

    def silent_for(self, now: float, listening_since: float) -> float:
        """The server's own downtime is not the workflow's silence."""
        return now - max(self.last, listening_since)

    def allowed_silence(self, stated: float | None, runs: int) -> float | None:
        if stated is not None:
            return stated if stated and runs else None
        allowed = max(SHORTEST_SILENCE, 2 * self.longest_gap)
        # A short burst, such as someone trying the decorators out, is not a workflow in service.
        return allowed if runs >= ACTIVE_RUNS and self.last - self.first >= 3 * allowed else None
