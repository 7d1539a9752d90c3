"""Newly closed runs, read far more cheaply than whole summaries: most runs differ only in their ids and times."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from truepath_analytics.alerts.policy import Broken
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
        shared = ", ".join((*ClosedRun._fields[3:-1], "broken_rules", "broken_agents", "broken_losses"))
        numbered = (
            f"SELECT *, rowNumberInAllBlocks() AS place FROM (SELECT id, task_id, end_ns, {shared} FROM {source})"
        )
        lists = "groupArray(place), groupArray(id), groupArray(task_id), groupArray(end_ns)"
        groups = self.database.arrow(f"SELECT {lists}, {shared} FROM ({numbered}) GROUP BY {shared}")
        runs: list[Any] = []
        for places, ids, tasks, ends, *columns in zip(*(column.to_pylist() for column in groups.columns), strict=True):
            *scalars, kept, unknown, rules, agents, losses = columns
            rest = (*scalars, tuple(kept), tuple(unknown), tuple(zip(rules, agents, losses, strict=True)))
            runs += [None] * (max(places) + 1 - len(runs))
            for place, own in zip(places, zip(ids, tasks, ends, strict=True), strict=True):
                runs[place] = tuple.__new__(ClosedRun, own + rest)
        return runs
