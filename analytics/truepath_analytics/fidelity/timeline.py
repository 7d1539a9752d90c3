"""Which of many calls had ended when another began, without testing each of them."""

from bisect import bisect_left
from collections.abc import Sequence
from copy import copy
from itertools import accumulate

from truepath_analytics.fidelity.entries import Entry, position_of
from truepath_analytics.runs.model import Call, precedes

_CHAINS_TRIED = 8


# Some calls, in no order: so many from the start of each list, and a few others.
Ended = tuple[Sequence[tuple[Sequence[Entry], int]], Sequence[Entry]]


class Timeline:
    """The calls in chains. Whatever one call of a chain precedes, the earlier ones precede too."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._chains: list[list[Entry]] = []
        for entry in sorted(entries, key=lambda each: each.call.end):
            fitting = (
                chain for chain in self._chains[: -_CHAINS_TRIED - 1 : -1] if _ends_first(chain[-1].call, entry.call)
            )
            if chain := next(fitting, None):
                chain.append(entry)
            else:
                self._chains.append([entry])
        self._latest = [list(accumulate(chain, _later)) for chain in self._chains]
        self._ranks = {entry: rank for chain in self._chains for rank, entry in enumerate(chain)}
        # If any call follows another, so does the last to begin in its part of the run.
        lasts = {(entry.call.host, entry.call.clock and entry.call.clock.part): entry for entry in entries}
        self.last_to_begin = sorted(lasts.values(), key=position_of)

    def ended(self, entry: Entry, limit: int) -> tuple[Ended, Entry | None, bool] | None:
        """The calls that precede this one, the latest of them, and whether skewed clocks leave any other in doubt.

        None if one of them is listed after the position `limit`, where the order of the run contradicts the clocks.
        """
        heads: list[tuple[Sequence[Entry], int]] = []
        others: list[Entry] = []
        latest: list[Entry] = []
        skewed = False
        twin, rank = copy(entry.call), self._ranks.get(entry)  # No call precedes itself, which would break a chain.
        for chain, latest_so_far in zip(self._chains, self._latest, strict=True):
            count = bisect_left(chain, True, key=lambda each: not precedes(each.call, twin))
            skewed |= count < len(chain) and precedes(chain[count].call, twin) is None
            if rank is not None and rank < count and chain[rank] is entry:
                others, count = chain[rank + 1 : count], rank
            if count:
                heads.append((chain, count))
                latest.append(latest_so_far[count - 1])
        last = max(latest + others, key=position_of, default=None)
        return None if last and last.position > limit else ((heads, others), last, skewed)


def _later(first: Entry, second: Entry) -> Entry:
    return first if first.position > second.position else second


def _ends_first(first: Call, second: Call) -> bool:
    """Given that it does by the time of day."""
    if not (first.clock and second.clock):
        return first.clock is second.clock and first.host == second.host
    if first.clock.part == second.clock.part:
        return first.clock.end <= second.clock.end
    return first.host == second.host and second.clock.knows(first.clock.part, first.clock.end)
