"""Fidelity and success over time. Ranges count back from a workflow's newest run, so old imports show too."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

from truepath_analytics.runs.rows import COLUMNS, summary_of
from truepath_analytics.runs.summary import RunSummary
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal

Range = Literal["15m", "1h", "24h", "7d", "30d", "all"]

SECOND = 10**9
DAY = 86_400 * SECOND
RANGES: dict[Range, int] = {
    "15m": DAY // 96,
    "1h": DAY // 24,
    "24h": DAY,
    "7d": 7 * DAY,
    "30d": 30 * DAY,
    "all": 2**63,
}
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200)
_MOST_BUCKETS, _FEWEST_BUCKETS, _RUNS_A_BUCKET = 90, 15, 30
_ENOUGH_FOR_A_DAY = 500


@dataclass(frozen=True, slots=True)
class Presence:
    """A workflow's rows, replaced ones included: enough to choose by, and far cheaper than exact."""

    rows: int
    first_ns: int
    last_ns: int


@dataclass(frozen=True, slots=True)
class Window:
    range: Range
    since_ns: int
    until_ns: int  # exclusive
    bucket_ns: int

    @classmethod
    def over(cls, first_ns: int, last_ns: int, runs: int, range: Range = "all") -> Self:
        """With buckets of a round length, each wide enough for its mean to say something."""
        least = (last_ns - first_ns) / min(_MOST_BUCKETS, max(_FEWEST_BUCKETS, runs // _RUNS_A_BUCKET))
        return cls(range, first_ns, last_ns + 1, time_step(least))


@dataclass(frozen=True, slots=True)
class Point:
    start_ns: int
    runs: int
    fidelity: float | None
    success_rate: float | None
    failed: int  # runs whose verdict is fail


@dataclass(slots=True)
class Trend:
    window: Window
    overall: Point = Point(0, 0, None, None, 0)
    points: list[Point] = field(default_factory=list)
    releases: dict[str, int] = field(default_factory=dict)  # when each version's first run in the window ended


def time_step(least_ns: float) -> int:
    """The shortest round length of time that is at least this, and at least a second."""
    return next((n * SECOND for n in _ROUND_SECONDS if n * SECOND >= least_ns), math.ceil(least_ns / DAY) * DAY)


def presences(database: Database) -> dict[str, Presence]:
    """The busiest workflow first. One sender with a clock far ahead does not drag the ranges with it."""
    rows = database.rows(f"""
        SELECT workflow, count() AS n, min(end_ns), maxIf(end_ns, end_ns < {time.time_ns() + DAY}), max(end_ns)
        FROM runs WHERE workflow != '' GROUP BY workflow ORDER BY n DESC, workflow""")
    return {name: Presence(count, first, sane or last) for name, count, first, sane, last in rows}


def windows(database: Database, workflows: Mapping[str, Presence], range: Range | None = None) -> dict[str, Window]:
    """With no `range`: the latest day, or everything where that day has few runs."""
    length = RANGES[range or "24h"]
    found = {name: Window.over(at.first_ns, at.last_ns, at.rows, range or "all") for name, at in workflows.items()}
    if cut := {name: at.last_ns - length for name, at in workflows.items() if at.last_ns - length > at.first_ns}:
        recent = f"workflow IN {literal(list(cut))} AND end_ns >= {_by_workflow(cut)}"
        for name, first, runs in database.rows(
            f"SELECT workflow, min(end_ns), count() FROM runs WHERE {recent} GROUP BY 1"
        ):
            if range or runs >= _ENOUGH_FOR_A_DAY:
                found[name] = Window.over(first, workflows[name].last_ns, runs, range or "24h")
    return found


def survey(database: Database, among: Mapping[str, Window]) -> tuple[dict[str, Trend], dict[str, dict[str, int]]]:
    """Each workflow's trend, and a run id for each kind of score with how many share it: see `sampled`.

    It is one query because each pass over the table with FINAL costs as much as the rest of a page.
    """
    if not among:
        return {}, {}
    since, until, bucket = (
        _by_workflow({name: getattr(window, part) for name, window in among.items()})
        for part in ("since_ns", "until_ns", "bucket_ns")
    )
    within = f"workflow IN {literal(list(among))} AND end_ns >= {since} AND end_ns < {until}"
    rows = database.rows(f"""
        SELECT grouping(start, score_hash), workflow, start, sum(n), sum(score * n) / nullIf(sumIf(n, score >= 0), 0),
               sumIf(n, ended AND succeeded) / nullIf(sumIf(n, ended), 0), sumIf(n, failed),
               any(sample), version, min(first)
        FROM (
            SELECT workflow, intDiv(end_ns, {bucket}) * {bucket} AS start, score_hash, version, count() AS n,
                   any(id) AS sample, min(end_ns) AS first, any(fidelity) AS score, any(verdict = 'fail') AS failed,
                   any(outcome = 'success') AS succeeded, any(outcome != 'unknown' AND state = 'closed') AS ended
            FROM {_current_runs(among.values(), within)}
            GROUP BY workflow, start, score_hash, version
        )
        GROUP BY GROUPING SETS ((workflow), (workflow, start), (workflow, score_hash, version))
        ORDER BY start, min(first)""")
    trends: dict[str, Trend] = {}
    kinds: dict[str, dict[str, int]] = {}
    for grouping, name, start, runs, fidelity, success_rate, failed, sample, version, first in rows:
        trend = trends.setdefault(name, Trend(among[name]))
        if grouping == 0b11:
            trend.overall = Point(trend.window.since_ns, runs, fidelity, success_rate, failed)
        elif grouping == 0b01:
            trend.points.append(Point(start, runs, fidelity, success_rate, failed))
        else:
            kinds.setdefault(name, {})[sample] = runs
            if version:
                trend.releases.setdefault(version, first)
    return {name: trends[name] for name in among if name in trends}, kinds


def sampled(database: Database, counts: Mapping[str, int]) -> list[tuple[RunSummary, int]]:
    """What `totals` takes."""
    rows = database.rows(f"SELECT {COLUMNS} FROM runs FINAL WHERE id IN {literal(list(counts))}")
    return [(summary_of(row), counts[row[0]]) for row in rows]


def _current_runs(windows: Collection[Window], condition: str) -> str:
    """Spares FINAL the rows that are neither in a window nor late enough to replace one that is."""
    if all(RANGES[window.range] > DAY for window in windows):
        return f"runs FINAL WHERE {condition}"
    recent = f"end_ns >= {min(window.since_ns for window in windows):d}"
    later = f"revision > (SELECT min(revision) FROM runs WHERE {recent})"
    # ClickHouse 25.8 drops a column that only PREWHERE names, although FINAL needs it.
    return f"runs FINAL PREWHERE {recent} OR {later} WHERE revision > 0 AND {condition}"


def _by_workflow(values: Mapping[str, int]) -> str:
    if len(set(values.values())) == 1:
        return f"toUInt64({next(iter(values.values())):d})"
    return f"transform(workflow, {literal(values)}, CAST({literal(values.values())}, 'Array(UInt64)'), toUInt64(1))"
