"""How many workers share the scoring, and the hand-over when that number changes.

Worker 0 hands over once the old workers have stopped. It finishes their work up to one common position, and all the
new workers start from there. Whatever was scored beyond it is scored again alike, as after a crash.
"""

import logging
import time
from collections.abc import Callable, Collection
from typing import Any

from truepath_analytics.jobs.leases import LEASE, Expiry
from truepath_analytics.jobs.scoring import ScoringJob
from truepath_analytics.runs.backlog import Backlog, Position
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.sql import literal

CREW, MAIL = "crew", "runs to rescore"
BEHIND_SECONDS, SETTLING_SECONDS, LONGEST_HOLD = 2, 2, 30

log = logging.getLogger("truepath")


def crew_size(database: Database) -> int:
    return int((Documents(database).get(CREW, "") or {"workers": 1})["workers"])


def positions(database: Database) -> list[Position]:
    """Of each worker, in order."""
    return [Backlog(database, worker).position() for worker in range(crew_size(database))]


def ask_to_rescore(database: Database, ids: Collection[str]) -> None:
    """Any process may ask. Each run's own worker does it."""
    Documents(database).put({(MAIL, run_id): database.next_revision() for run_id in ids})


def rescore_as_asked(database: Database, scoring: ScoringJob) -> None:
    asked = f"SELECT key AS id, revision FROM documents FINAL WHERE kind = {literal(MAIL)}"
    if rows := database.rows(f"SELECT id, revision FROM ({asked}) WHERE {scoring.mine} LIMIT 10000"):
        scoring.rescore([run_id for run_id, _ in rows])
        # Only just past the request that was answered, so that a newer one stands.
        answered = ",".join(literal((MAIL, run_id, revision + 1, 1)) for run_id, revision in rows)
        database.execute(f"INSERT INTO documents (kind, key, revision, deleted) VALUES {answered}")


class InStep:
    """Holds a job back, for a while, when a worker is behind.

    A worker that catches up closes old runs after the others have closed newer ones. Read as they come, good runs
    from before a drop would look like a recovery from it.
    """

    def __init__(self, database: Database, job: Callable[[], object], clock: Callable[[], float] = time.time) -> None:
        self._database, self._job, self._clock = database, job, clock
        self._held_since: float | None = None
        self._behind_at: float | None = None

    def __call__(self) -> object:
        backlog, now = Backlog(self._database), self._clock()
        oldest = [each.batch / 1e6 for position in positions(self._database) for each in backlog.waiting(position)[:1]]
        # A process that has just taken over has runs to close, whether or not any spans are waiting.
        if self._behind_at is None or now - min(oldest, default=now) > BEHIND_SECONDS:
            self._behind_at, self._held_since = now, self._held_since or now
        elif now - self._behind_at > SETTLING_SECONDS:
            self._held_since = None
        return self._job() if self._held_since is None or now - self._held_since > LONGEST_HOLD else False


class Crew:
    def __init__(
        self, database: Database, worker: int, workers: int, scoring_for: Callable[[int, int], ScoringJob]
    ) -> None:
        """`scoring_for(worker, workers)` makes the job of a worker whose place is being given up."""
        self.joined = False
        self.obstacle = ""  # why it has not
        self._database, self._documents = database, Documents(database)
        self._worker, self._workers, self._scoring_for = worker, workers, scoring_for
        self._expiry = Expiry()

    def join(self) -> None:
        """Call it, while holding the worker's lease, until `joined`."""
        crew = self._documents.get(CREW, "") or {"workers": 1}
        if crew == {"workers": self._workers}:
            self.joined, self.obstacle = True, ""
        elif self._worker:
            self._wait(f"worker 0 has yet to start with --workers {self._workers}")
        else:
            # From here on no old worker can join, so the leases that are read next are all that there will be.
            self._documents.put({} if "changing" in crew else {(CREW, ""): crew | {"changing": True}})
            self._database.sync("documents")
            old = {key: each for key, each in self._documents.all(LEASE).items() if each["workers"] != self._workers}
            if alive := [key for key, each in old.items() if not self._expiry.is_over(key, each)]:
                self._wait(f"worker {', '.join(alive)} still runs with another --workers than {self._workers}")
                return
            self._documents.put(dict.fromkeys((LEASE, key) for key in old))
            self._hand_over(crew["workers"])
            self.joined, self.obstacle = True, ""

    def _wait(self, obstacle: str) -> None:
        if obstacle != self.obstacle:
            log.warning("Not scoring yet: %s.", obstacle)
        self.obstacle = obstacle

    def _hand_over(self, before: int) -> None:
        self._database.sync("spans", "links", "runs")
        first = Backlog(self._database)
        if before > 1:
            log.info("Handing over from %d workers to %d.", before, self._workers)
            stored = self._database.rows("SELECT writer, max(batch) FROM spans GROUP BY writer")
            self._bring(0, before, dict(stored))
            for worker in range(1, before):
                self._bring(worker, before, first.position().marks)
        for worker in range(1, self._workers):
            Backlog(self._database, worker).save(first.position())
        done = _least_progress([self._documents.get("rescored", str(worker)) or {} for worker in range(before)])
        self._documents.put(
            {("rescored", str(worker)): done for worker in range(self._workers)}
            | dict.fromkeys((kind, str(n)) for kind in ("position", "rescored") for n in range(self._workers, before))
            | {(CREW, ""): {"workers": self._workers}}
        )

    def _bring(self, worker: int, workers: int, marks: dict[int, int]) -> None:
        backlog, scoring = Backlog(self._database, worker), self._scoring_for(worker, workers)
        while any(each.batch <= marks.get(each.writer, 0) for each in backlog.waiting(backlog.position())):
            scoring.spans_came()
            scoring.run()


def _least_progress(progress: list[dict[str, Any]]) -> dict[str, Any]:
    """By task of scoring history again: the last id that every worker has passed, or True if all have finished."""
    return {
        task: min((last for each in progress if (last := each.get(task, "")) is not True), default=True)
        for task in progress[0]
    }
