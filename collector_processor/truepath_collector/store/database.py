"""Connections to ClickHouse: embedded in this process, or a server."""

import fcntl
import io
import logging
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
from clickhouse_connect.driver import Client, httputil
from clickhouse_connect.driver.exceptions import ClickHouseError
from urllib3.exceptions import HTTPError

from truepath_collector.errors import StoreUnavailable, UserError
from truepath_collector.store import engine
from truepath_collector.store.address import NAME, Address

OLDEST_SERVER = (25, 8)  # the first long-term release that takes a protobuf schema as a setting
SHARDED = "spans"  # On a cluster, every node holds the other tables whole.
SETTINGS = {
    "max_query_size": 1 << 28,
    "max_ast_elements": 10_000_000,
    "max_expanded_ast_elements": 10_000_000,
    "async_insert": 0,
    # Our queries are short, and compiling them to machine code takes longer than it saves.
    "compile_expressions": 0,
    "compile_aggregate_expressions": 0,
    "compile_sort_description": 0,
    "output_format_arrow_compression_method": "none",
    "output_format_arrow_string_as_string": 1,
}
_ON_A_CLUSTER = {
    # A batch is acknowledged once most replicas of its shard have it.
    "distributed_foreground_insert": 1,
    "insert_quorum": "auto",
    "distributed_product_mode": "global",
    "parallel_distributed_insert_select": 0,
    # Successive queries read the same replica, and fail rather than read one that is far behind.
    "load_balancing": "in_order",
    "max_replica_delay_for_distributed_queries": 30,
    "fallback_to_stale_replicas_for_distributed_queries": 0,
    # A node that is down does a definition when it comes back.
    "distributed_ddl_output_mode": "throw_only_active",
}


class StoreInUse(UserError):
    """Another process has the data folder open."""


class Database:
    """A pool of clients that any thread may use. Every failure is a StoreUnavailable."""

    def __init__(
        self,
        connect: Callable[[], Client],
        name: str,
        place: str,
        *,
        embedded: bool,
        durable: bool = True,
        cluster: str = "",
        cloud: bool = False,
    ) -> None:
        self.name, self.place, self.embedded, self.durable = name, place, embedded, durable
        self.cluster, self.cloud = cluster, cloud
        self.on_cluster = f" ON CLUSTER '{cluster}'" if cluster else ""
        self.kinds: set[str] = set()  # of document, as far as this process knows: see Documents.has_had
        self.kinds_known = False
        self.journal: Path | None = None  # the folder for one, if this is the embedded store on disk
        self._connect = connect
        self._idle: list[Client] = []
        self._cleanup = ExitStack()
        self._revision = 0
        self._revision_lock = threading.Lock()

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        """The embedded store. ClickHouse allows one process to a folder, and one folder to a process."""
        engine.check_path(folder, "the data folder")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The folder may be one that others can read, and that holds more than ours.
            (folder / "clickhouse").mkdir(mode=0o700, exist_ok=True)
            (folder / "clickhouse").chmod(0o700)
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
        scratch.mkdir(mode=0o700)
        database = cls(engine.on_disk(folder / "clickhouse", scratch, SETTINGS), NAME, str(folder), embedded=True)
        usual_scratch, tempfile.tempdir = tempfile.tempdir, str(scratch)
        database.journal = folder / "journal"
        database._cleanup.callback(lock.close)
        database._cleanup.callback(setattr, tempfile, "tempdir", usual_scratch)
        return database

    @classmethod
    def temporary(cls) -> Self:
        """A store that lasts until it is closed, for files and tests. A process may hold several."""
        connect = engine.in_memory(SETTINGS)
        return cls(connect, f"{NAME}_{time.monotonic_ns()}", "a temporary store", embedded=True, durable=False)

    @classmethod
    def at_url(cls, url: str, *, create: bool = True) -> Self:
        """A server, ClickHouse Cloud or one node of a cluster. Any number of processes may share it."""
        address = Address.parse(url)
        # The driver also logs the failures that it raises.
        logging.getLogger("clickhouse_connect").setLevel(logging.ERROR)
        settings: dict[str, Any] = SETTINGS | (_ON_A_CLUSTER if address.cluster else {})
        try:
            with _connect_to(address, None, {}) as client:
                _check_version(client.server_version or "", address)
                cloud = "cloud_mode" in client.server_settings and client.server_settings["cloud_mode"].value == "1"
                database = cls(
                    lambda: _connect_to(address, address.database, settings),
                    address.database,
                    str(address),
                    embedded=False,
                    cluster=address.cluster,
                    cloud=cloud,
                )
                if not client.command(f"EXISTS DATABASE {address.database}"):
                    if not create:
                        raise UserError(f"{address} holds no store. `truepath serve` makes one.")
                    client.command(f"CREATE DATABASE IF NOT EXISTS {address.database}{database.on_cluster}")
        except (ClickHouseError, OSError, HTTPError) as error:
            raise StoreUnavailable(f"Cannot use ClickHouse at {address}: {_cause(error)}") from None
        if cloud:
            # Any of its nodes may answer, and each must see what another has acknowledged.
            settings["select_sequential_consistency"] = 1
        return database

    def rows(self, sql: str) -> Sequence[Any]:
        with self._client() as client:
            return client.query(sql).result_rows

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def arrow(self, sql: str) -> pa.Table:
        return pa.ipc.open_stream(self.raw(sql, "ArrowStream")).read_all()

    def raw(self, sql: str, fmt: str) -> bytes:
        with self._client() as client:
            return client.raw_query(sql, fmt=fmt)

    def execute(self, sql: str) -> None:
        with self._client() as client:
            client.command(sql)

    def insert(self, table: str, data: bytes | Sequence[bytes], fmt: str, **settings: str | int) -> None:
        with self._client() as client:
            client.raw_insert(table, insert_block=data, fmt=fmt, settings=settings)  # type: ignore[arg-type]

    def insert_arrow(self, table: str, rows: pa.Table) -> None:
        """Columns that `rows` lacks take their defaults."""
        sink = io.BytesIO()
        with pa.ipc.new_stream(sink, rows.schema) as stream:
            stream.write_table(rows)
        self.insert(table, sink.getvalue(), "ArrowStream", optimize_on_insert=0)

    def stored(self, table: str) -> str:
        """The table that holds the rows of `table` on each node."""
        return f"{table}_local" if self.cluster and table == SHARDED else table

    def alter(self, table: str, change: str) -> None:
        """Deletes rows or partitions on every node. It returns once the nodes that are up have done so."""
        # A change to any one replica reaches the others, so only shards need telling.
        where = self.on_cluster if table == SHARDED else ""
        settings = "mutations_sync = 1, max_partition_size_to_drop = 0"
        self.execute(f"ALTER TABLE {self.name}.{self.stored(table)}{where} {change} SETTINGS {settings}")

    def sync(self, *tables: str) -> None:
        """Waits until this node has all that was acknowledged by others."""
        for table in tables if self.cluster else ():
            self.execute(f"SYSTEM SYNC REPLICA {self.name}.{self.stored(table)} LIGHTWEIGHT")

    def next_revision(self, after: int = 0) -> int:
        """Microseconds since 1970, but always past `after` and the last answer, even if the clock steps back."""
        with self._revision_lock:
            self._revision = max(time.time_ns() // 1000, self._revision + 1, after + 1)
            return self._revision

    def close(self) -> None:
        if self._idle and not self.durable:
            self.execute(f"DROP DATABASE IF EXISTS {self.name} SYNC")
        while self._idle:
            client = self._idle.pop()
            client.close_connections()
            client.close()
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
                if self.embedded:
                    client.command(f"CREATE DATABASE IF NOT EXISTS {self.name}")
                    client.database = self.name
            try:
                yield client
            finally:
                self._idle.append(client)
        except (ClickHouseError, OSError, HTTPError) as error:
            raise StoreUnavailable(f"The store failed: {_cause(error)}") from None


def _connect_to(address: Address, database: str | None, settings: dict[str, Any]) -> Client:
    # The driver fails to close a pool of its own making when urllib3-future, which grafana-client brings, is present.
    proxy = {f"{address.scheme}_proxy": httputil.check_env_proxy(address.scheme, address.host, address.port)}
    pool = httputil.get_pool_manager(ca_cert=address.ca_file or None, **proxy)  # type: ignore[arg-type]
    return clickhouse_connect.get_client(
        interface=address.scheme,
        host=address.host,
        port=address.port,
        username=address.user,
        password=address.password,
        database=database,
        settings=settings,
        autogenerate_session_id=False,
        pool_mgr=pool,
        client_name="truepath",
    )


def _check_version(version: str, address: Address) -> None:
    if tuple(map(int, version.split(".")[:2])) < OLDEST_SERVER:
        oldest = ".".join(map(str, OLDEST_SERVER))
        raise UserError(f"ClickHouse at {address} is version {version}. Truepath needs {oldest} or later.")


def _cause(error: Exception) -> str:
    # A connection's error quotes the whole request line, with its settings and schema, before it gives the cause.
    while not getattr(error, "code", None) and isinstance(inner := error.__cause__, OSError | HTTPError):
        error = inner
    return str(error).strip()
