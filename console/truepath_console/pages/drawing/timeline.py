"""A run on a time line, with a lane for each agent. Across is in percentages and down in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from truepath_analytics.runs.model import Kind
from truepath_analytics.runs.trends import SECOND, time_step
from truepath_console.pages import formats
from truepath_console.pages.drawing.charts import Label, round_step
from truepath_console.pages.story import Row, Story

LANE_HEIGHT = 52
_MOST_LANES = 12
_THINNEST = 0.4
_LETTER = 1.05  # how much of the narrowest time line a letter takes
_STYLES = {Kind.STEP: "step", Kind.MODEL: "model", Kind.PREVENTED: "failed"}


@dataclass(slots=True)
class Bar:
    x: float
    width: float
    style: str
    row: Row
    calls: int = 1  # bars too close to tell apart are drawn as one
    label: str = ""
    label_x: float = 0
    anchor: str = "start"


@dataclass(slots=True)
class Lane:
    name: str
    top: int
    turns: list[tuple[float, float]] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)


class Handoff(NamedTuple):
    x: float
    start: int
    end: int


@dataclass(frozen=True)
class Timeline:
    lanes: Sequence[Lane]
    handoffs: Sequence[Handoff]
    ticks: Sequence[Label]
    height: int


def timeline(story: Story) -> Timeline | None:
    """None for a run with nothing to draw, or in which no time passes."""
    calls = story.run.calls
    first, last = min((call.start for call in calls), default=0), max((call.end for call in calls), default=0)
    drawn = [row for row in story.rows if row.violations or not row.call or row.call.kind in _STYLES]
    if last <= first or not drawn:
        return None

    def x(time: float) -> float:
        return round((100 - _THINNEST) * (time - first) / (last - first), 2)

    # A skipped step that nobody is blamed for lies in the lane of the call that needed it.
    owners, following = {}, ""
    for row in reversed(drawn):
        owners[row.place] = following = row.agent if row.agent or row.call else following
    names = list(dict.fromkeys([*story.run.agents, *reversed(owners.values())]))
    shown = names if len(names) <= _MOST_LANES else [*names[: _MOST_LANES - 1], f"{len(names) - _MOST_LANES + 1} more"]
    lanes = [Lane(name or "no agent", n * LANE_HEIGHT) for n, name in enumerate(shown)]
    lane_of = {name: lanes[min(n, len(lanes) - 1)] for n, name in enumerate(names)}
    handoffs = set()
    for call in calls:
        if call.kind is Kind.AGENT and call.agent:
            lane_of[call.agent].turns.append((x(call.start), round(max(x(call.end) - x(call.start), _THINNEST), 2)))
        elif call.kind is Kind.HANDOFF and call.agent in lane_of and call.name in lane_of:
            handoffs.add(Handoff(round(x(call.start), 1), lane_of[call.agent].top, lane_of[call.name].top))

    latest = first
    for row in story.rows:
        start, end = (row.call.start, row.call.end) if row.call else (latest, latest)
        latest = end
        if row.place in owners:
            lane_of[owners[row.place]].bars.append(Bar(x(start), max(x(end) - x(start), _THINNEST), _style(row), row))
    for lane in lanes:
        lane.turns, lane.bars = sorted(set(lane.turns)), _merged(lane.bars)
        _label(lane.bars)
    least = (last - first) / 8
    step = time_step(least) if least > SECOND else max(1, int(round_step(least)))
    ticks = [Label(x(first + offset), formats.lasting(offset)) for offset in range(0, last - first, step)]
    ticks = ticks if formats.timed(first) else []
    return Timeline(lanes, sorted(each for each in handoffs if each.start != each.end), ticks, len(lanes) * LANE_HEIGHT)


def _style(row: Row) -> str:
    if not row.call:
        return "skipped"
    return "broken" if row.at_fault else "failed" if not row.call.ok else _STYLES.get(row.call.kind, "step")


def _merged(bars: list[Bar]) -> list[Bar]:
    """What went wrong comes last, to be drawn on top."""
    merged: list[Bar] = []
    order = ("model", "step", "failed", "broken", "skipped")
    for bar in sorted(bars, key=lambda bar: (order.index(bar.style), bar.x)):
        before = merged[-1] if merged else None
        if before and before.style == bar.style and bar.width <= _THINNEST and bar.x < before.x + before.width:
            before.width, before.calls = max(before.width, bar.x + bar.width - before.x), before.calls + 1
        else:
            merged.append(bar)
    return merged


def _label(bars: list[Bar]) -> None:
    """Names the bars that there is room to name, what went wrong first."""
    taken: list[tuple[float, float]] = []
    for bar in sorted(bars, key=lambda bar: (bar.style not in ("skipped", "broken"), bar.style == "model", bar.x)):
        name = formats.brief(bar.row.name, 28) if bar.calls == 1 else f"{bar.calls:,} calls"
        text = {"skipped": f"✕ {name} skipped", "broken": f"✕ {name}", "failed": f"! {name}"}.get(bar.style, name)
        width = _LETTER * (len(text) + 1)
        # Labels that stay at phone width, where they take three times the room, run towards the middle.
        backwards = bar.x + width > 100 or (bar.x > 50 and bar.style in ("skipped", "broken"))
        left = bar.x + bar.width - width if backwards else bar.x
        if bar.style != "model" and all(left >= end or left + width <= start for start, end in taken):
            taken.append((left, left + width))
            bar.label, bar.anchor = text, "end" if backwards else "start"
            bar.label_x = round(left + width, 2) if backwards else left
