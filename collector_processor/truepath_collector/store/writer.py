"""Commits admitted requests in groups, so that many senders share the cost of one durable insert."""

import logging
import secrets
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from truepath_collector.errors import StoreUnavailable
from truepath_collector.protobuf import number_field, varint
from truepath_collector.store.database import Database
from truepath_collector.store.decoding import INSERT_SETTINGS

MAX_BATCH_BYTES = 8 << 20
MAX_WAITING_BYTES = 96 << 20

log = logging.getLogger("truepath")


class Overloaded(StoreUnavailable):
    """Too much is already waiting to be written."""


class _Waiting(NamedTuple):
    groups: Sequence[bytes]
    size: int
    imported: bool
    stored: Future[None]


class Writer:
    def __init__(self, database: Database, table: str, on_commit: Callable[[], None]) -> None:
        self.failure: StoreUnavailable | None = None
        self.waiting_bytes = 0
        self._database, self._table, self._on_commit = database, table, on_commit
        # The embedded store has one writer for all its life. On a server, each process is a new one.
        self._id = 0 if database.embedded else 1 + secrets.randbits(31)
        self._last_batch: int = database.value(f"SELECT max(batch) FROM spans WHERE writer = {self._id}")
        self._waiting: deque[_Waiting] = deque()
        self._changed = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._work, name="truepath-writer", daemon=True)
        self._thread.start()

    def submit(self, groups: Sequence[bytes], *, imported: bool) -> Future[None]:
        """The future is done once the spans are on disk."""
        item = _Waiting(groups, sum(map(len, groups)), imported, Future())
        # Nobody may cancel it: a sender that hangs up must not disturb the others in its group.
        item.stored.set_running_or_notify_cancel()
        with self._changed:
            if self._closing:
                raise StoreUnavailable("The server is shutting down.")
            if self._waiting and self.waiting_bytes + item.size > MAX_WAITING_BYTES:
                raise Overloaded("Spans are arriving faster than they can be stored.")
            self._waiting.append(item)
            self.waiting_bytes += item.size
            self._changed.notify()
        return item.stored

    def close(self) -> None:
        """Writes what is waiting, then stops."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while batch := self._next_batch():
            self._commit(batch)

    def _next_batch(self) -> list[_Waiting]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            batch: list[_Waiting] = []
            size = 0
            while self._waiting and (not batch or size + self._waiting[0].size <= MAX_BATCH_BYTES):
                batch.append(self._waiting.popleft())
                size += batch[-1].size
            self.waiting_bytes -= size
            return batch

    def _commit(self, batch: Sequence[_Waiting]) -> None:
        try:
            self._insert(batch)
        except StoreUnavailable as error:
            if len(batch) == 1:
                if not self.failure:
                    log.error("Spans cannot be stored, so senders are told to try again. %s", error)
                self.failure = error
                batch[0].stored.set_exception(error)
            else:
                # One request may be the cause, and it must not fail its neighbours.
                for item in batch:
                    self._commit([item])
            return
        self.failure = None
        for item in batch:
            item.stored.set_result(None)
        self._on_commit()

    def _insert(self, batch: Sequence[_Waiting]) -> None:
        number = self._database.next_revision(after=self._last_batch)
        numbers = (self._id, number, self._last_batch, sum(item.size for item in batch))
        common = b"".join(number_field(tag, value) for tag, value in enumerate(numbers, start=110))
        pieces: list[bytes] = []
        for item in batch:
            header = common + number_field(114, item.imported)
            for group in item.groups:
                pieces += (varint(len(header) + len(group)) + header, group)
        self._database.insert(self._table, pieces, "Protobuf", **INSERT_SETTINGS)
        self._last_batch = number
