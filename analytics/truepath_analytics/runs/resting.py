"""Runs that have ended and only wait out their grace. Their rows are kept, so that closing them reads nothing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from truepath_analytics.runs import columns
from truepath_analytics.runs.summary import STATE_CODES

MAX_BYTES = 64 << 20
_BYTES_AN_ENTRY = 200
_CLOSED = columns.table([{"state": "closed"}], pa.schema({"state": pa.string()}))["state"]


@dataclass(eq=False, slots=True)
class _Kept:
    rows: pa.Table
    scorers: object  # those that graded them
    size: int
    left: int


class Resting:
    def __init__(self) -> None:
        self._places: dict[str, tuple[_Kept, int]] = {}
        self._bytes = 0

    def keep(self, rows: pa.Table, scorers: object) -> None:
        """Past the limit they are not kept, and are read again when their time comes."""
        size = rows.nbytes + _BYTES_AN_ENTRY * rows.num_rows
        if rows.num_rows and self._bytes + size <= MAX_BYTES:
            kept = _Kept(rows, scorers, size, rows.num_rows)
            self._bytes += size
            self._places.update((run_id, (kept, place)) for place, run_id in enumerate(rows["id"].to_pylist()))

    def drop(self, ids: Collection[str]) -> dict[_Kept, list[int]]:
        dropped = defaultdict(list)
        for kept, place in map(self._places.pop, self._places.keys() & ids):
            dropped[kept].append(place)
        for kept, places in dropped.items():
            kept.left -= len(places)
            self._bytes -= 0 if kept.left else kept.size
        return dropped

    def close(self, ids: Sequence[str], scorers: object) -> pa.Table | None:
        """The rows that those of them which `scorers` graded have once they are closed."""
        current = {kept: places for kept, places in self.drop(ids).items() if kept.scorers is scorers}
        if not current:
            return None
        parts = [kept.rows.take(columns.numbers(places)) for kept, places in current.items()]
        rows = pa.concat_tables(parts).combine_chunks()
        zeros = np.zeros(rows.num_rows, np.uint64)
        hashes = np.from_dlpack(rows["score_hash"].chunk(0)).astype(np.uint64)
        closed = {
            "state": _CLOSED.take(columns.from_numpy(zeros)),
            "score_hash": columns.from_numpy(hashes ^ (STATE_CODES["open"] ^ STATE_CODES["closed"])),
            "due": columns.from_numpy(zeros),
            "settles": columns.from_numpy(zeros + 1),
        }
        return pa.table({name: rows[name] for name in rows.column_names} | closed)
