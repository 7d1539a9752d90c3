"""Rows of the table of runs as Python values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import orjson

from truepath_analytics.runs.summary import PACKED, RunSummary
from truepath_collector.store.database import Database

T = TypeVar("T")

FIELDS = [field.name for field in fields(RunSummary)]
COLUMNS = ", ".join(FIELDS)


def unpacked(names: Iterable[str], values: Iterable[Any]) -> list[Any]:
    return [orjson.loads(value) if name in PACKED else value for name, value in zip(names, values, strict=True)]


def summary_of(row: Iterable[Any]) -> RunSummary:
    """From the values of COLUMNS."""
    return RunSummary(*unpacked(FIELDS, row))


def select_alike(
    database: Database,
    source: str,
    *,
    own: Sequence[str],
    shared: Sequence[str],
    alike: str,
    make: Callable[[Iterable[tuple[Any, ...]], list[Any]], Iterable[T]],
) -> list[T]:
    """In the order that `source` gives. The `shared` columns are read once for runs that agree on those in `alike`.

    `make` takes the `own` values of each such run, and the shared ones.
    """
    columns = f"SELECT {', '.join((*own, *shared))}, {alike} FROM {source}"
    numbered = f"SELECT *, rowNumberInAllBlocks() AS place FROM ({columns})"
    lists = [f"groupArray({name})" for name in ("place", *own)] + [f"any({name})" for name in shared]
    groups = database.arrow(f"SELECT {', '.join(lists)} FROM ({numbered}) GROUP BY {alike}")
    placed: dict[int, T] = {}
    for places, *values in zip(*(column.to_pylist() for column in groups.columns), strict=True):
        made = make(zip(*values[: len(own)], strict=True), unpacked(shared, values[len(own) :]))
        placed.update(zip(places, made, strict=True))
    return [placed[place] for place in range(len(placed))]
