"""Newly closed runs, read far more cheaply than whole summaries: most runs differ only in their ids and times."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from truepath_analytics.alerts.policy import Broken
from truepath_analytics.runs.rows import select_alike
from truepath_analytics.runs.table import RunTable


class ClosedRun(NamedTuple):
    """Its fields are columns of the table of runs. Runs that are alike share all but the first three."""

    id: str
    task_id: str
    end_ns: int
    workflow: str
    version: str
    model: str
    outcome: str
    verdict: str
    fidelity: float | None
    completeness_score: float | None
    order_score: float | None
    decisions_score: float | None
    state_score: float | None
    kept: tuple[str, ...]
    unknown: tuple[str, ...]
    broken: tuple[Broken, ...]


class Feed(RunTable):
    def closed_since(self, cursor: Mapping[str, int], limit: int) -> tuple[list[ClosedRun], dict[str, int]]:
        runs, moved = self.settled(cursor, limit)
        return cast(list[ClosedRun], runs), moved

    def _select(self, source: str) -> list[Any]:
        shared = (*ClosedRun._fields[3:-1], "broken_rules", "broken_agents", "broken_losses")
        own = ClosedRun._fields[:3]
        return select_alike(self.database, source, own=own, shared=shared, alike="score_hash", make=_closed_runs)


def _closed_runs(runs: Iterable[tuple[Any, ...]], shared: list[Any]) -> Iterator[ClosedRun]:
    *scalars, kept, unknown, rules, agents, losses = shared
    rest = (*scalars, tuple(kept), tuple(unknown), tuple(zip(rules, agents, losses, strict=True)))
    return (tuple.__new__(ClosedRun, own + rest) for own in runs)
