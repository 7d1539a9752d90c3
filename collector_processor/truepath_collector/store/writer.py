"""Inserts admitted requests into the table of spans, a batch at a time."""

import logging
import secrets
from collections.abc import Callable, Sequence

from truepath_collector.errors import StoreUnavailable
from truepath_collector.protobuf import number_field, varint
from truepath_collector.store.database import Database
from truepath_collector.store.decoding import INSERT_SETTINGS
from truepath_collector.store.grouping import GroupCommit, Waiting

log = logging.getLogger("truepath")


class Writer(GroupCommit):
    """The future that `submit` gives is done once the spans are in ClickHouse, and on its disk."""

    def __init__(self, database: Database, table: str, on_commit: Callable[[], None] = lambda: None) -> None:
        self.table = table
        self.failure: StoreUnavailable | None = None
        self._database, self._on_commit = database, on_commit
        # The embedded store has one writer for all its life. On a server, each process is a new one.
        self._id = 0 if database.embedded else 1 + secrets.randbits(31)
        self._last_batch: int = database.value(f"SELECT max(batch) FROM spans WHERE writer = {self._id}")
        super().__init__("truepath-writer", self._store)

    def flush(self) -> None:
        """Returns once all that was submitted before has been tried."""
        self.submit(()).exception()

    def fail(self, error: StoreUnavailable) -> None:
        if not self.failure:
            log.error("Spans cannot be stored, so senders are told to try again. %s", error)
        self.failure = error

    def _store(self, batch: Sequence[Waiting]) -> None:
        try:
            if any(item.groups for item in batch):
                self._insert(batch)
                self.failure = None
                self._on_commit()
        except StoreUnavailable as error:
            if len(batch) == 1:
                self.fail(error)
                batch[0].stored.set_exception(error)
            else:
                # One request may be the cause, and it must not fail its neighbours.
                for item in batch:
                    self._store([item])
            return
        for item in batch:
            item.stored.set_result(None)

    def _insert(self, batch: Sequence[Waiting]) -> None:
        number = self._database.next_revision(after=self._last_batch)
        numbers = (self._id, number, self._last_batch, sum(item.size for item in batch))
        common = b"".join(number_field(tag, value) for tag, value in enumerate(numbers, start=110))
        pieces: list[bytes] = []
        for item in batch:
            header = common + number_field(114, item.imported)
            for group in item.groups:
                pieces += (varint(len(header) + len(group)) + header, group)
        self._database.insert(self.table, pieces, "Protobuf", **INSERT_SETTINGS)
        self._last_batch = number
