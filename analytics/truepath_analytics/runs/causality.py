"""What the decorators' clocks and counts say about a run: its order, and whether any of it is missing."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from truepath_analytics.runs.model import Clock
from truepath_analytics.runs.span import Span


class Tally(NamedTuple):
    adds_up: bool
    unclosed_parts: int


def clock_of(span: Span) -> Clock | None:
    """None for a span from another sender, or one whose clock is malformed."""
    ticks = span.clock.split(",")
    if len(ticks) != len(span.parts) + 1 or not all(tick.isdecimal() and len(tick) < 20 for tick in ticks):
        return None
    own, *others = map(str, span.parts)
    start, end, *heard = map(int, ticks)
    return Clock(own, start, end, dict(zip(others, heard, strict=True)))


def tally(spans: Sequence[Span]) -> Tally:
    """`spans` are distinct, and each has a clock."""
    seen = Counter(span.parts[0] for span in spans)
    counted = {span.parts[0]: span.part_count for span in spans if span.part_count}
    unclosed = {part for span in spans for part in span.parts} - counted.keys()
    return Tally(not unclosed and all(seen[part] >= count for part, count in counted.items()), len(unclosed))


def causal_positions(spans: Sequence[Span], clocks: dict[int, Clock]) -> dict[int, tuple[int, int]]:
    """Sort keys by span key: a span's start, moved up to that of the latest span it had heard of, then its depth."""
    depths = {key: clock.start + sum(clock.heard.values()) for key, clock in clocks.items()}
    positions = {span.key: (span.start, depths.get(span.key, 0)) for span in spans}
    ticks: defaultdict[str, list[int]] = defaultdict(list)
    times: defaultdict[str, list[int]] = defaultdict(list)
    # Whatever a span has heard of is less deep than it, so is placed before it.
    for key in sorted(clocks, key=depths.__getitem__):
        clock, time = clocks[key], positions[key][0]
        for part, tick in ((clock.part, clock.start), *clock.heard.items()):
            if known := bisect_right(ticks[part], tick):
                time = max(time, times[part][known - 1])
        ticks[clock.part].append(clock.start)
        times[clock.part].append(time)
        positions[key] = (time, depths[key])
    return positions
