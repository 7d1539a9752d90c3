"""Keeps reliability and reproducibility reports up to date, for each workflow and each of its versions."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from truepath_analytics.runs.summary import RunSummary
from truepath_analytics.runs.table import RunTable, Selection
from truepath_collector.store.documents import Documents

RELIABILITY, CONSISTENCY, HEADLINES = "reliability", "consistency", "statistics"
INTERVAL = 2.0
WINDOW = 10_000  # runs: enough for the audit to pass a chain that deserves it
REPEATS_WINDOW = 2_000  # these are read in full
TASKS_STORED = 200
_REST = 19  # seconds for each second of work, so that scoring keeps the processor
_WORK_AT_ONCE = 2.0
_FULL_REPORT_SECONDS = 60  # A report on a full window moves slowly, and making it slows the pages.
_LATE_WRITES = 60_000_000  # microseconds by which another worker's rows may trail the newest seen

Document = dict[str, Any]
Subject = tuple[str, str]  # workflow, version


def key_of(workflow: str, version: str = "") -> str:
    """An empty version stands for all of them."""
    return orjson.dumps([workflow, version]).decode()


class StatisticsJob:
    def __init__(self, runs: RunTable, documents: Documents, changes: Callable[[], int]) -> None:
        """While `changes` gives the same number, the store is left alone."""
        self._runs, self._documents, self._changes = runs, documents, changes
        self._seen: int | None = None
        self._revisions: dict[Subject, int] = {}  # the newest row behind each stored report
        self._stale: dict[Subject, int] = {}  # the longest-waiting first
        self._rest_until = 0.0
        self._good_until: dict[Subject, float] = {}

    def run(self) -> None:
        if time.monotonic() < self._rest_until:
            return
        if (changes := self._changes()) != self._seen:
            self._find_stale()
            self._seen = changes
        began, used = time.monotonic(), time.thread_time()
        while time.monotonic() - began < _WORK_AT_ONCE and (subject := self._next(began)):
            # It goes to the back first, so that a report that keeps failing holds up no other.
            self._stale[subject] = self._stale.pop(subject)
            self._report(*subject)
        # Small reports earn no rest, so that a new server shows its first runs at once.
        self._rest_until = time.monotonic() + _REST * max(0.0, time.thread_time() - used - 0.25)

    def _next(self, now: float) -> Subject | None:
        due = (each for each in self._stale if each not in self._revisions or now >= self._good_until.get(each, 0))
        return next(due, None)

    def _find_stale(self) -> None:
        stored = self._documents.all(HEADLINES).values()
        revisions = {(each["workflow"], each["version"]): each["revision"] for each in stored}
        # Removing runs deletes the reports that quote them, so a report that has gone calls for a look at all runs.
        everything = self._seen is None or not self._revisions.keys() <= revisions.keys()
        since = 0 if everything else max(revisions.values(), default=0) - _LATE_WRITES
        changed = self._runs.database.rows(
            f"SELECT workflow, version, max(revision) FROM runs WHERE revision > {max(since, 0):d} AND workflow != '' "
            "GROUP BY workflow, version ORDER BY max(end_ns) DESC"
        )
        for workflow, version, revision in changed:
            for subject in (workflow, ""), (workflow, version):
                if revision > self._stale.get(subject, revisions.get(subject, 0)):
                    self._stale[subject] = revision
        self._revisions = revisions

    def _report(self, workflow: str, version: str) -> None:
        runs = self._runs.summaries(Selection(workflow=workflow, version=version), WINDOW)
        subjects, versions = [(workflow, version)], {run.version for run in runs}
        if not version and len(versions) == 1 and (only := versions.pop()) and (workflow, only) in self._stale:
            subjects.append((workflow, only))
        reliability, consistency = self._reliability(runs), self._consistency(runs)
        documents: dict[tuple[str, str], Document | None] = {}
        for subject in subjects:
            about = {"workflow": workflow, "version": subject[1], "updated": time.time(), "window": len(runs)}
            headline = _headline(reliability["report"], consistency["report"]) | {"revision": self._stale[subject]}
            for kind, body in (RELIABILITY, reliability), (CONSISTENCY, consistency), (HEADLINES, headline):
                documents[kind, key_of(*subject)] = about | body if runs else None
        self._documents.put(documents)
        for subject in subjects:
            revision = self._stale.pop(subject)
            if runs:
                self._revisions[subject] = revision
            if len(runs) == WINDOW:
                self._good_until[subject] = time.monotonic() + _FULL_REPORT_SECONDS

    def _reliability(self, runs: Sequence[RunSummary]) -> Document:
        from truepath_analytics.observations import as_json, reliability_of  # kept out of the server's start-up
        from truepath_analytics.reliability import NotEnoughData

        try:
            return {"report": as_json(reliability_of(runs)), "reason": None}
        except NotEnoughData as error:
            return {"report": None, "reason": str(error)}

    def _consistency(self, runs: Sequence[RunSummary]) -> Document:
        from truepath_analytics.consistency import analyse_consistency
        from truepath_analytics.observations import as_json, attempts_of, task_of

        closed = [(task, run) for run in runs if run.state == "closed" and (task := task_of(run))]
        trials = Counter(task for task, _ in closed)
        latest = {task: position for position, (task, _) in enumerate(closed)}
        # Ordered by task, so that the window takes whole tasks rather than one run each of many.
        repeats = sorted((each for each in closed if trials[each[0]] > 1), key=lambda each: latest[each[0]])
        result = analyse_consistency(attempts_of(self._runs.runs([run for _, run in repeats[-REPEATS_WINDOW:]])))
        if not result.summary.repeated_tasks:
            return {"report": None, "reason": result.words}
        report = {"summary": result.summary, "tasks": result.tasks[:TASKS_STORED], "words": result.words}
        return {"report": as_json(report), "reason": None}


def _headline(reliability: Document | None, consistency: Document | None) -> Document:
    """The few figures that lists and metrics need, so that they need not read whole reports."""
    if reliability:
        rate = dict(zip(("low", "high"), reliability["success_interval"], strict=True))
        reliability = {
            "runs": reliability["runs"],
            "success_rate": {"value": reliability["success_rate"], **rate},
            "eventual": reliability["chain"]["eventual"],
            "pass_hat_k": reliability["pass_hat_k"],
            "audit": reliability["audit"]["verdict"],
        }
    return {"reliability": reliability, "consistency": consistency and consistency["summary"]}
