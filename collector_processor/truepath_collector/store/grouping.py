"""Group commit: many senders share the cost of one durable write."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from truepath_collector.errors import StoreUnavailable

MAX_BATCH_BYTES = 16 << 20
MAX_WAITING_BYTES = 96 << 20
LINGER_SECONDS = 0.15


class Overloaded(StoreUnavailable):
    """Too much is already waiting to be written."""


class Waiting(NamedTuple):
    groups: Sequence[bytes]
    size: int
    imported: bool
    urgent: bool  # whether a sender is waiting for it
    stored: Future[None]


class GroupCommit:
    """Hands what is waiting to `commit`, in a thread of its own. `commit` must settle each item's future."""

    def __init__(self, name: str, commit: Callable[[Sequence[Waiting]], None]) -> None:
        self.waiting_bytes = 0
        self._commit = commit
        self._waiting: deque[Waiting] = deque()
        self._urgent = 0
        self._changed = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, groups: Sequence[bytes], *, imported: bool = False, urgent: bool = True) -> Future[None]:
        item = Waiting(groups, sum(map(len, groups)), imported, urgent, Future())
        # Nobody may cancel it: a sender that hangs up must not disturb the others in its group.
        item.stored.set_running_or_notify_cancel()
        with self._changed:
            if self._closing:
                raise StoreUnavailable("The server is shutting down.")
            if urgent and item.size and self._waiting and self.waiting_bytes + item.size > MAX_WAITING_BYTES:
                raise Overloaded("Spans are arriving faster than they can be stored.")
            self._waiting.append(item)
            self.waiting_bytes += item.size
            self._urgent += urgent
            self._changed.notify()
        return item.stored

    def close(self) -> None:
        """Commits what is waiting, then stops."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while batch := self._next_batch():
            self._commit(batch)

    def _next_batch(self) -> list[Waiting]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            self._changed.wait_for(
                lambda: self._urgent or self._closing or self.waiting_bytes >= MAX_BATCH_BYTES, LINGER_SECONDS
            )
            batch: list[Waiting] = []
            size = 0
            while self._waiting and (not batch or size + self._waiting[0].size <= MAX_BATCH_BYTES):
                batch.append(self._waiting.popleft())
                size += batch[-1].size
                self._urgent -= batch[-1].urgent
            self.waiting_bytes -= size
            return batch
