"""Scores stored runs again: those with no score when a template appears, and any when a person asks.

An edit to a template does not rewrite old scores by itself. They record the process that held at the time.
"""

import hashlib

from truepath_analytics.jobs.scoring import RUNS_A_PASS, ScoringJob
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.table import Selection
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.sql import literal


def request_rescore(database: Database, selection: Selection) -> int:
    """Asks every worker to score the selected runs with today's templates. Returns how many there are."""
    Documents(database).put({("rescore", str(database.next_revision())): {"selection": selection}})
    return int(database.value(f"SELECT count() FROM runs FINAL WHERE {selection.sql()}"))


class HistoryJob:
    def __init__(self, database: Database, library: Library, scoring: ScoringJob, worker: int = 0) -> None:
        self._database, self._documents = database, Documents(database)
        self._library, self._scoring, self._key = library, scoring, str(worker)

    def run(self) -> bool:
        """One chunk of the oldest unfinished task. Returns whether there may be more."""
        tasks = {key: Selection(**body["selection"]).sql() for key, body in self._documents.all("rescore").items()}
        if templates := self._library.templates:
            digest = hashlib.sha256("".join(each.text for each in templates.values()).encode()).hexdigest()
            claims_others = any(template.applies_to for template in templates.values())
            covered = "workflow != ''" if claims_others else f"workflow IN {literal(list(templates))}"
            tasks[digest] = f"template_version = '' AND {covered}"
        # By task: the last id done, or True once it is finished.
        progress = self._documents.get("rescored", self._key) or {}
        for key, condition in tasks.items():
            if (after := progress.get(key, "")) is True:
                continue
            among = f"id > {literal(after)} AND {condition} AND {self._scoring.mine}"
            rows = self._database.rows(f"SELECT id FROM runs FINAL WHERE {among} ORDER BY id LIMIT {RUNS_A_PASS}")
            self._scoring.rescore([run_id for (run_id,) in rows])
            progress[key] = rows[-1][0] if len(rows) == RUNS_A_PASS else True
            self._documents.put({("rescored", self._key): {key: progress[key] for key in tasks if key in progress}})
            return True
        return False
