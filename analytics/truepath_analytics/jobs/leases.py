"""Gives each worker's number to one process at a time. Others with that number stand by.

ClickHouse has no compare-and-swap, so this is Fischer's lock: write a claim, wait for longer than a rival's write can
take, and read who won. Nobody compares clocks: a lease has run out when it has been seen unchanged for its length.
"""

import logging
import os
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any

from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents

LEASE = "lease"
BEATS_A_LEASE = 6

log = logging.getLogger("truepath")


class Expiry:
    """Tells, from repeated looks, which leases are no longer being renewed."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[object, float]] = {}

    def is_over(self, key: str, lease: dict[str, Any]) -> bool:
        if self._seen.get(key, (None,))[0] != lease:
            self._seen[key] = lease, time.monotonic()
        return bool(time.monotonic() - self._seen[key][1] > lease["seconds"])


class Lease:
    def __init__(
        self, database: Database, worker: int, workers: int, seconds: float, on_lost: Callable[[], None]
    ) -> None:
        """After `on_lost`, what this process remembers of its work is out of date, and it must not work again."""
        self.beat_seconds = seconds / BEATS_A_LEASE
        self._database, self._documents, self._key = database, Documents(database), str(worker)
        self._seconds, self._on_lost = seconds, on_lost
        self._me = f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(4)}"
        self._body = {"owner": self._me, "workers": workers, "seconds": seconds}
        self._expiry = Expiry()
        self._until = 0.0
        self._has_held = self._is_lost = self._stands_by = False

    def held(self) -> bool:
        return time.monotonic() < self._until

    def renew(self) -> None:
        """Call it every `beat_seconds`."""
        began, current = time.monotonic(), self._read()
        if current and current["owner"] == self._me:
            pass
        elif self._has_held:
            if not self._is_lost:
                self._until, self._is_lost = 0.0, True
                self._on_lost()
            return
        elif current and not self._expiry.is_over(self._key, current):
            if not self._stands_by:
                log.info("Standing by: %s is worker %s, until it stops or falls silent.", current["owner"], self._key)
            self._stands_by = True
            return
        beat = self._database.next_revision(after=current["beat"] if current else 0)
        self._documents.put({(LEASE, self._key): self._body | {"beat": beat}})
        if self.held() or self._wins(began):
            # The rest of the lease is for the turns under way to finish.
            self._until = began + self._seconds * 2 / 3

    def release(self) -> None:
        """Lets a standby take over at once."""
        if self.held():
            self._until = 0.0
            self._documents.put({(LEASE, self._key): None})

    def _wins(self, began: float) -> bool:
        patience = min(self.beat_seconds, 1)
        # A claim that was slow to land may have displaced a winner, which learns so at its next beat.
        time.sleep(patience if time.monotonic() - began < patience else 2 * self.beat_seconds)
        if (self._read() or {}).get("owner") != self._me:
            return False
        if not self._has_held:
            # The last holder may have used another node, or had a faster clock.
            self._database.sync("spans", "links", "runs")
            self._database.next_revision(after=self._database.value("SELECT max(revision) FROM documents"))
            log.info("This process is now worker %s.", self._key)
        self._has_held = True
        return True

    def _read(self) -> Any:
        self._database.sync("documents")
        return self._documents.get(LEASE, self._key)
