"""Arrow columns to and from other values. pyarrow's own converters import pandas, which takes a third of a second."""

from array import array
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json
from numpy.typing import NDArray


def numbers(values: Iterable[int]) -> pa.Array:
    packed = array("Q", values)
    return pa.Array.from_buffers(pa.uint64(), len(packed), [None, pa.py_buffer(packed)])


def from_numpy(values: NDArray[np.integer]) -> pa.Array:
    return pa.Array.from_buffers(pa.uint64(), len(values), [None, pa.py_buffer(values.astype(np.uint64))])


def to_numpy(column: pa.ChunkedArray) -> NDArray[np.int64]:
    """Of whole numbers or truth values."""
    return np.from_dlpack(column.cast(pa.int64()).combine_chunks()).astype(np.int64, copy=False)


def table(rows: Iterable[Mapping[str, Any]], schema: pa.Schema) -> pa.Table:
    """With text as small codes, which are far cheaper to repeat."""
    # The reader refuses no input at all, so an empty row goes first and is cut off again.
    text = b"\n".join((b"{}", *map(orjson.dumps, rows)))
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    plain = pyarrow.json.read_json(pa.BufferReader(text), whole, pyarrow.json.ParseOptions(schema))
    return pa.Table.from_arrays([_coded(column.chunk(0)) for column in plain.columns], plain.column_names).slice(1)


def _coded(column: pa.Array) -> pa.Array:
    if column.type == pa.list_(pa.string()):
        return pa.ListArray.from_arrays(column.offsets, column.values.dictionary_encode())
    return column.dictionary_encode() if column.type == pa.string() else column
