"""Line charts. Positions are percentages, so a chart fills any width while its text keeps its size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from truepath_analytics.runs.trends import DAY, SECOND, Trend, time_step
from truepath_console.pages import formats
from truepath_console.pages.filters import time_text
from truepath_console.reports.entries import moment

_FLOORS = (0.96, 0.8, 0.6, 0.2, 0.0)  # each divides into four round steps
_MOST_TICKS = 6
_MARK_GAP = 9


class Label(NamedTuple):
    at: float
    text: str


class Line(NamedTuple):
    name: str
    style: str
    path: str
    dots: Sequence[tuple[float, float]] = ()


class Column(NamedTuple):
    """What pointing at a part of the chart says, and the times behind it."""

    x: float
    width: float
    words: str
    since: str = ""
    until: str = ""


@dataclass
class Chart:
    words: str  # for a reader who cannot see it
    x_ticks: Sequence[Label]
    y_ticks: Sequence[Label]
    lines: list[Line] = field(default_factory=list)
    band: str = ""
    level: Label | None = None
    marks: list[Label] = field(default_factory=list)
    shades: list[tuple[float, float]] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)


def trend_chart(trend: Trend, objective: float | None = None, incidents: Iterable[tuple[int, int]] = ()) -> Chart:
    """`incidents` are the stretches of time to shade."""
    bucket, points = trend.window.bucket_ns, trend.points
    first, last = points[0].start_ns, points[-1].start_ns + bucket
    fidelities = [point.fidelity for point in points if point.fidelity is not None]
    rates = [point.success_rate for point in points if point.success_rate is not None]
    lowest = min(*fidelities, *rates, 1 if objective is None else objective, 1)
    floor = next((floor for floor in _FLOORS if floor < lowest - 0.005), 0.0)

    def x(time: float) -> float:
        return round(100 * min(max((time - first) / (last - first), 0), 1), 2)

    def y(value: float) -> float:
        return round(100 * (1 - value) / (1 - floor), 2)

    spread = f"between {formats.score(min(fidelities))} and {formats.score(max(fidelities))}" if fidelities else ""
    chart = Chart(
        f"Fidelity and success rate over time. Mean fidelity is {spread or 'not known'}.",
        [Label(x(time), text) for time, text in _time_ticks(first, last) if formats.timed(time)],
        [Label(25 * n, f"{1 - n * (1 - floor) / 4:.2f}") for n in range(5)],
        level=None if objective is None else Label(y(objective), f"Objective {objective:g}"),
        shades=[(x(a), max(x(b) - x(a), 0.5)) for a, b in incidents if b >= first and a <= last],
    )
    for name, style, measure in (("Fidelity", "main", "fidelity"), ("Success rate", "second", "success_rate")):
        known = [(x(p.start_ns + bucket / 2), y(value)) for p in points if (value := getattr(p, measure)) is not None]
        if known:
            chart.lines.append(Line(name, style, _path(known), known if len(known) <= 20 else ()))
    for version, time in trend.releases.items() if len(trend.releases) > 1 else ():
        if not chart.marks or x(time) - chart.marks[-1].at >= _MARK_GAP:
            chart.marks.append(Label(x(time), formats.brief(version, 12)))
    for point in points:
        start, end = point.start_ns, point.start_ns + bucket
        words = (
            f"Time: {formats.when(start)}\nFidelity {formats.score(point.fidelity)}\n"
            f"Success rate {formats.percent(point.success_rate)}\nRuns {point.runs:,}, failed {point.failed:,}"
        )
        chart.columns.append(Column(x(start), round(x(end) - x(start), 2), words, time_text(start), time_text(end)))
    return chart


def curve_chart(
    curves: Sequence[tuple[str, str, Sequence[float]]], low: Sequence[float], high: Sequence[float]
) -> Chart:
    """Chances by number of steps, from one step on. Each curve has a name and a style; the band is the first one's."""
    steps = len(low)

    def placed(curve: Sequence[float]) -> list[tuple[float, float]]:
        return [(round(100 * n / steps, 2), round(100 - 100 * value, 2)) for n, value in enumerate(curve[:steps], 1)]

    stride = max(1, int(round_step(steps / 10)))
    chart = Chart(
        f"The chance of success by number of steps. It reaches {formats.percent(curves[0][2][-1])} at {steps} steps.",
        [Label(100 * n / steps, str(n)) for n in range(0, steps + 1, stride)],
        [Label(25 * n, f"{100 - 25 * n}%") for n in range(5)],
        [Line(name, style, _path(placed(curve))) for name, style, curve in curves],
        band=_path([*placed(high), *reversed(placed(low))]) + "Z",
    )
    for n in range(min(steps, *(len(curve) for _, _, curve in curves))):
        values = "".join(f"\n{name} {formats.percent(curve[n])}" for name, _, curve in curves)
        chart.columns.append(Column(round(100 * (n + 0.5) / steps, 2), 100 / steps, f"Within {n + 1} steps{values}"))
    return chart


def round_step(least: float) -> float:
    """The smallest of 1, 2, 5, 10, 20 and so on, or their tenths, that is at least this."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _path(points: Iterable[tuple[float, float]]) -> str:
    return "M" + "L".join(f"{x:g} {y:g}" for x, y in points)


def _time_ticks(first: int, last: int) -> list[tuple[int, str]]:
    step = time_step((last - first) / _MOST_TICKS)
    pattern = "%H:%M:%S" if step < 60 * SECOND else "%H:%M" if step < DAY else "%d %b" if step < 60 * DAY else "%b %Y"
    dated = step < DAY < last - first  # then each midnight names its day
    times = range(-(-first // step) * step, last + 1, step)
    return [(time, moment(time).strftime("%d %b" if dated and not time % DAY else pattern)) for time in times]
