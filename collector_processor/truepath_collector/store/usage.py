"""How much disk the store takes."""

import time
from dataclasses import dataclass

from truepath_collector.store.database import SHARDED, Database


@dataclass(frozen=True, slots=True)
class TableUsage:
    rows: int  # with repeats and replaced versions that no merge has removed yet
    bytes: int
    parts: int


@dataclass(frozen=True, slots=True)
class Usage:
    tables: dict[str, TableUsage]  # of one replica, with all the shards of a cluster
    free_bytes: int  # on the node's main disk
    oldest_span: float | None  # when it came, in seconds since 1970


def wait_for_replaced_parts(database: Database, seconds: float) -> None:
    """Deleted rows stay on disk until ClickHouse has cleared away the parts that held them."""
    replaced = f"SELECT table, name FROM system.parts WHERE database = '{database.name}' AND NOT active"
    left, deadline = set(map(tuple, database.rows(replaced))), time.monotonic() + seconds
    while left and time.monotonic() < deadline:
        time.sleep(0.2)
        left &= set(map(tuple, database.rows(f"{replaced} AND _state != ''")))


def usage(database: Database) -> Usage:
    sums = "sum(rows), sum(bytes_on_disk), count()"
    active = f"active AND database = '{database.name}'"
    tables = {"spans": TableUsage(0, 0, 0)}
    for table, *figures in database.rows(f"SELECT table, {sums} FROM system.parts WHERE {active} GROUP BY table"):
        tables[table] = TableUsage(*figures)
    if database.cluster:
        shards = f"cluster('{database.cluster}', system.parts) WHERE {active} AND table = '{database.stored(SHARDED)}'"
        tables[SHARDED] = TableUsage(*database.rows(f"SELECT {sums} FROM {shards}")[0])
        tables.pop(database.stored(SHARDED), None)
    free = database.value("SELECT max(free_space) FROM system.disks WHERE name = 'default'")
    return Usage(tables, free, database.value("SELECT min(batch) FROM spans") / 1e6 or None)
