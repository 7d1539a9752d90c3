"""Which batches of spans a worker has yet to score.

Times make a poor watermark: with two writers, a batch can appear after a later one. So each writer has its own mark,
and each batch names the one before it, which shows a gap where a replica lags.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from truepath_analytics.runs import locating
from truepath_analytics.runs.sealing import removed
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.sql import literal

MAX_SPANS_A_CHUNK = 250_000
MAX_BYTES_A_CHUNK = 160 << 20
MAX_CHUNKS_A_PASS = 8
# A gap that lasts this long is a batch that was deleted.
GAP_PATIENCE_SECONDS = 120


class Waiting(NamedTuple):
    writer: int
    batch: int
    previous: int
    spans: int
    size: int


@dataclass(frozen=True, slots=True)
class Position:
    marks: dict[int, int] = field(default_factory=dict)  # the last batch scored, by writer
    spans: int = 0  # distinct, up to the marks
    revision: int = 0  # of the last runs written


class Backlog:
    def __init__(self, database: Database, worker: int = 0) -> None:
        self._database, self._documents, self._key = database, Documents(database), str(worker)
        self._gaps: dict[tuple[int, int], float] = {}

    def position(self) -> Position:
        stored = self._documents.get("position", self._key)
        return Position(dict(stored["marks"]), stored["spans"], stored["revision"]) if stored else Position()

    def save(self, position: Position) -> None:
        body = {"marks": list(position.marks.items()), "spans": position.spans, "revision": position.revision}
        self._documents.put({("position", self._key): body})

    def waiting(self, position: Position) -> list[Waiting]:
        """Oldest first."""
        beyond = "".join(f" OR (writer = {writer} AND batch > {batch})" for writer, batch in position.marks.items())
        known = f"writer NOT IN {literal(list(position.marks))}" if position.marks else "1"
        rows = self._database.rows(f"""
            SELECT writer, batch, any(previous_batch), count(), any(batch_bytes) FROM spans
            WHERE {known}{beyond} GROUP BY writer, batch ORDER BY batch""")
        return [Waiting(*row) for row in rows]

    def ready(self, position: Position, waiting: Sequence[Waiting]) -> list[list[Waiting]]:
        """The first of `waiting` that have no gap before them, in chunks that are small enough to hold in memory."""
        marks, held = dict(position.marks), set()
        chunks: list[list[Waiting]] = []
        spans = size = 0
        for each in waiting:
            if each.writer in held or (each.previous > marks.get(each.writer, 0) and self._may_fill(each)):
                held.add(each.writer)
                continue
            if not chunks or spans + each.spans > MAX_SPANS_A_CHUNK or size + each.size > MAX_BYTES_A_CHUNK:
                if len(chunks) == MAX_CHUNKS_A_PASS:
                    break
                chunks.append([])
                spans = size = 0
            chunks[-1].append(each)
            marks[each.writer], spans, size = each.batch, spans + each.spans, size + each.size
        return chunks

    def count_spans(self) -> tuple[int, int]:
        """How many distinct spans are stored, and how many spans wait to be scored.

        Behind a backlog of more than two chunks, the first figure leaves out the rest: counting it would take too long.
        """
        position = self.position()
        waiting = self.waiting(position)
        batches = [(each.writer, each.batch) for chunk in self.ready(position, waiting)[:2] for each in chunk]
        extent = locating.extent_of_batches(self._database, batches, position.marks) if batches else None
        new = locating.count_new_spans(self._database, extent) if extent else 0
        return position.spans + new - removed(self._database).spans, sum(each.spans for each in waiting)

    def _may_fill(self, after_gap: Waiting) -> bool:
        if self._database.embedded:
            return False
        noticed = self._gaps.setdefault((after_gap.writer, after_gap.batch), time.monotonic())
        return time.monotonic() - noticed < GAP_PATIENCE_SECONDS
