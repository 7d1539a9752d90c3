"""Runs as ClickHouse outlines them without reading names or content, sorted into cohorts that need the same work."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from truepath_analytics.runs import columns
from truepath_analytics.runs.locating import END, PARENT_KEY, SPAN_KEY, Extent
from truepath_analytics.runs.model import MAX_CLOCK_SKEW_NS
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal

# Each has an item for each stored span of a run, except that `all_parts` joins the parts of them all.
SPAN_ARRAYS = ("keys", "parents", "starts", "ends", "forms", "batches", "hosts", "all_parts")
# The columns of the table of runs that are a run's own, and their names in the query, where a span's are taken.
OWN_COLUMNS = {
    "id": "id",
    "first_batch": "first_batch",
    "start_ns": "arrayMin(starts)",
    "end_ns": "arrayMax(ends)",
    "task_id": "task",
    "version": "release",
    "input_hash": "input",
}
_TEXTS_AT_ONCE = 5000
# A chunk fits in memory. Splitting its groups among threads, or ready for the disk, costs more CPU than it saves.
_IN_ONE_PIECE = "max_threads = 1, max_bytes_ratio_before_external_group_by = 0"


def _ranks(values: str) -> str:
    return f"arrayEnumerateDense(arrayConcat(arraySort({values}), {values}))"


_TIMES = "arrayConcat(starts, ends)"
_TREE = "arrayEnumerateDense(arrayConcat([0], keys, parents))"
_HAS_REPEATS = f"{_TREE}[length(keys) + 1] <= length(keys)"
# Runs of one shape have the same forms, tree, parts and order of times, row for row, so they assemble alike.
SHAPE = f"""cityHash64(
    forms,
    {_TREE},
    {_ranks(_TIMES)},
    if(arrayMin(all_parts) = arrayMax(all_parts), [], arrayEnumerateDense(all_parts)),
    if(arrayUniq(starts) < length(starts) AND arrayUniq(ends, forms) < length(forms), {_ranks("keys")}, []),
    if({_HAS_REPEATS}, {_ranks("batches")}, []),
    if(arrayMin(hosts) = arrayMax(hosts), [], arrayConcat(
        arrayEnumerateDense(arrayConcat([cityHash64('')], hosts)),
        {_ranks(f"arrayConcat({_TIMES}, arrayMap(start -> start + {MAX_CLOCK_SKEW_NS}, starts))")}))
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
    """A cohort is the runs of one shape that were imported, or whose last spans came in one batch."""

    extent: Extent
    condition: str
    wanted: Wanted
    cohorts: pa.Table  # `shape`, `imported`, `arrived`, `size`, and one run's id (`sample`), `spans`, SPAN_ARRAYS
    runs: pa.Table  # each cohort's in turn, with OWN_COLUMNS

    @property
    def spans(self) -> int:
        """Distinct, in all the runs."""
        return int(columns.to_numpy(self.cohorts["size"]) @ columns.to_numpy(self.cohorts["spans"]))

    def texts(self, cohort: int, labels: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
        """The wanted arguments and results of each run of a cohort, by span. Its spans have these labels."""
        arguments = self._by_span("all_arguments", cohort, [label in self.wanted.arguments for label in labels])
        results = self._by_span("all_result", cohort, [label in self.wanted.results for label in labels])
        return zip(arguments, results, strict=True)

    def _by_span(self, column: str, cohort: int, wanted: Sequence[bool]) -> Iterator[list[str]]:
        rows = [row for row, is_wanted in enumerate(wanted) if is_wanted]
        flat: pa.Array = self.cohorts[column][cohort].values if rows else ()
        pieces = (flat[start : start + _TEXTS_AT_ONCE] for start in range(0, len(flat), _TEXTS_AT_ONCE))
        texts = chain.from_iterable(piece.to_pylist() for piece in pieces)
        for _ in range(self.cohorts["size"][cohort].as_py()):
            by_span = [""] * len(wanted)
            for row in rows:
                by_span[row] = next(texts)
            yield by_span


def outlines(database: Database, extent: Extent, wanted: Wanted, condition: str) -> Outlines:
    """Of the runs whose `id` meets the condition."""
    both = {"arguments": wanted.arguments, "result": wanted.results}
    content = {name: f"label IN {literal(labels)}" for name, labels in both.items() if labels}
    texts = "".join(f", groupArrayIf({name}, {is_wanted}) AS {name}_read" for name, is_wanted in content.items())
    joined = "".join(f", groupArrayArray({name}_read) AS all_{name}" for name in content)
    # The workflow span comes first, then the earliest.
    first = "start_ns + if(kind = 'workflow', 0, 4611686018427387904)"
    table = database.arrow(f"""
        SELECT {SHAPE} AS shape, history AS imported, if(history, 0, last_batch) AS arrived, count() AS size,
               any(id) AS sample, arrayUniq(sample_keys) AS spans,
               {", ".join(f"any({name}) AS sample_{name}" for name in SPAN_ARRAYS)},
               {", ".join(f"groupArray({source}) AS own_{name}" for name, source in OWN_COLUMNS.items())} {joined}
        FROM (
            SELECT
                {extent.run} AS id, min(batch) AS first_batch, max(batch) AS last_batch, min(imported) AS history,
                argMinIf(task_id, {first}, task_id != '') AS task,
                argMinIf(version, {first}, version != '') AS release,
                argMinIf(input_hash, {first}, input_hash != 0) AS input,
                groupArray({SPAN_KEY}) AS keys, groupArray({PARENT_KEY}) AS parents, groupArray(form) AS forms,
                groupArray(batch) AS batches, groupArray(start_ns) AS starts, groupArray({END}) AS ends,
                groupArrayArray(parts) AS all_parts, groupArray(cityHash64(host)) AS hosts {texts}
            FROM spans WHERE {extent.where} AND {condition} GROUP BY id
        )
        GROUP BY shape, imported, arrived SETTINGS {_IN_ONE_PIECE}""")
    runs = pa.table({name: pc.list_flatten(table[f"own_{name}"]) for name in OWN_COLUMNS})
    cohorts = table.drop_columns([f"own_{name}" for name in OWN_COLUMNS])
    cohorts = cohorts.rename_columns({f"sample_{name}": name for name in SPAN_ARRAYS})
    return Outlines(extent, condition, wanted, cohorts, runs)
