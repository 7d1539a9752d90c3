"""Lets the embedded store acknowledge a request as soon as it is on disk, and insert it a moment later.

An insert costs about 30 ms whatever its size, and a lone sender would wait that long for each request. A journal entry
is one synced file, named for its decoder's table, that holds a checksum and then each group after its length. It is
deleted once its spans are inserted. After a crash it may be inserted a second time, which no count sees.
"""

import logging
import os
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from truepath_collector.errors import StoreUnavailable
from truepath_collector.store.database import Database
from truepath_collector.store.grouping import MAX_BATCH_BYTES, GroupCommit, Waiting
from truepath_collector.store.writer import Writer

log = logging.getLogger("truepath")


class Journal:
    def __init__(self, folder: Path, writer: Writer) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync(folder.parent)
        self._folder, self._writer = folder, writer
        self._stranded = deque(sorted(folder.glob(f"*.{writer.table}")))
        self._queue = GroupCommit("truepath-journal", self._append)

    def submit(self, groups: Sequence[bytes]) -> Future[None]:
        # While the store fails or is busy, senders wait for the insert itself. That refuses them, or slows them down.
        behind = self._writer.waiting_bytes + self._queue.waiting_bytes + sum(map(len, groups))
        return (self._writer if self._writer.failure or behind > 2 * MAX_BATCH_BYTES else self._queue).submit(groups)

    def retry(self) -> None:
        """Tries again the entries whose insert failed."""
        for _ in range(len(self._stranded)):
            _insert(self._stranded.popleft(), None, self._writer, self._stranded.append)

    def close(self) -> None:
        self._queue.close()

    def _append(self, batch: Sequence[Waiting]) -> None:
        groups = [group for item in batch for group in item.groups]
        body = b"".join(piece for group in groups for piece in (len(group).to_bytes(4), group))
        path = self._folder / f"{time.time_ns():020}.{self._writer.table}"
        try:
            with path.open("xb") as file:
                file.writelines((zlib.crc32(body).to_bytes(4), body))
                file.flush()
                os.fsync(file.fileno())
            _sync(self._folder)
        except OSError as error:
            with suppress(OSError):
                path.unlink()
            self._writer.fail(refusal := StoreUnavailable(f"Cannot write to {self._folder}: {error.strerror}"))
            for item in batch:
                item.stored.set_exception(refusal)
            return
        _insert(path, groups, self._writer, self._stranded.append)
        for item in batch:
            item.stored.set_result(None)


def replay(database: Database) -> None:
    """Inserts what a crash left in the journal. Call it before the store has another writer."""
    paths = sorted(database.journal.glob("*.otlp_*")) if database.journal else []
    for table, entries in groupby(paths, key=lambda path: path.suffix[1:]):
        with closing(Writer(database, table)) as writer:
            for path in entries:
                _insert(path, None, writer, lambda path: log.error("%s could not be inserted, and is kept.", path))


def _insert(path: Path, groups: Sequence[bytes] | None, writer: Writer, on_failure: Callable[[Path], None]) -> None:
    stored = writer.submit(list(_read(path)) if groups is None else groups, urgent=False)
    stored.add_done_callback(partial(_settle, path, on_failure))


def _settle(path: Path, on_failure: Callable[[Path], None], stored: Future[None]) -> None:
    if stored.exception():
        on_failure(path)
    else:
        path.unlink()


def _read(path: Path) -> Iterator[bytes]:
    """Nothing if the entry is torn: it was never synced, so never acknowledged."""
    entry, position = path.read_bytes(), 4
    whole = zlib.crc32(entry[4:]).to_bytes(4) == entry[:4]
    while whole and position < len(entry):
        end = position + 4 + int.from_bytes(entry[position : position + 4])
        yield entry[position + 4 : end]
        position = end


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
