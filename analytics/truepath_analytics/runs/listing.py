"""Pages of runs, newest or worst first."""

from dataclasses import dataclass
from typing import Literal

from truepath_analytics.runs.rows import COLUMNS, summary_of
from truepath_analytics.runs.summary import RunSummary
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal

Order = Literal["newest", "worst"]

_KEYS: dict[Order, str] = {"newest": "bitNot(end_ns), id", "worst": "ifNull(fidelity, 2), bitNot(end_ns), id"}
_SORTS: dict[Order, str] = {"newest": "end_ns DESC, id", "worst": "ifNull(fidelity, 2), end_ns DESC, id"}
_MOST_CHOICES = 200
_LONGEST_PAGE = 1001


@dataclass(frozen=True, slots=True)
class Choices:
    """Values worth offering in a filter."""

    versions: list[str]
    agents: list[str]
    rules: list[str]


def list_runs(
    database: Database, where: str, order: Order = "newest", limit: int = 50, after: str = ""
) -> list[RunSummary]:
    """The runs that meet the SQL condition and come past the run `after`, so that new runs shift no later page."""
    if after:
        keys = database.rows(f"SELECT {_KEYS[order]} FROM runs FINAL WHERE id = {literal(after)}")
        where = f"{where} AND ({_KEYS[order]}) > {literal(tuple(keys[0]))}" if keys else "0"
    # FINAL would merge the whole table first. Taking a few rows and dropping the replaced ones is ten times quicker.
    asked = limit + min(2 * limit + 20, 300)
    # Reports take long lists in the background, and must leave the other cores to the pages.
    threads = ", max_threads = 1" if limit > _LONGEST_PAGE else ""
    while True:
        rows = database.rows(f"""
            SELECT revision, {COLUMNS} FROM runs WHERE {where} AND NOT deleted ORDER BY {_SORTS[order]} LIMIT {asked:d}
            SETTINGS query_plan_max_limit_for_lazy_materialization = {asked:d}{threads}""")
        # The bound on the revision lets its index skip all but the latest writes.
        later = f"id IN {literal([row[1] for row in rows])} AND revision > {min((row[0] for row in rows), default=0)}"
        newest = dict(database.rows(f"SELECT id, max(revision) FROM runs WHERE {later} GROUP BY id"))
        found = {row[1]: summary_of(row[1:]) for row in rows if newest.get(row[1], 0) <= row[0]}
        if len(found) >= limit or len(rows) < asked:
            return list(found.values())[:limit]
        asked *= 4


def count_runs(database: Database, where: str) -> int:
    return int(database.value(f"SELECT count() FROM runs FINAL WHERE {where}"))


def choices(database: Database, workflow: str) -> Choices:
    """Versions come oldest first."""
    among = f"workflow = {literal(workflow)}" if workflow else "workflow != ''"
    kinds = f"""
        SELECT version, min(end_ns) AS first, any(agents) AS agents, any(broken_rules) AS rules
        FROM runs WHERE {among} GROUP BY version, score_hash"""
    versions, agents, rules = database.rows(f"""
        SELECT arrayDistinct(arrayMap(each -> each.2, arraySort(groupArray((first, version))))),
               groupUniqArrayArray({_MOST_CHOICES})(agents), groupUniqArrayArray({_MOST_CHOICES})(rules)
        FROM ({kinds})""")[0]
    return Choices(list(filter(None, versions))[-_MOST_CHOICES:], sorted(agents), sorted(rules))


def versions(database: Database, workflow: str) -> list[str]:
    """Oldest first."""
    among = f"workflow = {literal(workflow)} AND version != ''"
    rows = database.rows(f"SELECT version FROM runs WHERE {among} GROUP BY version ORDER BY min(start_ns), version")
    return [version for (version,) in rows]
