"""Turns a ledger's calls into a carrier's rows, packing each stretch of them only once."""

from collections.abc import Iterable
from typing import NamedTuple

from truepath_analytics.fidelity.entries import MESSAGE, Entry
from truepath_analytics.guard.briefs import Row, pack_block
from truepath_analytics.guard.excerpts import excerpt, select
from truepath_analytics.guard.knowledge import DISCARDED, RUNNING
from truepath_analytics.guard.ledger import Ledger

_MOST_CALLS, _FEWEST_CALLS = 32, 8  # in a block
_FEWEST_BLOCKS = 4  # that must fit in a carrier, or too much of it could go unused


class _Block(NamedTuple):
    text: str
    last: Entry  # If another call is in its place, calls have been put in or taken out.
    running: list[Entry]


class Packer:
    def __init__(self) -> None:
        self._rows: dict[Entry, Row] = {}  # of calls that have ended
        self._size = _MOST_CALLS
        self._blocks: dict[int, _Block] = {}  # by the position of their first call

    def heard(self, entry: Entry, row: Row) -> None:
        """A call that came in a carrier is passed on as it came."""
        if row.took is not None:
            self._rows[entry] = row

    def rows(self, ledger: Ledger, entries: Iterable[Entry], limit: int) -> list[Row]:
        """For a carrier of `limit` bytes."""
        known = self._rows.get
        return [known(e) or self._row(ledger, e, limit // 4) for e in entries if e.call.kind is not DISCARDED]

    def blocks(self, ledger: Ledger, limit: int) -> tuple[list[str], int, int]:
        """The newest blocks that fit in `limit` bytes, newest first; the position where they end; and their size."""
        entries, size = ledger.known.entries, self._size
        if size < _FEWEST_CALLS:
            return [], len(entries), size
        end, room, kept = len(entries) - len(entries) % size, limit, {}
        for start in range(end - size, -1, -size):
            block = self._blocks.get(start)
            if not block or block.last is not entries[start + size - 1] or (block.running and _has_news(block)):
                stretch = entries[start : start + size]
                running = [entry for entry in stretch if entry.call.end == RUNNING]
                block = _Block(pack_block(self.rows(ledger, stretch, limit)), stretch[-1], running)
                if len(block.text) * _FEWEST_BLOCKS > limit:
                    self._size, self._blocks = size // 2, {}
                    return self.blocks(ledger, limit)
            kept[start] = block
            if (room := room - len(block.text)) < 0:
                break
        self._blocks = kept
        return [block.text for block in kept.values()], end, size

    def _row(self, ledger: Ledger, entry: Entry, limit: int) -> Row:
        call = entry.call
        fields, is_message = ledger.plan.duty(call.kind, call.name).fields, call.kind is MESSAGE
        if is_message:
            arguments = select(call.arguments, [()], limit) if fields.arguments else ""
        else:
            arguments = excerpt(call.arguments, fields.arguments, limit)
        took = None if call.end == RUNNING else call.end - call.start
        result = excerpt(call.result, fields.result, limit)
        row = Row(
            call.span_id or ledger.id, call.start, took, is_message, call.name, call.agent, call.ok, arguments, result
        )
        if took is not None:
            self._rows[entry] = row
        return row


def _has_news(block: _Block) -> bool:
    return any(entry.call.end != RUNNING for entry in block.running)
