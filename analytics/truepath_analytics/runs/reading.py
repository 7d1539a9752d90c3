"""Reads the spans of runs in full."""

from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum, auto
from typing import Any

from truepath_analytics.fidelity import Scorer
from truepath_analytics.runs.locating import END, PARENT_KEY, SPAN_KEY, TRACE, Extent
from truepath_analytics.runs.span import FORM_COLUMNS, Span
from truepath_collector.store.database import Database
from truepath_collector.store.export import typed_attributes
from truepath_collector.store.sql import literal

MAX_SPANS = 100_000
_SPANS_AT_ONCE = 30_000
_NO_ATTRIBUTES: Mapping[str, Any] = {}


class Detail(IntEnum):
    """How much of each span to read. Attributes and events can be far larger than all the rest."""

    FACTS = auto()  # all that the conventions read
    RUN = auto()  # and the attributes of the spans that may speak for the run
    MESSAGES = auto()  # and those of model calls
    EVERYTHING = auto()


_WITH_ATTRIBUTES = {
    Detail.RUN: "(kind = 'workflow' OR parent_id = 0)",
    Detail.MESSAGES: "(kind IN ('workflow', 'model') OR parent_id = 0)",
    Detail.EVERYTHING: "1",
}


def detail_for(scorer: Scorer) -> Detail:
    """How much of a run must be read for this scorer to see all that it needs."""
    if scorer.needs_messages or scorer.judged:
        return Detail.MESSAGES
    return Detail.RUN if scorer.needs_run else Detail.FACTS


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
            {extent.run} AS id, {SPAN_KEY}, {PARENT_KEY}, start_ns, {END}, form, batch, host, parts, -1, {FORM_COLUMNS},
            arguments, result, span_id, {TRACE}, name, status_message, input_tokens, output_tokens, {rich}
        FROM spans WHERE {extent.where} AND id IN {literal(list(ids))}""")
    runs: dict[str, list[Span]] = {}
    for run_id, *facts, attributes, types, extras in rows:
        facts += (typed_attributes(attributes, types) if types else _NO_ATTRIBUTES, extras)
        runs.setdefault(run_id, []).append(Span(*facts))
    return runs
