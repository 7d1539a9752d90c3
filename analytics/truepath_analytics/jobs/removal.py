"""Deletes what has passed its retention, and the runs that people ask to have erased.

Both keep the count of distinct spans right, so they take turns in one job. Each saves its change to the count before
it deletes, and neither touches a span that a worker has yet to score.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import replace

from truepath_analytics.jobs.crew import positions
from truepath_analytics.jobs.statistics import CONSISTENCY, HEADLINES, RELIABILITY
from truepath_analytics.runs import locating
from truepath_analytics.runs.backlog import Backlog
from truepath_analytics.runs.locating import SPAN_KEY
from truepath_analytics.runs.sealing import ERASED, REMOVED, removed
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.sql import literal
from truepath_collector.store.usage import wait_for_replaced_parts

DAY = 86_400_000_000  # in batch numbers; the table of spans has a partition for each
ABOUT_A_RUN = ("review", "judgement")  # kinds of document whose key is a run's id
REPORTS = (RELIABILITY, CONSISTENCY, HEADLINES)  # They quote runs, and are worked out again from those left.
SWEEP_SECONDS = 60
CLEARING_SECONDS = 30
SPANS_A_TURN = 1_000_000
ASKED, COUNTED, DONE = "asked", "counted", "done"

log = logging.getLogger("truepath")


def request_erasure(database: Database, ids: Collection[str]) -> list[str]:
    """Returns the ids that name no run. If there are any, nothing is erased: a mistyped id must not pass for done."""
    documents = Documents(database)
    earlier = documents.all(ERASED, ids)
    stored = {run_id for (run_id,) in database.rows(f"SELECT id FROM runs FINAL WHERE id IN {literal(list(ids))}")}
    if unknown := [run_id for run_id in ids if run_id not in stored and run_id not in earlier]:
        return unknown
    documents.put({(ERASED, run_id): ASKED for run_id in ids if earlier.get(run_id, DONE) == DONE})
    return []


def pending_erasures(database: Database) -> list[str]:
    if not Documents(database).has_had(ERASED):
        return []
    pending = f"kind = {literal(ERASED)} AND JSONExtractString(body) != {literal(DONE)}"
    return [run_id for (run_id,) in database.rows(f"SELECT key FROM documents FINAL WHERE {pending} ORDER BY key")]


class RemovalJob:
    def __init__(
        self,
        database: Database,
        keep_spans: int | None = None,
        keep_scores: int | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Retention is in days, and None keeps for ever."""
        self.deletions = 0  # since this process started, so other jobs can tell that runs have gone
        self._database, self._documents = database, Documents(database)
        self._keep_spans, self._keep_scores, self._clock = keep_spans, keep_scores, clock
        self._asked, self._reports_in_doubt = True, False
        self._swept_at = float("-inf")
        self._steps: deque[int] = deque()  # the horizons still to reach, each about SPANS_A_TURN past the last

    def wake(self) -> None:
        """An erasure has been asked for. The embedded store is not polled for them."""
        self._asked = True

    def run(self) -> bool:
        """Returns whether more is waiting."""
        if self._asked or not self._database.embedded:
            self._asked, done = False, False
            try:
                done = not (ids := pending_erasures(self._database)) or self._erase(ids)
            finally:
                if not done:
                    self._asked = True
        if self._steps:
            self._expire_spans(self._steps[0])
            self._steps.popleft()
            return True
        if 0 <= self._clock() - self._swept_at < SWEEP_SECONDS:
            return False
        if self._reports_in_doubt:  # One may have been half made while runs were erased.
            self._drop_reports()
            self._reports_in_doubt = False
        # A spool or an import can bring an erased run's spans back, and a pass under way can write its score again.
        if self._documents.has_had(ERASED) and (erased := list(self._documents.all(ERASED))):
            self._erase(erased)
        if self._keep_spans:
            self._plan(self._cutoff(self._keep_spans))
            if self._steps:
                return True
            self._drop_expired(self._keep_spans)
        self._swept_at = self._clock()
        return False

    def _erase(self, ids: list[str]) -> bool:
        """Returns False if it has to wait for a worker."""
        spans = locating.extent_of_runs(self._database, ids).spans_of(ids)
        before, states = removed(self._database), self._documents.all(ERASED, ids)
        counted = [run_id for run_id in ids if states[run_id] == COUNTED]
        uncounted = f"AND NOT ({locating.extent_of_runs(self._database, counted).spans_of(counted)})" if counted else ""
        found, unscored, distinct = self._database.rows(f"""
            SELECT count(), countIf(NOT ({self._scored()})),
                   uniqExactIf({SPAN_KEY}, batch >= {before.horizon} {uncounted})
            FROM spans WHERE {spans}""")[0]
        if unscored:
            return False
        if found:
            marks = {(ERASED, run_id): COUNTED for run_id in ids}
            self._documents.put({**marks, (REMOVED, ""): replace(before, spans=before.spans + distinct)})
            self._database.alter("spans", f"DELETE WHERE {spans}")
        self._delete("runs", f"id IN {literal(ids)}")
        if found or any(state != DONE for state in states.values()):
            self._drop_reports()
            self._reports_in_doubt = True
        self._delete("documents", f"kind IN {literal(list(ABOUT_A_RUN))} AND key IN {literal(ids)}")
        if found and self._database.embedded and self._database.durable:
            # A server clears them away by itself, but this process may be about to end.
            wait_for_replaced_parts(self._database, CLEARING_SECONDS)
        self._documents.put({(ERASED, run_id): DONE for run_id in ids if found or states[run_id] != DONE})
        return True

    def _cutoff(self, days: int) -> int:
        return (int(self._clock() * 1e6) // DAY - days) * DAY

    def _plan(self, cutoff: int) -> None:
        """Lists the steps through the oldest day that has expired."""
        horizon = removed(self._database).horizon
        for position in positions(self._database):
            cutoff = min([cutoff, *(each.batch // DAY * DAY for each in Backlog(self._database).waiting(position)[:1])])
        expired = f"batch >= {horizon} AND batch < {cutoff}"
        if not (oldest := self._database.value(f"SELECT min(batch) FROM spans WHERE {expired}")):
            return
        end, spans = (oldest // DAY + 1) * DAY, 0
        of_the_day = f"SELECT batch, count() FROM spans WHERE {expired} AND batch < {end} GROUP BY batch ORDER BY batch"
        for batch, count in self._database.rows(of_the_day):
            if spans + count > SPANS_A_TURN and spans:
                self._steps.append(batch)
                spans = 0
            spans += count
        self._steps.append(end)

    def _expire_spans(self, horizon: int) -> None:
        before = removed(self._database)
        expiring = f"batch >= {before.horizon} AND batch < {horizon}"
        later = f"key IN (SELECT unit FROM spans WHERE {expiring}) AND key = unit AND batch >= {horizon}"
        units = self._database.rows(f"SELECT DISTINCT writer, batch, unit FROM links WHERE {later}")
        # A span that was sent again later is still stored.
        copies = f"(writer, batch, unit) IN {literal([tuple(unit) for unit in units])}" if units else "0"
        stays = f"SELECT {SPAN_KEY} FROM spans WHERE {copies} AND ({self._scored(first=1)})"
        gone = self._database.value(
            f"SELECT uniqExact({SPAN_KEY}) FROM spans WHERE {expiring} AND {SPAN_KEY} NOT IN ({stays})"
        )
        self._documents.put({(REMOVED, ""): replace(before, spans=before.spans + gone, horizon=horizon)})

    def _drop_expired(self, keep_spans: int) -> None:
        horizon = removed(self._database).horizon // DAY * DAY
        days = self._database.rows(f"SELECT DISTINCT intDiv(batch, {DAY}) FROM spans WHERE batch < {horizon}")
        for (day,) in days:
            self._database.alter("spans", f"DROP PARTITION {day}")
            log.info("Deleted the spans that came on %s.", time.strftime("%Y-%m-%d", time.gmtime(day * 86_400)))
        if days:
            self._drop_reports()
        # These tables are rewritten to be pruned, so each is done once a day at most.
        pruned = self._documents.get("pruned", "") or {"links": 0, "runs": 0}
        if horizon - pruned["links"] >= keep_spans * DAY // 8 and horizon > pruned["links"]:
            self._delete("links", f"batch < {horizon}")
            self._documents.put({("pruned", ""): (pruned := pruned | {"links": horizon})})
        if self._keep_scores and (cutoff := self._cutoff(self._keep_scores)) > pruned["runs"]:
            if self._database.value(f"SELECT count() FROM spans WHERE batch < {cutoff}"):
                return  # A worker is behind, and a score must outlast its spans.
            self._expire_scores(cutoff)
            self._documents.put({("pruned", ""): pruned | {"runs": cutoff}})

    def _expire_scores(self, cutoff: int) -> None:
        if self._delete("runs", f"revision < {cutoff}"):
            self._drop_reports()
        about = f"kind IN {literal(list(ABOUT_A_RUN))}"
        keys = f"SELECT DISTINCT key FROM documents WHERE {about}"
        if orphans := self._database.rows(f"{keys} AND key NOT IN (SELECT id FROM runs WHERE id IN ({keys}))"):
            self._delete("documents", f"{about} AND key IN {literal([key for (key,) in orphans])}")

    def _drop_reports(self) -> None:
        self._delete("documents", f"kind IN {literal(list(REPORTS))}")
        self.deletions += 1

    def _delete(self, table: str, condition: str) -> bool:
        """DELETE FROM would only hide the rows. This rewrites the parts that hold them."""
        if found := bool(self._database.rows(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1")):
            self._database.alter(table, f"DELETE WHERE {condition}")
        return found

    def _scored(self, first: int | None = None) -> str:
        """The condition for the spans that all workers have scored, or that the `first` few have."""
        return " AND ".join(locating.up_to(each.marks) for each in positions(self._database)[:first])
