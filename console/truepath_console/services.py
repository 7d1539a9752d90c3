"""The parts of a server, wired together."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from truepath_analytics.jobs.history import HistoryJob
from truepath_analytics.jobs.scheduler import Scheduler
from truepath_analytics.jobs.scoring import ScoringJob
from truepath_analytics.runs.closing import Waits
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.table import RunTable
from truepath_collector.collector import Collector
from truepath_collector.conventions import load_conventions
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.schema import migrate
from truepath_console.settings import Settings
from truepath_console.sources import masker_for

SCORING_INTERVAL = 0.4

log = logging.getLogger("truepath")


@dataclass(frozen=True, kw_only=True)
class Services:
    settings: Settings
    url: str  # where people reach the pages, with no slash at the end
    database: Database
    documents: Documents
    library: Library
    collector: Collector
    scoring: ScoringJob
    runs: RunTable
    scheduler: Scheduler


@contextmanager
def open_services(settings: Settings, url: str) -> Iterator[Services]:
    """The scheduler is the caller's to start. On the way out, jobs finish their turns and writes are drained."""
    conventions = load_conventions(settings.conventions)
    masker = masker_for(settings.mask_fields, settings.mask_patterns)
    with ExitStack() as stack:
        database = stack.enter_context(Database.in_folder(settings.data))
        migrate(database)
        documents, library, scheduler = Documents(database), Library(), Scheduler()
        if folder := settings.templates:
            if errors := library.refresh(folder, documents):
                raise errors[0]
            scheduler.every(1, "templates", lambda: _reload(library, folder, documents))
        scoring = ScoringJob(database, library, Waits(grace=settings.grace, idle=settings.idle))
        scheduler.every(SCORING_INTERVAL, "scoring", scoring.run)
        scheduler.every(3, "history", HistoryJob(database, library, scoring).run)
        collector = stack.enter_context(closing(Collector(database, conventions, masker, scoring.spans_came)))
        stack.callback(scheduler.stop)
        yield Services(
            settings=settings,
            url=(settings.public_url or url).rstrip("/"),
            database=database,
            documents=documents,
            library=library,
            collector=collector,
            scoring=scoring,
            runs=RunTable(database),
            scheduler=scheduler,
        )


def _reload(library: Library, folder: Path, documents: Documents) -> None:
    for error in library.refresh(folder, documents):
        log.error("%s. The last good version stays in force.", str(error).rstrip("."))
