"""Reads the table of runs, and the full runs behind its rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from truepath_analytics.runs import locating, reading
from truepath_analytics.runs.assembly import Assembly, assemble
from truepath_analytics.runs.closing import in_state
from truepath_analytics.runs.listing import list_runs
from truepath_analytics.runs.locating import Extent
from truepath_analytics.runs.model import Run
from truepath_analytics.runs.reading import Detail
from truepath_analytics.runs.rows import FIELDS, select_alike
from truepath_analytics.runs.sealing import REMOVED, sealed
from truepath_analytics.runs.summary import RunSummary
from truepath_collector.errors import UserError
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal

_OWN_FIELDS = FIELDS.index("workflow")  # the rest are equal wherever these hashes are
_ALIKE = "score_hash, path_hash"
_RUNS_A_PAGE = 50_000
_SPANS_A_CHUNK = 100_000
_BYTES_A_CHUNK = 16 << 20
_HORIZON = f"SELECT max(JSONExtractUInt(body, 'horizon')) FROM documents FINAL WHERE kind = '{REMOVED}'"


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """Which runs. A field left at its default selects everything."""

    workflow: str = ""
    version: str = ""
    agent: str = ""  # with `rule`: the agent blamed for it; alone: any that took part
    rule: str = ""  # broken
    verdict: str = ""
    outcome: str = ""
    state: str = ""
    task_id: str = ""
    id_prefix: str = ""
    since_ns: int = 0  # by the run's end
    until_ns: int = 0
    unexpired: bool = False  # only runs that retention has left all their spans
    plumbing: bool = False  # whether traces with no agent activity count as runs

    def __post_init__(self) -> None:
        if not (0 <= self.since_ns < 2**64 and 0 <= self.until_ns < 2**64):
            raise UserError("A time must be in nanoseconds since 1970, and fit in 64 bits.")

    def sql(self) -> str:
        exact = ("workflow", "version", "verdict", "outcome", "state", "task_id")
        terms = [f"{name} = {literal(value)}" for name in exact if (value := getattr(self, name))]
        if self.rule and self.agent:
            terms.append(f"has(arrayZip(broken_rules, broken_agents), {literal((self.rule, self.agent))})")
        elif self.rule:
            terms.append(f"has(broken_rules, {literal(self.rule)})")
        elif self.agent:
            terms.append(f"(has(agents, {literal(self.agent)}) OR has(broken_agents, {literal(self.agent)}))")
        if self.id_prefix:
            terms.append(f"startsWith(id, {literal(self.id_prefix)})")
        if self.since_ns:
            terms.append(f"end_ns >= {self.since_ns:d}")
        if self.until_ns:
            terms.append(f"end_ns < {self.until_ns:d}")
        if self.unexpired:
            terms.append(f"first_batch >= ({_HORIZON})")
        if not self.plumbing:
            terms.append("workflow != ''")
        return " AND ".join(terms) or "1"


class Pair(NamedTuple):
    summary: RunSummary
    run: Run | None  # None if it is too large, or its spans are gone


def in_chunks(summaries: Iterable[RunSummary]) -> Iterator[list[RunSummary]]:
    """As many at a time as are worth looking up together."""
    return _chunked(summaries, attrgetter("spans"), _SPANS_A_CHUNK)


def _chunked(runs: Iterable[RunSummary], size: Callable[[RunSummary], int], most: int) -> Iterator[list[RunSummary]]:
    chunk, held = [], 0
    for run in runs:
        chunk.append(run)
        if (held := held + size(run)) >= most:
            yield chunk
            chunk, held = [], 0
    if chunk:
        yield chunk


class RunTable:
    def __init__(self, database: Database) -> None:
        self.database = database

    def summaries(self, selection: Selection, latest: int | None = None) -> list[RunSummary]:
        return list(self.scan(selection, latest))

    def scan(self, selection: Selection, latest: int | None = None) -> Iterator[RunSummary]:
        """Oldest first, holding a page at a time. `latest` keeps only that many, those that ended last."""
        where = selection.sql()
        if latest is not None:
            yield from sorted(list_runs(self.database, where, "newest", latest), key=attrgetter("start_ns", "id"))
            return
        for page in self._pages(where):
            # FINAL would merge every column of the whole table for each page.
            newest = f"SELECT id, max(revision) FROM runs WHERE id IN (SELECT id FROM runs WHERE {page}) GROUP BY id"
            current = f"{page} AND NOT deleted AND (id, revision) IN ({newest})"
            yield from self._select(f"runs WHERE {current} ORDER BY start_ns, id LIMIT 1 BY id")

    def _pages(self, where: str) -> Iterator[str]:
        """Conditions that split those rows by their start. The hash splits any number that start together."""
        ordered = f"SELECT start_ns, cityHash64(id) AS tie FROM runs WHERE {where} ORDER BY ALL"
        numbered = f"SELECT *, rowNumberInAllBlocks() + 1 AS place FROM ({ordered})"
        cuts = self.database.rows(
            f"SELECT start_ns, tie FROM ({numbered}) WHERE place % {_RUNS_A_PAGE} = 0 ORDER BY ALL"
        )
        for low, high in pairwise([(0, 0), *map(tuple, cuts), (2**64 - 1, 2**64 - 1)]):
            key = "(start_ns, cityHash64(id))"
            yield f"{where} AND start_ns BETWEEN {low[0]} AND {high[0]} AND {key} >= {low} AND {key} < {high}"

    def summary(self, run_id: str) -> RunSummary | None:
        return next(iter(self.named([run_id])), None)

    def named(self, ids: Sequence[str]) -> list[RunSummary]:
        return self._select(f"runs FINAL WHERE id IN {literal(list(ids))}") if ids else []

    def workflows(self) -> dict[str, int]:
        """How many runs each has."""
        sql = "SELECT workflow, count() FROM runs FINAL WHERE workflow != '' GROUP BY workflow ORDER BY workflow"
        return dict(self.database.rows(sql))

    def kinds(self, selection: Selection, alike: str = "score_hash, version") -> list[tuple[RunSummary, int]]:
        """One run of each kind, with how many there are. Runs are of one kind when the columns in `alike` agree."""
        sql = f"SELECT any(id), count() FROM runs FINAL WHERE {selection.sql()} GROUP BY {alike}"
        counts = dict(self.database.rows(sql))
        return [(sample, counts[sample.id]) for sample in self.named(list(counts))]

    def settled(self, cursor: Mapping[str, int], limit: int = 50_000) -> tuple[list[RunSummary], dict[str, int]]:
        """The live runs that first closed after `cursor`, about `limit` of them, and the cursor past them.

        Start from an empty cursor. Each run comes once, however often it is scored again. Its cost follows new runs.
        """
        marks = "".join(f" OR (worker = {int(worker)} AND settled > {mark:d})" for worker, mark in cursor.items())
        others = f"worker NOT IN {literal([int(worker) for worker in cursor])}" if cursor else "1"
        new = f"settled > 0 AND ({others}{marks})"
        each_pass = "SELECT settled, worker, count() FROM runs WHERE {} GROUP BY ALL ORDER BY ALL"
        passes = self.database.rows(each_pass.format(new))
        if passes and self.database.cluster:
            # A replica may get a worker's passes out of order. After a sync it has all those before the ones it showed.
            self.database.sync("runs")
            seen = " OR ".join(
                f"(worker = {w} AND settled <= {last})" for w, last in {w: r for r, w, _ in passes}.items()
            )
            passes = self.database.rows(each_pass.format(f"{new} AND ({seen})"))
        moved, taken = dict(cursor), []
        for revision, worker, runs in passes:
            moved[str(worker)], limit = revision, limit - runs
            taken.append((revision, worker))
            if limit <= 0:
                break
        if not taken:
            return [], moved
        current = f"SELECT * FROM runs WHERE (settled, worker) IN {literal(taken)} ORDER BY revision DESC LIMIT 1 BY id"
        # Workers' passes do not interleave as their runs did.
        order = "settled, end_ns" if self.database.embedded else "end_ns"
        return self._select(f"({current}) WHERE workflow != '' ORDER BY {order}"), moved

    def runs(self, summaries: Iterable[RunSummary], detail: Detail = Detail.FACTS) -> Iterator[Run]:
        return (assembly.run for assembly in self.assemblies(summaries, detail))

    def paired(self, summaries: Iterable[RunSummary], detail: Detail) -> Iterator[Pair]:
        return (
            Pair(summary, assembly.run if assembly else None) for summary, assembly in self._read(summaries, detail)
        )

    def assemblies(self, summaries: Iterable[RunSummary], detail: Detail) -> Iterator[Assembly]:
        """In the same order. A run that is too large, or whose spans are gone, is left out."""
        return (assembly for _, assembly in self._read(summaries, detail) if assembly)

    def located(self, summaries: Iterable[RunSummary], detail: Detail) -> Iterator[tuple[list[RunSummary], Extent]]:
        """As many at a time as memory can hold in that detail, each time with an extent that includes them."""
        size = "length(arguments) + length(result)" + (" + byteSize(attributes, extras)" * (detail > Detail.FACTS))
        for chunk in in_chunks(summaries):
            extent = locating.extent_of_runs(self.database, [run.id for run in chunk])
            sql = f"SELECT {extent.run} AS id, sum({size}) FROM spans WHERE {extent.where} GROUP BY id"
            sizes = Counter(dict(self.database.rows(sql)) if len(chunk) > 1 else {})
            for piece in _chunked(chunk, lambda run: sizes[run.id], _BYTES_A_CHUNK):  # noqa: B023 - used at once
                # The engine parses every run of an extent again in each query.
                few = len(piece) < len(chunk) // 4
                yield piece, locating.extent_of_runs(self.database, [run.id for run in piece]) if few else extent

    def _read(self, summaries: Iterable[RunSummary], detail: Detail) -> Iterator[tuple[RunSummary, Assembly | None]]:
        for chunk, extent in self.located(summaries, detail):
            sizes = {summary.id: summary.spans for summary in chunk if summary.state != "too_large"}
            for run_id in sealed(self.database, sizes.keys):
                del sizes[run_id]
            found = reading.spans_by_run(self.database, extent, sizes, detail)
            ahead = next(found, None)
            for summary in chunk:
                if not ahead or ahead[0] != summary.id:
                    yield summary, None
                    continue
                assembly = assemble(*ahead)
                run = in_state(assembly.run, assembly.progress, summary.state)
                run.workflow, run.task_id, run.version = summary.workflow, summary.task_id, summary.version
                yield summary, replace(assembly, run=run)
                ahead = next(found, None)

    def _select(self, source: str) -> list[RunSummary]:
        """Runs that are alike share their lists."""
        return select_alike(
            self.database,
            source,
            own=FIELDS[:_OWN_FIELDS],
            shared=FIELDS[_OWN_FIELDS:],
            alike=_ALIKE,
            make=lambda runs, shared: (RunSummary(*own, *shared) for own in runs),
        )
