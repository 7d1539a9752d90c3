"""A whole store as one file, which any kind of store can take back.

It is a ZIP of `manifest.json` and pieces named `TABLE/NUMBER.native.zst`, in ClickHouse's Native format.
"""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa

from truepath_collector.errors import InputError, UserError
from truepath_collector.store import schema
from truepath_collector.store.database import Database
from truepath_collector.store.export import ranges_of_batches
from truepath_collector.store.sql import literal

FORMAT = 1
MANIFEST = "manifest.json"
# Each is copied before those that it refers to. A live store's copy then looks as it would after a crash, with the
# jobs' positions a little behind the data, and the jobs recover in the same way.
TABLES = ("documents", "runs", "links", "spans")
_ROWS_A_PIECE = 200_000
_BYTES_A_PIECE = 32 << 20


class _Sink(io.RawIOBase):
    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)


def dump(database: Database) -> Iterator[bytes]:
    """The file's content, with bounded memory. The store may be in use."""
    sink = _Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        for table in TABLES:
            database.sync(table)
            for number, source in enumerate(_pieces(database, table)):
                if rows := database.raw(f"SELECT * FROM {source}", "Native"):
                    archive.writestr(f"{table}/{number:08d}.native.zst", pa.compress(rows, "zstd", asbytes=True))
                    yield sink.take()
        archive.writestr(MANIFEST, orjson.dumps({"format": FORMAT, "schema": schema.version(database)}))
    yield sink.take()


def check(path: Path) -> int:
    """Reads all of the file. Returns its schema version."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = orjson.loads(archive.read(MANIFEST))
            layout, version = int(manifest["format"]), int(manifest["schema"])
            if damaged := archive.testzip():
                raise InputError(path, None, f"the backup is damaged at {damaged}")
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError):
        raise InputError(path, None, "not a whole Truepath backup. For trace files, use `truepath import`") from None
    except OSError as error:
        raise InputError(path, None, error.strerror or "cannot be read") from None
    if layout > FORMAT or version > len(schema.MIGRATIONS):
        raise InputError(path, None, "a newer release made this backup. Upgrade Truepath to restore it")
    return version


@contextmanager
def restoring(database: Database, path: Path) -> Iterator[None]:
    """Fills an empty store and migrates it. Nothing else can open it until the block has ended well."""
    version, present = check(path), schema.version(database)
    if present not in (0, schema.RESTORING):
        schema.migrate(database)
        if any(database.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in ("spans", "runs")):
            raise UserError(f"{database.place} already holds runs. Restore into a new folder or database.")
    database.execute(f"INSERT INTO migrations VALUES ({schema.RESTORING})")
    for table in {*TABLES, *map(database.stored, TABLES)}:
        everywhere = f"{database.name}.{table}{database.on_cluster}"
        database.execute(f"DROP TABLE IF EXISTS {everywhere} SYNC SETTINGS max_table_size_to_drop = 0")
    schema.apply(database, schema.MIGRATIONS[:version])
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if (table := name.partition("/")[0]) in TABLES:
                rows = pa.input_stream(pa.py_buffer(archive.read(name)), compression="zstd").read()
                database.insert(table, [rows], "Native", max_partitions_per_insert_block=0)
    schema.apply(database, schema.MIGRATIONS[version:])
    yield
    database.execute(f"INSERT INTO migrations VALUES ({len(schema.MIGRATIONS)})")
    database.alter("migrations", f"DELETE WHERE number = {schema.RESTORING}")


def _pieces(database: Database, table: str) -> Iterator[str]:
    if table == "spans":
        return (f"spans WHERE {batches}" for batches in ranges_of_batches(database, _BYTES_A_PIECE))
    if table == "documents":
        # In one query, as a job saves several of them at once.
        return iter(["documents FINAL"])
    return _ranges_of_keys(database, *(("runs", "id", "FINAL") if table == "runs" else ("links", "key", "")))


def _ranges_of_keys(database: Database, table: str, key: str, final: str) -> Iterator[str]:
    after = "1"
    while last := database.rows(f"SELECT {key} FROM {table} WHERE {after} ORDER BY {key} LIMIT {_ROWS_A_PIECE}, 1"):
        yield f"{table} {final} WHERE {after} AND {key} <= {literal(last[0][0])}"
        after = f"{key} > {literal(last[0][0])}"
    yield f"{table} {final} WHERE {after}"
