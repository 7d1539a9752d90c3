"""Finds every stored span that belongs with some others, and says which run each belongs to.

A run is known by its `workflow_instance_id`, else its conversation, else its trace. A span with no id, or a weaker one
than others in its trace, takes that of its trace; where the trace holds several runs, that of its nearest ancestor.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import orjson

from truepath_analytics.runs import columns
from truepath_analytics.runs.span import INSTANCE_RANK
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal

Batch = tuple[int, int]  # writer, batch
Unit = tuple[int, int, int]  # writer, batch, unit

TRACE = "lower(hex(trace_id))"
END = "greatest(start_ns, end_ns)"
SPAN_KEY = "bitXor(span_id, cityHash64(trace_id))"
PARENT_KEY = "if(parent_id = 0, 0, bitXor(parent_id, cityHash64(trace_id)))"
_OWN_RUN = f"if(id_rank = 0, {TRACE}, run_id)"


@dataclass(frozen=True, slots=True)
class Extent:
    """A set of whole runs, as SQL over the table of spans."""

    where: str
    earlier: str | None  # the condition for those of its spans that are outside the fresh batches, if there are any
    run: str  # a span's run id

    def spans_of(self, ids: Iterable[str]) -> str:
        return f"{self.where} AND {self.run} IN {literal(list(ids))}"


def extent_of_batches(
    database: Database, batches: Collection[Batch], marks: Mapping[int, int], *, index: bool = False
) -> Extent:
    """The runs that have a span in these batches. Those up to `marks`, by writer, came before and are indexed.

    With `index`, these become findable too. Doing that twice does no harm.
    """
    fresh, guard = _in_batches(batches), _all_visible(database, batches)
    # So few rows take longer to merge from several threads than to group in one.
    links = database.arrow(f"{_links(fresh + guard)} SETTINGS max_threads = 1")
    met = _met_before(database, links["key"].to_pylist(), marks) if marks else []
    if index:
        database.insert_arrow("links", links.drop_columns("loose"))
    units = _spread(database, _numbers(met), up_to(marks), guard) if met else set()
    where = (f"({fresh} OR {_in_units(units)})" if units else fresh) + guard
    earlier = _in_units(units) + guard if units else None
    maybe_loose = where if columns.to_numpy(links["loose"]).any() else earlier
    return Extent(where, earlier, _run_of_span(database, where, maybe_loose) if maybe_loose else _OWN_RUN)


def extent_of_runs(database: Database, ids: Iterable[str]) -> Extent:
    """These runs, and any that share a trace with them too closely to be told apart without reading both."""
    where = _in_units(_spread(database, f"SELECT cityHash64(arrayJoin({literal(ids)}))", "1"))
    return Extent(where, where, _run_of_span(database, where, where))


def possible_ids(database: Database, where: str) -> list[str]:
    """Every id under which those spans may have been filed before."""
    ids = f"arrayJoin(if(id_rank = {INSTANCE_RANK}, [run_id], [run_id, {TRACE}]))"
    return [row[0] for row in database.rows(f"SELECT DISTINCT {ids} FROM spans WHERE {where}") if row[0]]


def count_new_spans(database: Database, extent: Extent, in_all: int | None = None) -> int:
    """How many distinct spans its fresh batches hold that its earlier ones did not. `in_all` saves counting both."""

    def count(where: str) -> int:
        return int(database.value(f"SELECT uniqExact({SPAN_KEY}) FROM spans WHERE {where}"))

    return (count(extent.where) if in_all is None else in_all) - (count(extent.earlier) if extent.earlier else 0)


def up_to(marks: Mapping[int, int]) -> str:
    """The condition for each writer's batches up to its mark."""
    if not marks:
        return "0"
    return f"batch <= transform(writer, {literal(marks)}, CAST({literal(marks.values())}, 'Array(UInt64)'), 0)"


def _all_visible(database: Database, batches: Collection[Batch]) -> str:
    """Makes a query fail if it is answered by a replica that lacks one of the batches."""
    if database.embedded:
        return ""
    # The check is inside a scalar subquery, because that is run even when the outer query meets no row.
    check = f"throwIf(uniqExact(writer, batch) < {len(batches)}, 'This replica is behind the last that answered')"
    return f" AND (SELECT {check} FROM spans WHERE {_in_batches(batches)}) = 0"


def _in_batches(batches: Collection[Batch]) -> str:
    return f"(writer, batch) IN {literal(list(batches))}"


def _in_units(units: Collection[Unit]) -> str:
    # The batches of a unit are always found together, and a flat list parses several times faster than tuples.
    batches, hashes = {unit[:2] for unit in units}, {unit[2] for unit in units}
    return f"({_in_batches(batches)} AND unit IN {literal(hashes)})" if units else "0"


def _links(where: str) -> str:
    # A trace binds its spans together only if one of them lacks a workflow_instance_id. Otherwise a job that makes
    # a million runs inside one trace would have all of them read again for each new one.
    return f"""
        SELECT key, writer, batch, unit, key = unit OR loose AS binding, loose
        FROM (
            SELECT writer, batch, unit, trace_id, id_rank < {INSTANCE_RANK} AS loose,
                   if(loose AND id_rank > 0, cityHash64(run_id), unit) AS declared
            FROM spans WHERE {where} GROUP BY ALL
        )
        ARRAY JOIN arrayDistinct([declared, cityHash64({TRACE})]) AS key"""


def _numbers(values: Sequence[int]) -> str:
    # ClickHouse parses a long list far faster as one string.
    return f"CAST('{orjson.dumps(values).decode()}', 'Array(UInt64)')"


def _met_before(database: Database, keys: Sequence[int], marks: Mapping[int, int]) -> list[int]:
    # Later batches may have been indexed too: by a worker that is ahead, or before a crash.
    met = database.arrow(f"SELECT DISTINCT key FROM links PREWHERE key IN {_numbers(keys)} WHERE {up_to(marks)}")
    return list(met["key"].to_pylist())


def _spread(database: Database, keys: str, condition: str, guard: str = "") -> set[Unit]:
    """Follows links from `keys` until nothing new is found."""
    found: set[Unit] = set()
    while True:
        table = database.arrow(f"""
            SELECT DISTINCT unit.1, unit.2, unit.3
            FROM (
                SELECT groupArrayIf((writer, batch, unit), {condition}) AS units
                FROM links WHERE key IN ({keys}) GROUP BY key HAVING max(binding)
            )
            ARRAY JOIN units AS unit""")
        new = set(zip(*(column.to_pylist() for column in table.columns), strict=True)) - found
        if not new:
            return found
        found |= new
        keys = f"SELECT key FROM ({_links(_in_units(new) + guard)})"


def _run_of_span(database: Database, where: str, maybe_loose: str) -> str:
    loose = f"SELECT trace_id FROM spans WHERE {maybe_loose} AND id_rank < {INSTANCE_RANK}"
    mixed = database.rows(f"""
        SELECT cityHash64(trace_id), groupUniqArray((id_rank, run_id)) AS ids
        FROM spans WHERE {where} AND trace_id IN ({loose}) GROUP BY trace_id HAVING length(ids) > 1""")
    by_trace: dict[int, str] = {}
    shared: list[int] = []
    for trace, ids in mixed:
        (top_rank, top_id), (next_rank, _), *_ = sorted(ids, reverse=True)
        if next_rank < top_rank:
            by_trace[trace] = top_id
        else:
            shared.append(trace)
    run = _OWN_RUN
    for key, owners in (("cityHash64(trace_id)", by_trace), (SPAN_KEY, _by_ancestor(database, where, shared))):
        if owners:
            run = f"transform({key}, CAST({literal(owners)}, 'Array(UInt64)'), {literal(owners.values())}, {run})"
    return run


def _by_ancestor(database: Database, where: str, traces: list[int]) -> dict[int, str]:
    """In traces that hold several runs: the spans whose nearest ancestor with a stronger id decides for them."""
    if not traces:
        return {}
    among = f"{where} AND cityHash64(trace_id) IN {literal(traces)}"
    rows = database.rows(f"SELECT {SPAN_KEY}, {PARENT_KEY}, id_rank, run_id FROM spans WHERE {among} ORDER BY id_rank")
    spans = {key: (parent, rank, run_id) for key, parent, rank, run_id in rows}
    resolved: dict[int, tuple[int, str]] = {}
    for key in spans:
        path: dict[int, None] = {}
        while key in spans and key not in resolved and key not in path:
            path[key] = None
            key = spans[key][0]
        owner = resolved.get(key, (0, ""))
        for each in reversed(path):
            _, rank, run_id = spans[each]
            resolved[each] = owner = (rank, run_id) if rank >= owner[0] else owner
    return {key: run_id for key, (rank, run_id) in resolved.items() if 0 < rank >= spans[key][1]}
