"""Requests wait here, in a private and bounded folder, until the collector has acknowledged them.

Processes that send to one destination share a folder. A file's name says who is sending it, and a rename takes over
the files of a process that has gone. At worst a request is sent twice, and the collector counts its spans once.
"""

import os
import re
import stat
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from truepath._problems import drop, say_once
from truepath._settings import Settings

_NAME = re.compile(r"(\d{20})-(\d+)-(\d+)-([0-9a-f]{8})\.(\d+)-(\w+)\.(otlp|tmp)")
_BLOCK = 4096  # The least that a file takes on disk.
_STALE_SECONDS = 60
_MAX_MEMORY_BYTES = 64 * 1024 * 1024


class Entry(NamedTuple):
    made: int
    spans: int
    size: int
    checksum: int
    owner: str
    body: bytes | None = None  # set when it could not be written

    @property
    def room(self) -> int:
        return max(self.size, _BLOCK)

    @property
    def name(self) -> str:
        return f"{self.made:020}-{self.spans}-{self.size}-{self.checksum:08x}.{self.owner}.otlp"


class Spool:
    """The encoder's thread appends to `entries`, and the sender's takes from the front."""

    def __init__(self, settings: Settings) -> None:
        self.entries: deque[Entry] = deque(maxlen=2 * settings.spool_bytes // _BLOCK)  # Any older were dropped.
        self.folder = _private_folder(settings)
        self._limit = settings.spool_bytes
        self._owner = f"{os.getpid()}-{os.urandom(4).hex()}"
        self._room = 0  # how much may be written before the folder is measured again
        self._memory_in = self._memory_out = 0

    def put(self, body: bytes, spans: int) -> None:
        entry = Entry(time.time_ns(), spans, len(body), zlib.crc32(body), self._owner)
        try:
            self._write(entry, body)
        except OSError as error:
            say_once("spool", f"spans wait in memory and will not survive a restart: {error}. Set spool_dir.")
            if self._memory_in - self._memory_out + entry.room > min(self._limit, _MAX_MEMORY_BYTES):
                drop(spans, "spool_full", "the collector is not taking them and there is no room to keep them")
                return
            self._memory_in += entry.room
            entry = entry._replace(body=body)
        self.entries.append(entry)

    def read(self, entry: Entry) -> bytes | None:
        """The request, unless another process has taken it, or it has been dropped or damaged."""
        if entry.body is not None or self.folder is None:
            return entry.body
        try:
            body = (self.folder / entry.name).read_bytes()
        except FileNotFoundError:
            return None
        if zlib.crc32(body) != entry.checksum:
            drop(entry.spans, "damaged", f"a file in {self.folder} was damaged")
            self.remove(entry)
            return None
        return body

    def remove(self, entry: Entry) -> bool:
        if entry.body is not None:
            self._memory_out += entry.room
        elif self.folder:
            try:
                (self.folder / entry.name).unlink()
            except OSError:
                return False
        return True

    def adopt(self) -> None:
        """Takes over what other processes have left."""
        for entry in self._list():
            if self.folder and entry.owner != self._owner and _is_abandoned(entry):
                ours = entry._replace(owner=self._owner)
                with suppress(OSError):
                    (self.folder / entry.name).rename(self.folder / ours.name)
                    self.entries.append(ours)

    def _write(self, entry: Entry, body: bytes) -> None:
        if self.folder is None:
            raise OSError("there is no private folder to write to")
        self._room -= entry.room
        if self._room < 0 or not self.folder.exists():
            _make_private(self.folder)
            self._make_room(entry.room)
        path = self.folder / entry.name
        partial = path.with_suffix(".tmp")
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(body)
            partial.rename(path)
        except OSError:
            self._room = 0
            with suppress(OSError):
                partial.unlink()
            raise

    def _make_room(self, needed: int) -> None:
        """Drops the oldest requests, whoever made them, until the next few fit."""
        self._room = self._limit // 16
        entries = self._list()
        excess = sum(entry.room for entry in entries) + needed + self._room - self._limit
        for entry in entries:
            if excess <= 0:
                break
            excess -= entry.room
            if self.remove(entry):
                drop(entry.spans, "spool_full", f"the collector is not taking them and {self.folder} is full")

    def _list(self) -> list[Entry]:
        entries = []
        with suppress(OSError):
            for path in sorted(self.folder.iterdir()) if self.folder else ():
                if match := _NAME.fullmatch(path.name):
                    made, spans, size, checksum, process, token, suffix = match.groups()
                    entry = Entry(int(made), int(spans), int(size), int(checksum, 16), f"{process}-{token}")
                    if suffix == "otlp":
                        entries.append(entry)
                    elif time.time_ns() - entry.made > _STALE_SECONDS * 1e9:  # Its writer was killed.
                        path.unlink(missing_ok=True)
        return entries


def _is_abandoned(entry: Entry) -> bool:
    process = int(entry.owner.partition("-")[0])
    # Our own number on another's file: a container has restarted, or `configure` was called again.
    if process == os.getpid() or time.time_ns() - entry.made > _STALE_SECONDS * 1e9:
        return True
    if os.name != "posix":
        return False
    try:
        os.kill(process, 0)
    except (OSError, OverflowError):
        return True
    return False


def _private_folder(settings: Settings) -> Path | None:
    """A folder for this destination alone, so that nothing spooled for one is ever sent to another."""
    destination = repr((settings.endpoint.rstrip("/"), sorted(settings.headers.items())))
    name = blake2b(destination.encode(), digest_size=8).hexdigest()
    places: list[Callable[[], Path]]
    if settings.spool_dir:
        places = [lambda: Path(settings.spool_dir).expanduser().absolute() / name]
    else:
        places = [
            lambda: Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "truepath/spool" / name,
            lambda: Path(tempfile.gettempdir()) / f"truepath-spool-{_user()}-{name}",
        ]
    for place in places:
        with suppress(OSError, RuntimeError):
            return _make_private(place())
    return None


def _make_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != _user():
        raise OSError(f"{folder} is not a folder of this user's")
    if status.st_mode & 0o077:
        folder.chmod(0o700)
    return folder


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0
