"""Starts the embedded ClickHouse, with only our settings and only on paths that it takes literally."""

import atexit
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import clickhouse_connect
from clickhouse_connect.driver import Client

from truepath_collector.errors import UserError

# The engine ends a path at "?", and reads an insert's file name as a pattern: one that matches nothing stores nothing.
_MISREAD = "?*{}"
_OPTION_SEPARATOR = "&"  # It has no escape.
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def check_path(folder: Path, role: str, misread: str = _MISREAD) -> None:
    path = str(folder.resolve())
    if found := set(misread) & set(path):
        raise UserError(f"Cannot use {path} as {role}: the store misreads {min(found)!r} in a path. Choose another.")
    if _NOT_UTF8.search(path):
        raise UserError(f"Cannot use {path!r} as {role}: its name is not UTF-8. Choose another.")


def on_disk(folder: Path, scratch: Path, settings: dict[str, Any]) -> Callable[[], Client]:
    return _connector(str(folder), _temporary_scratch() if _OPTION_SEPARATOR in str(scratch) else scratch, settings)


def in_memory(settings: dict[str, Any]) -> Callable[[], Client]:
    return _connector(":memory:", _temporary_scratch(), settings)


@cache
def _temporary_scratch() -> Path:
    """The engine takes one such folder for all the stores that are open at once."""
    check_path(Path(tempfile.gettempdir()), "the temporary folder (TMPDIR)", _MISREAD + _OPTION_SEPARATOR)
    folder = tempfile.mkdtemp(prefix="truepath-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _connector(path: str, scratch: Path, settings: dict[str, Any]) -> Callable[[], Client]:
    # Given no file, the engine obeys any config.xml that it finds in the working directory or the user's home.
    config = scratch / "config.xml"
    if not config.exists():
        config.write_text("<clickhouse/>")
    options = {"format_schema_path": str(scratch), "config-file": str(config)}
    return lambda: clickhouse_connect.get_client(interface="chdb", path=path, chdb_options=options, settings=settings)
