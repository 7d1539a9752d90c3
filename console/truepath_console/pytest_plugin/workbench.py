"""Passes captured spans through the collector and the scorer, in one temporary store for the session."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import pytest

from truepath_analytics.fidelity import Template
from truepath_analytics.guard.sources import Source, load_templates
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.reading import Detail, detail_for
from truepath_collector.admission import parse_protobuf
from truepath_collector.conventions import load_conventions
from truepath_collector.errors import UserError
from truepath_collector.store.database import Database
from truepath_collector.store.schema import migrate
from truepath_console.pytest_plugin.runs import CapturedRun
from truepath_console.sources import EVERYTHING, StoreSource


class Workbench:
    def __init__(self, root: Path, conventions: Sequence[Path]) -> None:
        self._root = root
        with _plainly():
            self._conventions = load_conventions(conventions)
        self._templates: dict[tuple[Source, ...], list[Template]] = {}
        self._database: Database | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def templates(self, sources: Sequence[Source]) -> list[Template]:
        """A path starts at pytest's root folder, wherever the tests are run from."""
        if (key := tuple(sources)) not in self._templates:
            with _plainly():
                rooted = (each if isinstance(each, Template) else self._root / each for each in sources)
                self._templates[key] = load_templates(*rooted)
        return self._templates[key]

    def read(self, requests: Sequence[bytes], templates: Sequence[Template]) -> list[CapturedRun]:
        """Their runs, in the order they began. A lone template also takes the runs that name no workflow."""
        if not requests:
            return []
        library = Library(templates, claims_unnamed=len(templates) == 1)
        source = StoreSource(self._empty_store(), library, self._conventions)
        source.load(map(parse_protobuf, requests))
        summaries = source.summaries(EVERYTHING)
        if too_large := [each.id for each in summaries if each.state == "too_large"]:
            pytest.fail(f"Run {too_large[0]} has too many spans to be scored.", pytrace=False)
        detail = max([Detail.FACTS, *map(detail_for, library.scorers.values())])
        return [CapturedRun(run, library.scorers.get(run.workflow)) for run in source.runs(EVERYTHING, detail)]

    def _empty_store(self) -> Database:
        """Tests often give their runs the same id, and those must not be joined."""
        if self._database is None:
            self._database = self._cleanup.enter_context(Database.temporary())
            migrate(self._database)
        else:
            tables = "SELECT name FROM system.tables WHERE database = currentDatabase() AND total_rows > 0"
            for (table,) in self._database.rows(f"{tables} AND engine LIKE '%MergeTree'"):
                self._database.execute(f"TRUNCATE TABLE {table}")
        return self._database


@contextmanager
def _plainly() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
