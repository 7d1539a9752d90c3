"""Where a command gets its runs: files, a running server, or a stopped store."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from truepath.masking import Masker
from truepath_analytics.fidelity import Scorer, Template
from truepath_analytics.jobs.history import request_rescore
from truepath_analytics.jobs.scoring import ScoringJob
from truepath_analytics.runs import locating
from truepath_analytics.runs.backlog import Backlog
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.model import Run
from truepath_analytics.runs.reading import Detail
from truepath_analytics.runs.regrading import Regrading
from truepath_analytics.runs.summary import RunSummary
from truepath_analytics.runs.table import Pair, RunTable, Selection
from truepath_collector import readers
from truepath_collector.admission import BAD_IDS
from truepath_collector.collector import Collector
from truepath_collector.conventions import BUILT_IN, Convention
from truepath_collector.errors import InputError, UserError
from truepath_collector.store import export
from truepath_collector.store.database import Database, StoreInUse
from truepath_collector.store.documents import Documents
from truepath_collector.store.journal import replay
from truepath_collector.store.schema import migrate, require_current, version
from truepath_collector.store.sql import literal
from truepath_console.reports.terminal import warn
from truepath_console.settings import ADDRESS_FILE, DEFAULT_SERVER, default_data

if TYPE_CHECKING:
    from truepath_console.remote import ServerSource

Requests = Iterable[ExportTraceServiceRequest]
EVERYTHING = Selection()


class Source(ABC):
    @abstractmethod
    def workflows(self) -> dict[str, int]:
        """How many runs each has."""

    @abstractmethod
    def template(self, workflow: str) -> Template | None:
        """The one in force."""

    @abstractmethod
    def scan(
        self, selection: Selection, latest: int | None = None, template: Template | None = None
    ) -> Iterator[RunSummary]:
        """Oldest first, as `template` scores them, or else with their stored scores. `latest` keeps only that many."""

    @abstractmethod
    def paired(self, selection: Selection, detail: Detail = Detail.FACTS, latest: int | None = None) -> Iterator[Pair]:
        """The same runs in full, with their stored scores."""

    @abstractmethod
    def named(self, ids: Sequence[str], detail: Detail = Detail.FACTS) -> Iterator[Pair]:
        """Those that it holds, in any order."""

    @abstractmethod
    def count_spans(self) -> int:
        """Distinct ones, in all of it."""

    @abstractmethod
    def export(self, selection: Selection) -> Requests: ...

    @abstractmethod
    def load(self, requests: Requests) -> tuple[int, int]:
        """Imports them as history. Returns how many spans were stored, and how many rejected."""

    @abstractmethod
    def stored_traces(self, ids: Sequence[str]) -> dict[str, set[bytes]]:
        """The trace ids of those runs that it already holds."""

    @abstractmethod
    def rescore(self, selection: Selection) -> int: ...

    def summaries(self, selection: Selection, latest: int | None = None) -> list[RunSummary]:
        return list(self.scan(selection, latest))

    def runs(self, selection: Selection, detail: Detail = Detail.FACTS, latest: int | None = None) -> Iterator[Run]:
        """Less any that cannot be read."""
        return (run for _, run in self.paired(selection, detail, latest) if run)


class StoreSource(Source):
    """A store that this process has open."""

    def __init__(
        self,
        database: Database,
        library: Library | None = None,
        conventions: Sequence[Convention] = BUILT_IN,
        masker: Masker | None = None,
    ) -> None:
        self._database, self._table = database, RunTable(database)
        self._library, self._conventions, self._masker = library, conventions, masker
        self._waiting_before_load: list[locating.Batch] | None = None

    def __str__(self) -> str:
        return self._database.place

    @property
    def database(self) -> Database:
        return self._database

    def workflows(self) -> dict[str, int]:
        return self._table.workflows()

    def template(self, workflow: str) -> Template | None:
        return self._in_force().templates.get(workflow)

    def scan(
        self, selection: Selection, latest: int | None = None, template: Template | None = None
    ) -> Iterator[RunSummary]:
        stored = self._table.scan(selection, latest)
        return Regrading(self._table, template).summaries(stored) if template else stored

    def paired(self, selection: Selection, detail: Detail = Detail.FACTS, latest: int | None = None) -> Iterator[Pair]:
        return self._table.paired(self.scan(selection, latest), detail)

    def named(self, ids: Sequence[str], detail: Detail = Detail.FACTS) -> Iterator[Pair]:
        return self._table.paired(self._table.named(ids), detail)

    def count_spans(self) -> int:
        return Backlog(self._database).count_spans()[0]

    def export(self, selection: Selection) -> Requests:
        if selection == EVERYTHING:
            yield from export.export(self._database)
            return
        for runs, extent in self._table.located(self.scan(selection), Detail.EVERYTHING):
            yield from export.select(self._database, extent.spans_of(run.id for run in runs))

    def load(self, requests: Requests) -> tuple[int, int]:
        with closing(Collector(self._database, self._conventions, self._masker)) as collector:
            self._waiting_before_load = self._waiting()
            try:
                counts = collector.load(requests)
            finally:
                self._waiting_before_load = None
        self.catch_up()
        return counts

    def stored_traces(self, ids: Sequence[str]) -> dict[str, set[bytes]]:
        if not ids:
            return {}
        # Spans that still wait to be scored have no links yet, so they are searched as well. Those of a load
        # that is under way are not: its reader knows them, and each search would take longer than the last.
        waiting = self._waiting() if self._waiting_before_load is None else self._waiting_before_load
        where = locating.extent_of_runs(self._database, ids).where
        where += f" OR (writer, batch) IN {literal(waiting)}" if waiting else ""
        rows = self._database.rows(f"""
            SELECT run_id, groupUniqArray(hex(trace_id)) FROM spans
            WHERE ({where}) AND run_id IN {literal(list(ids))} GROUP BY run_id""")
        return {run_id: set(map(bytes.fromhex, traces)) for run_id, traces in rows}

    def catch_up(self) -> None:
        """Scores the spans that are waiting, such as those that came just before a server stopped."""
        if not self._database.embedded:
            return  # A shared store's workers do that.
        replay(self._database)
        if not self._waiting():
            return
        try:
            library = self._in_force()
        except InputError as error:
            warn(f"The newest spans are left for the server to score, as its templates do not load here: {error}")
            return
        ScoringJob(self._database, library).catch_up()

    def rescore(self, selection: Selection) -> int:
        if self._database.embedded:
            print("The runs will be scored again when the server next starts.", file=sys.stderr)
        return request_rescore(self._database, selection)

    def _waiting(self) -> list[locating.Batch]:
        backlog = Backlog(self._database)
        return [(each.writer, each.batch) for each in backlog.waiting(backlog.position())]

    def _in_force(self) -> Library:
        return self._library or Library.last_in_force(Documents(self._database))


@contextmanager
def open_source(
    files: Sequence[Path] | None,
    server: str | None = None,
    data: Path | None = None,
    *,
    template: Template | None = None,
    options: readers.ReadOptions | None = None,
    conventions: Sequence[Convention] = BUILT_IN,
    masker: Masker | None = None,
    create: bool = False,
) -> Iterator[Source]:
    """Files pass through a temporary store, where `template` also takes the runs that name no workflow."""
    if files:
        with Database.temporary() as database:
            migrate(database)
            library = Library([template] if template else [], claims_unnamed=True)
            source = StoreSource(database, library, conventions, masker)
            load_files(source, files, options or readers.ReadOptions())
            yield source
        return
    with open_either(server, data, conventions=conventions, masker=masker, create=create) as either:
        yield either


@contextmanager
def open_either(
    server: str | None,
    data: Path | None,
    *,
    conventions: Sequence[Convention] = BUILT_IN,
    masker: Masker | None = None,
    create: bool = False,
) -> Iterator["StoreSource | ServerSource"]:
    """The first that is given of `server`, `data` and TRUEPATH_CLICKHOUSE; else the usual server, or its store."""
    from truepath_console.remote import ServerSource

    if not server and not data and (url := os.environ.get("TRUEPATH_CLICKHOUSE")):
        with Database.at_url(url, create=create) as database:
            if create and not version(database):
                migrate(database)
            require_current(database)
            yield StoreSource(database, None, conventions, masker)
        return
    if not server and not data and ServerSource(DEFAULT_SERVER).answers():
        server = DEFAULT_SERVER
    if server:
        yield ServerSource(server)
        return
    folder = data or default_data()
    if not create and not (folder / "clickhouse").is_dir():
        where = f"{folder} holds no store" if data else f"No server answers at {DEFAULT_SERVER} and {folder} is empty"
        raise UserError(f"{where}. Name trace files, a running server (--server) or a store's folder (--data).")
    try:
        database = Database.in_folder(folder)
    except StoreInUse as error:
        address = folder / ADDRESS_FILE
        if not address.exists() or not ServerSource(address.read_text()).answers():
            raise StoreInUse(f"{error} If it is a server, name it with --server.") from None
        yield ServerSource(address.read_text())
        return
    with database:
        migrate(database)
        source = StoreSource(database, None, conventions, masker)
        source.catch_up()
        yield source


def masker_for(fields: Sequence[str], patterns: Sequence[str]) -> Masker:
    try:
        return Masker(fields, patterns)
    except ValueError as error:
        raise UserError(str(error)) from None


def load_files(source: Source, files: Sequence[Path], options: readers.ReadOptions) -> int:
    """Returns how many spans were read. A long load shows its progress on a terminal."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Reading", total=readers.total_bytes(files))
            spans, rejected = source.load(readers.read(files, options, lambda done: bar.update(task, completed=done)))
    else:
        spans, rejected = source.load(readers.read(files, options))
    if rejected and not spans:
        raise UserError(f"{', '.join(map(str, files))}: no span can be used: {BAD_IDS}.")
    if rejected:
        print(f"warning: {rejected:,} of {spans + rejected:,} spans were left out: {BAD_IDS}.", file=sys.stderr)
    return spans


def selection_for(source: Source, template: Template, selection: Selection = EVERYTHING) -> Selection:
    """The runs that a template given on the command line is meant for."""
    if selection.workflow:
        return selection
    workflows = source.workflows()
    if template.name in workflows or not workflows:
        if others := sum(workflows.values()) - workflows.get(template.name, 0):
            print(f"note: left out {others:,} runs of workflows other than {template.name!r}.", file=sys.stderr)
        return replace(selection, workflow=template.name)
    if len(workflows) > 1:
        names = ", ".join(map(repr, list(workflows)[:10]))
        raise UserError(f"No run belongs to the workflow {template.name!r}. Choose one with --workflow: {names}.")
    return selection


def scored(source: Source, template: Template | None, selection: Selection, latest: int | None) -> list[RunSummary]:
    """Runs for the statistics: those that `template` is meant for, all scored by it."""
    if not template:
        return source.summaries(selection, latest)
    selection = selection_for(source, template, selection)
    # Stored scores may hold an evaluator model's ratings, so they stand if they are all of this template.
    if Scorer(template).judged:
        runs = source.summaries(selection, latest)
        if all(run.template_version == template.version for run in runs):
            return runs
    return list(source.scan(selection, latest, template))


def framed(request: ExportTraceServiceRequest) -> bytes:
    """As the OpenTelemetry Collector's file exporter writes protobuf."""
    body = request.SerializeToString()
    return len(body).to_bytes(4) + body
