"""Connections to ClickHouse: embedded in this process, or a server."""

import fcntl
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from truepath_collector.errors import StoreUnavailable, UserError

NAME = "truepath"
SETTINGS = {
    "max_query_size": 1 << 28,
    "max_ast_elements": 10_000_000,
    "max_expanded_ast_elements": 10_000_000,
    "async_insert": 0,
    "output_format_arrow_compression_method": "none",
    "output_format_arrow_string_as_string": 1,
}


class StoreInUse(UserError):
    """Another process has the data folder open."""


class Database:
    """A pool of clients that any thread may use. Every failure is a StoreUnavailable."""

    def __init__(
        self, connect: Callable[[], Client], name: str, place: str, *, embedded: bool, durable: bool = True
    ) -> None:
        self.name, self.place, self.embedded, self.durable = name, place, embedded, durable
        self._connect = connect
        self._idle: list[Client] = []
        self._cleanup = ExitStack()
        self._revision = 0
        self._revision_lock = threading.Lock()

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        """The embedded store. ClickHouse allows one process to a folder, and one folder to a process."""
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (folder / "lock").open("w")
        except OSError as error:
            raise UserError(f"Cannot use {folder} as the data folder: {error.strerror}.") from None
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            raise StoreInUse(f"Another Truepath process is using {folder}.") from None
        # Inserts pass through a temporary file, which a kill leaves behind: keep it private, and clear it now.
        scratch = folder.resolve() / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        usual_scratch, tempfile.tempdir = tempfile.tempdir, str(scratch)
        database = cls(_embedded(str(folder / "clickhouse"), scratch), NAME, str(folder), embedded=True)
        database._cleanup.callback(lock.close)
        database._cleanup.callback(setattr, tempfile, "tempdir", usual_scratch)
        return database

    @classmethod
    def temporary(cls) -> Self:
        """A store that lasts until it is closed, for files and tests. A process may hold several."""
        scratch = tempfile.TemporaryDirectory(prefix="truepath-")
        name = f"{NAME}_{time.monotonic_ns()}"
        database = cls(
            _embedded(":memory:", Path(scratch.name)), name, "a temporary store", embedded=True, durable=False
        )
        database._cleanup.callback(scratch.cleanup)
        return database

    def rows(self, sql: str) -> Sequence[Any]:
        with self._client() as client:
            return client.query(sql).result_rows

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def arrow(self, sql: str) -> pa.Table:
        with self._client() as client:
            return pa.ipc.open_stream(client.raw_query(sql, fmt="ArrowStream")).read_all()

    def execute(self, sql: str) -> None:
        with self._client() as client:
            client.command(sql)

    def insert(self, table: str, data: bytes | Sequence[bytes], fmt: str, **settings: str | int) -> None:
        with self._client() as client:
            client.raw_insert(table, insert_block=data, fmt=fmt, settings=settings)  # type: ignore[arg-type]

    def insert_arrow(self, table: str, rows: pa.Table) -> None:
        """Columns that `rows` lacks take their defaults."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as stream:
            stream.write_table(rows)
        self.insert(table, sink.getvalue().to_pybytes(), "ArrowStream")

    def next_revision(self, after: int = 0) -> int:
        """Microseconds since 1970, but always past `after` and the last answer, even if the clock steps back."""
        with self._revision_lock:
            self._revision = max(time.time_ns() // 1000, self._revision + 1, after + 1)
            return self._revision

    def close(self) -> None:
        if self._idle and not self.durable:
            self.execute(f"DROP DATABASE IF EXISTS {self.name} SYNC")
        while self._idle:
            self._idle.pop().close()
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _client(self) -> Iterator[Client]:
        try:
            try:
                client = self._idle.pop()
            except IndexError:
                client = self._connect()
                client.command(f"CREATE DATABASE IF NOT EXISTS {self.name}")
                client.database = self.name
            try:
                yield client
            finally:
                self._idle.append(client)
        except (ClickHouseError, OSError) as error:
            raise StoreUnavailable(f"The store failed: {error}") from error


def _embedded(path: str, scratch: Path) -> Callable[[], Client]:
    options = {"format_schema_path": str(scratch)}
    return lambda: clickhouse_connect.get_client(interface="chdb", path=path, chdb_options=options, settings=SETTINGS)
