"""The parts of a server, wired together."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from truepath_analytics.jobs.crew import Crew, ask_to_rescore, rescore_as_asked
from truepath_analytics.jobs.history import HistoryJob
from truepath_analytics.jobs.leases import Lease
from truepath_analytics.jobs.removal import RemovalJob
from truepath_analytics.jobs.scheduler import Scheduler
from truepath_analytics.jobs.scoring import ScoringJob
from truepath_analytics.runs.closing import Waits
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.table import RunTable
from truepath_collector.collector import Collector
from truepath_collector.conventions import load_conventions
from truepath_collector.errors import StoreUnavailable
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.schema import migrate
from truepath_console.listening import keyring_for
from truepath_console.settings import Role, Settings
from truepath_console.sources import masker_for
from truepath_console.tokens import Keyring

SCORING_INTERVAL = 0.4

log = logging.getLogger("truepath")


class Duty:
    """Whether this process may do a worker's jobs just now."""

    def __init__(self, *, alone: bool) -> None:
        self.replaced = False
        self.on_replaced: Callable[[], object] = lambda: None
        self.lease: Lease | None = None
        self.crew: Crew | None = None
        self._alone = alone

    def __call__(self) -> bool:
        return self._alone or bool(self.lease and self.lease.held() and self.crew and self.crew.joined)

    def give_up(self) -> None:
        self.replaced = True
        self.on_replaced()


@dataclass(frozen=True, kw_only=True)
class Services:
    settings: Settings
    url: str  # where people reach the pages, with no slash at the end
    keyring: Keyring
    database: Database
    documents: Documents
    library: Library
    collector: Collector
    scoring: ScoringJob
    removal: RemovalJob
    runs: RunTable
    scheduler: Scheduler
    on_duty: Duty

    def changes(self) -> int:
        """Differs from its last answer whenever runs may have changed. Other processes could at any time."""
        return self.scoring.runs_written + self.removal.deletions if self.database.embedded else int(time.monotonic())

    def rescore(self, ids: Collection[str]) -> None:
        """At once where this process scores all runs, and else by their own workers within seconds."""
        if self.on_duty() and self.settings.workers == 1:
            self.scoring.rescore(ids)
        else:
            ask_to_rescore(self.database, ids)


@contextmanager
def open_services(settings: Settings, url: str, *, keyring: Keyring | None = None) -> Iterator[Services]:
    """The scheduler is the caller's to start. On the way out, jobs finish their turns and writes are drained."""
    conventions = load_conventions(settings.conventions)
    masker = masker_for(settings.mask_fields, settings.mask_patterns)
    with ExitStack() as stack:
        shared = settings.clickhouse
        database = stack.enter_context(Database.at_url(shared) if shared else Database.in_folder(settings.data))
        migrate(database)
        on_duty = Duty(alone=database.embedded)
        scheduler = Scheduler(leads=lambda: settings.worker == 0 and on_duty())
        library, waits = _library(settings, database, scheduler), Waits(grace=settings.grace, idle=settings.idle)
        scoring = ScoringJob(database, library, waits, worker=settings.worker, workers=settings.workers)
        removal = RemovalJob(database, settings.keep_spans, settings.keep_scores)
        scheduler.every(SCORING_INTERVAL, "scoring", scoring.run, when=on_duty)
        scheduler.every(3, "history", HistoryJob(database, library, scoring, settings.worker).run, when=on_duty)
        scheduler.every(1, "removal", removal.run)
        services = Services(
            settings=settings,
            url=(settings.public_url or url).rstrip("/"),
            keyring=keyring_for(settings) if keyring is None else keyring,
            database=database,
            documents=Documents(database),
            library=library,
            collector=stack.enter_context(closing(Collector(database, conventions, masker, scoring.spans_came))),
            scoring=scoring,
            removal=removal,
            runs=RunTable(database),
            scheduler=scheduler,
            on_duty=on_duty,
        )
        if journal := services.collector.journal:
            scheduler.every(2, "journal", journal.retry)
        if shared and Role.WORKER in settings.roles:
            stack.enter_context(_among_workers(services, waits))
        stack.callback(scheduler.stop)
        yield services


@contextmanager
def _among_workers(services: Services, waits: Waits) -> Iterator[None]:
    settings, database, duty, scheduler = services.settings, services.database, services.on_duty, services.scheduler

    def scoring_for(worker: int, workers: int) -> ScoringJob:
        job = ScoringJob(database, services.library, waits, worker=worker, workers=workers)
        job.judgements = services.scoring.judgements
        return job

    lease = duty.lease = Lease(database, settings.worker, settings.workers, settings.lease, duty.give_up)
    crew = duty.crew = Crew(database, settings.worker, settings.workers, scoring_for)
    scheduler.every(lease.beat_seconds, "lease", lease.renew, when=lambda: True)
    scheduler.every(0.25, "hand-over", crew.join, when=lambda: not crew.joined and lease.held())
    scheduler.every(2, "rescoring", lambda: rescore_as_asked(database, services.scoring), when=duty)
    yield
    with suppress(StoreUnavailable):
        lease.release()


class _StoredLibrary(Library):
    """The templates that another process has put in force."""

    def follow(self, documents: Documents) -> None:
        if (documents.get("templates", "in force") or {}).keys() != {
            f"{each.name}@{each.version}" for each in self.templates.values()
        }:
            self.scorers = Library.last_in_force(documents).scorers


def _library(settings: Settings, database: Database, scheduler: Scheduler) -> Library:
    documents = Documents(database)
    if folder := settings.templates:
        library = Library()
        if errors := library.refresh(folder, documents):
            raise errors[0]
        scheduler.every(1, "templates", lambda: _reload(library, folder, documents), when=lambda: True)
        return library
    stored = _StoredLibrary()
    if not database.embedded:
        stored.follow(documents)
        scheduler.every(2, "templates", lambda: stored.follow(documents), when=lambda: True)
    return stored


def _reload(library: Library, folder: Path, documents: Documents) -> None:
    for error in library.refresh(folder, documents):
        log.error("%s. The last good version stays in force.", str(error).rstrip("."))
