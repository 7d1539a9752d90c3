"""Finding files, and opening them whatever their compression."""

import gzip
import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from truepath_collector.compression import zstd
from truepath_collector.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
HEAD_BYTES = 256 * 2**10


def files_in(path: Path) -> list[Path]:
    """The file itself, or every file under the folder in name order, apart from hidden ones."""

    def refuse(error: OSError) -> None:
        raise InputError(error.filename, None, error.strerror or str(error))

    if not path.is_dir():
        return [path]
    found: list[Path] = []
    for folder, folders, names in os.walk(path, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(file for file in found if file.is_file())


def total_bytes(paths: Sequence[Path]) -> int:
    """Where the progress of `read` will end. A pipe counts as nothing."""
    return sum(file.stat().st_size for path in paths for file in files_in(Path(path)) if file.is_file())


class _Source(io.RawIOBase):
    """A stream made from a function, with bytes that were already taken from it put back in front."""

    def __init__(self, head: bytes, read: Callable[[int], bytes]) -> None:
        self._head, self._read = io.BytesIO(head), read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _with_head(read: Callable[[int], bytes]) -> tuple[bytes, io.BufferedReader]:
    # Pipes cannot seek, and their peek gives only what has arrived.
    head = read(HEAD_BYTES)
    return head, io.BufferedReader(_Source(head, read), HEAD_BYTES)


@contextmanager
def opened(path: Path, progress: Callable[[int], None]) -> Iterator[tuple[bytes, io.BufferedReader]]:
    """The first bytes of the content, to tell its format by, and a stream of all of it."""
    with path.open("rb") as file:

        def read(size: int) -> bytes:
            data = file.read(size)
            if data:
                progress(len(data))
            return data

        head, stream = _with_head(read)
        if head.startswith(GZIP_MAGIC):
            head, stream = _with_head(gzip.GzipFile(fileobj=stream).read)
        elif head.startswith(ZSTD_MAGIC):
            head, stream = _with_head(zstd.ZstdFile(stream).read)
        yield head, stream
