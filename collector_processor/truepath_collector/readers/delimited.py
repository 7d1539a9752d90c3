"""CSV as people save it: any usual separator, with titles above the header and blank rows anywhere."""

import csv
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple, TextIO

from truepath_collector.compression import MAX_REQUEST_BYTES
from truepath_collector.readers.columns import REQUIRED, check_columns, find_columns
from truepath_collector.readers.problems import NoTraces, Problem
from truepath_collector.readers.tables import Table

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    columns: dict[str, int]


def read_delimited(text: TextIO, table: Table, given: Mapping[str, str], *, surely_a_table: bool) -> None:
    # The default, 128 KiB, is less than many a tool's result.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_REQUEST_BYTES))
    lines = _lines(text)
    top = list(islice(lines, _HEADER_WITHIN))
    header = _find_header(top, given)
    if header is None or not (surely_a_table or header.columns.keys() >= {"run", "step"} or given):
        raise NoTraces("not a trace file: expected OTLP, Jaeger JSON, printed spans, a transcript or a table of steps")
    check_columns(header.names, header.columns, given, header.line)
    width, columns = len(header.names), list(header.columns.items())
    step_name = header.names[header.columns["step"]]
    rows = csv.reader(chain(top[header.line :], lines), delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for row in rows:
            if len(row) != width:
                if any(map(str.strip, row[width:])):
                    cause = f"this row has {len(row)} cells and the header has {width}"
                    raise Problem(f"{cause}: put quotes around cells that hold {header.separator!r}", line)
                row += [""] * (width - len(row))
            cells = {role: row[position].strip() for role, position in columns}
            # Files that were joined end to end repeat their header.
            repeated = cells["step"] == step_name and _cleaned(row[:width]) == header.names
            if not repeated and (cells["step"] or any(cells.values())):
                table.add(cells, line)
            line = header.line + rows.line_num + 1
    except csv.Error as error:
        raise Problem(f"a quoted cell is not closed properly ({error})", line) from None


def _lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_REQUEST_BYTES):
        if len(line) == MAX_REQUEST_BYTES:
            raise Problem(f"one line is longer than {MAX_REQUEST_BYTES >> 20} MiB")
        yield line


def _cleaned(row: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff") for cell in row]


def _find_header(top: list[str], given: Mapping[str, str]) -> _Header | None:
    """The first line, split at whichever separator, that names the most roles."""
    candidates = []
    for number, line in enumerate(top, 1):
        for separator in _SEPARATORS:
            names = _cleaned(next(csv.reader([line[: 2**16]], delimiter=separator, skipinitialspace=True), []))
            if sum(map(bool, names)) > 1:
                candidates.append(_Header(number, separator, names, find_columns(names, given)))
    return max(
        candidates,
        key=lambda header: (sum(role in header.columns for role in REQUIRED), sum(map(bool, header.names[:3]))),
        default=None,
    )
