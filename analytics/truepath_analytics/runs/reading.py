"""Reads runs from the table of spans: cheaply as one outline each, or in full."""

from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum, auto
from typing import Any, NamedTuple

import pyarrow as pa

from truepath_analytics.runs.locating import PARENT_KEY, SPAN_KEY, TRACE, Extent
from truepath_analytics.runs.model import MAX_CLOCK_SKEW_NS
from truepath_analytics.runs.span import Span
from truepath_collector.store.database import Database
from truepath_collector.store.export import typed_attributes
from truepath_collector.store.sql import literal

MAX_SPANS = 100_000
_SPANS_AT_ONCE = 30_000
_END = "greatest(start_ns, end_ns)"
_NO_ATTRIBUTES: Mapping[str, Any] = {}


class Detail(IntEnum):
    """How much of each span to read. Attributes and events can be far larger than all the rest."""

    SHAPE = auto()  # only what decides a run's structure: content is a placeholder
    FACTS = auto()  # all that the conventions read
    RUN = auto()  # and the attributes of the spans that may speak for the run
    MESSAGES = auto()  # and those of model calls
    EVERYTHING = auto()


_WITH_ATTRIBUTES = {
    Detail.RUN: "(kind = 'workflow' OR parent_id = 0)",
    Detail.MESSAGES: "(kind IN ('workflow', 'model') OR parent_id = 0)",
    Detail.EVERYTHING: "1",
}
_CONTENT = f"span_id, {TRACE}, name, status_message, input_tokens, output_tokens, arguments, result"
_NO_CONTENT = "0, '', '', '', 0, 0, if(empty(arguments), '', '?'), if(empty(result), '', '?')"


def _ranks(times: str) -> str:
    return f"arrayEnumerateDense(arrayConcat(arraySort({times}), {times}))"


# Runs of one shape have the same forms, tree, parts and order of times, row for row, so they assemble alike.
SHAPE = f"""cityHash64(
    forms,
    arrayEnumerateDense(arrayConcat([0], keys, parents)),
    arrayEnumerateDense(all_parts),
    {_ranks("times")},
    if(arrayUniq(starts) < length(starts), {_ranks("keys")}, []),
    if(arrayUniq(keys) < length(keys), {_ranks("batches")}, []),
    if(one_host, [], arrayConcat(
        arrayEnumerateDense(arrayConcat([cityHash64('')], hosts)),
        {_ranks(f"arrayConcat(times, arrayMap(start -> start + {MAX_CLOCK_SKEW_NS}, starts))")}))
)"""


class Wanted(NamedTuple):
    """The labels of the spans whose content some rule reads."""

    arguments: frozenset[str] = frozenset()
    results: frozenset[str] = frozenset()

    def with_label(self, label: str, *, arguments: bool, result: bool) -> "Wanted":
        return Wanted(
            self.arguments | {label} if arguments and label not in self.arguments else self.arguments,
            self.results | {label} if result and label not in self.results else self.results,
        )


class Outlines(NamedTuple):
    extent: Extent
    condition: str
    wanted: Wanted
    table: pa.Table  # a row for each run, whose arrays have an item for each of its stored spans


def outlines(database: Database, extent: Extent, wanted: Wanted, condition: str) -> Outlines:
    """Of the runs whose `id` meets the condition."""
    content = {"arguments": ("arguments", wanted.arguments), "results": ("result", wanted.results)}
    texts = "".join(
        f", groupArray(if(label IN {literal(labels)}, {column if labels else literal('')}, '')) AS {name}_read"
        for name, (column, labels) in content.items()
        if any(wanted)
    )
    # The workflow span comes first, then the earliest.
    first = "start_ns + if(kind = 'workflow', 0, 4611686018427387904)"
    table = database.arrow(f"""
        SELECT * EXCEPT (parents, starts, ends, all_parts, hosts, batches, times, one_host), {SHAPE} AS shape
        FROM (
            SELECT *, arrayConcat(starts, ends) AS times, arrayMin(hosts) = arrayMax(hosts) AS one_host,
                   arrayMin(starts) AS first_ns, arrayMax(ends) AS last_ns
            FROM (
                SELECT
                    {extent.run} AS id, min(batch) AS first_batch, max(batch) AS arrived, min(imported) AS history,
                    argMinIf(task_id, {first}, task_id != '') AS task,
                    argMinIf(version, {first}, version != '') AS release,
                    argMinIf(input_hash, {first}, input_hash != 0) AS input,
                    groupArray({SPAN_KEY}) AS keys, groupArray({PARENT_KEY}) AS parents, groupArray(form) AS forms,
                    groupArray(batch) AS batches, groupArray(start_ns) AS starts, groupArray({_END}) AS ends,
                    groupArrayArray(parts) AS all_parts, groupArray(cityHash64(host)) AS hosts {texts}
                FROM spans WHERE {extent.where} AND {condition} GROUP BY id
            )
        )""")
    return Outlines(extent, condition, wanted, table)


def workflow_name(database: Database, extent: Extent, run_id: str) -> str:
    """For a run that is too large to assemble."""
    return str(database.value(f"SELECT max(workflow) FROM spans WHERE {extent.spans_of([run_id])}")) or "unnamed"


def spans_by_run(
    database: Database, extent: Extent, sizes: Mapping[str, int], detail: Detail
) -> Iterator[tuple[str, list[Span]]]:
    """The spans of the runs in `sizes`, in its order. It says roughly how many each has, to bound memory."""
    ids: list[str] = []
    spans = 0
    for position, (run_id, size) in enumerate(sizes.items(), start=1):
        ids.append(run_id)
        spans += size
        if spans >= _SPANS_AT_ONCE or position == len(sizes):
            found = _read(database, extent, ids, detail)
            yield from ((each, found[each]) for each in ids if each in found)
            ids, spans = [], 0


def _read(database: Database, extent: Extent, ids: Collection[str], detail: Detail) -> dict[str, list[Span]]:
    rich = "'', '', ''"
    if asked := _WITH_ATTRIBUTES.get(detail):
        pairs = "arrayZip(attributes.keys, attributes.values)"
        rich = f"if({asked}, {pairs}, []), if({asked}, attribute_types, ''), if({asked}, extras, '')"
    rows = database.rows(f"""
        SELECT
            {extent.run} AS id, {SPAN_KEY}, {PARENT_KEY}, start_ns, {_END}, kind, label, agent, workflow, failed,
            outcome, model, convention, parts, clock, part_count, host, service, scope, id_rank, form, batch,
            {_NO_CONTENT if detail is Detail.SHAPE else _CONTENT}, {rich}
        FROM spans WHERE {extent.where} AND id IN {literal(list(ids))}""")
    runs: dict[str, list[Span]] = {}
    for run_id, *facts, attributes, types, extras in rows:
        facts += (typed_attributes(attributes, types) if types else _NO_ATTRIBUTES, extras)
        runs.setdefault(run_id, []).append(Span(*facts))
    if detail is Detail.SHAPE:
        # A transfer's content names the agents, so it is part of the structure.
        transfers = [run_id for run_id, spans in runs.items() if any(span.kind == "transfer" for span in spans)]
        runs |= _read(database, extent, transfers, Detail.FACTS) if transfers else {}
    return runs
