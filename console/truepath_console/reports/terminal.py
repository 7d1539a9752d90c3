"""Printing that keeps users' text as text."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any, Self

import orjson

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: object) -> str:
    """A name from a trace must not move the cursor, recolour the terminal or start a line of its own."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str = "") -> None:
    print(visible(text))


def warn(text: str) -> None:
    print(f"warning: {visible(text)}", file=sys.stderr)


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(_json(value) + b"\n")
    sys.stdout.flush()


def _json(value: Any) -> bytes:
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    return orjson.dumps(value, default=str, option=options | orjson.OPT_INDENT_2 * sys.stdout.isatty())


class LongList:
    """A JSON list that waits in a temporary file, so that it takes no memory and a failure prints nothing."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, value: Any) -> None:
        self._file.write(b"," + _json(value))

    def print_between(self, before: dict[str, Any], name: str, after: dict[str, Any]) -> None:
        """Prints one object, with this list under `name`."""
        head, _, tail = _json(before | {name: orjson.Fragment(b"[\0]")} | after).partition(b"\0")
        sys.stdout.buffer.write(head)
        self._file.seek(1)
        shutil.copyfileobj(self._file, sys.stdout.buffer)
        sys.stdout.buffer.write(tail + b"\n")
        sys.stdout.flush()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers are aligned to the right."""
    values = list(rows)
    cells = [list(header), *([_cell(value) for value in row] for row in values)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    numeric = [any(isinstance(row[column], int | float) for row in values) for column in range(len(header))]
    for row in cells:
        padded = (
            cell.rjust(w) if right else cell.ljust(w) for cell, w, right in zip(row, widths, numeric, strict=True)
        )
        print("  ".join(padded).rstrip())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _cell(value: object) -> str:
    if value is None or value == "":
        return "-"
    return f"{value:.4f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else visible(value)
