"""Passes captured spans through the collector and the scorer, in one temporary store for the session."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Self

import pytest

from truepath_analytics.fidelity import Template
from truepath_analytics.guard.sources import Source, load_templates
from truepath_analytics.runs.assembly import assemble
from truepath_analytics.runs.closing import Waits, in_state
from truepath_analytics.runs.grading import Grading
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.locating import extent_of_batches
from truepath_analytics.runs.reading import Detail, detail_for, spans_by_run
from truepath_collector.admission import parse_protobuf
from truepath_collector.collector import Collector
from truepath_collector.conventions import load_conventions
from truepath_collector.errors import UserError
from truepath_collector.store.database import Database
from truepath_collector.store.schema import migrate
from truepath_console.pytest_plugin.runs import CapturedRun

_SUMMARY = ["id", "workflow", "state", "spans", "start_ns", "task_id", "version"]


class Workbench:
    def __init__(self, root: Path, conventions: Sequence[Path]) -> None:
        self._root = root
        with _plainly():
            self._conventions = load_conventions(conventions)
        self._templates: dict[tuple[Source, ...], list[Template]] = {}
        self._scoring = lru_cache(maxsize=16)(self._new_scoring)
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
        database, collector = self._store
        # Tests often give their runs the same id, and those must not be joined.
        database.execute("TRUNCATE TABLE spans")
        collector.load(map(parse_protobuf, requests))
        if not (batches := database.rows("SELECT DISTINCT writer, batch FROM spans")):
            return []
        # This is the scoring job's work without its records, whose queries would take most of a short test's time.
        library, grading = self._scoring(tuple(templates))
        extent = extent_of_batches(database, [(writer, batch) for writer, batch in batches], {})
        graded = grading.rows(grading.outline(extent, "1"), {}, since=0, now=0).select(_SUMMARY).to_pylist()
        summaries = {each["id"]: each for each in sorted(graded, key=itemgetter("start_ns", "id")) if each["workflow"]}
        if too_large := [id for id, each in summaries.items() if each["state"] == "too_large"]:
            pytest.fail(f"Run {too_large[0]} has too many spans to be scored.", pytrace=False)
        detail = max([Detail.FACTS, *map(detail_for, library.scorers.values())])
        runs = []
        for id, spans in spans_by_run(database, extent, {id: each["spans"] for id, each in summaries.items()}, detail):
            assembly, summary = assemble(id, spans), summaries[id]
            run = in_state(assembly.run, assembly.progress, summary["state"])
            run.workflow, run.task_id, run.version = summary["workflow"], summary["task_id"], summary["version"]
            runs.append(CapturedRun(run, library.scorers.get(run.workflow)))
        return runs

    @cached_property
    def _store(self) -> tuple[Database, Collector]:
        database = self._cleanup.enter_context(Database.temporary())
        migrate(database)
        return database, self._cleanup.enter_context(closing(Collector(database, self._conventions)))

    def _new_scoring(self, templates: tuple[Template, ...]) -> tuple[Library, Grading]:
        library = Library(templates, claims_unnamed=len(templates) == 1)
        return library, Grading(self._store[0], library, Waits(), lambda ids: {})


@contextmanager
def _plainly() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
