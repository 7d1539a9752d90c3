"""When each run must be looked at again if no span comes, in microseconds since 1970."""

import heapq
from collections.abc import Iterable


class Dues:
    def __init__(self, dues: Iterable[tuple[str, int]] = ()) -> None:
        self._due: dict[str, int] = {}
        self._soonest: list[tuple[int, str]] = []  # a heap, which also holds the times that were replaced
        self.update(dues)

    def __bool__(self) -> bool:
        return bool(self._due)

    def update(self, dues: Iterable[tuple[str, int]]) -> None:
        """0 is never."""
        for run_id, due in dues:
            if not due:
                self._due.pop(run_id, None)
            elif self._due.get(run_id) != due:
                self._due[run_id] = due
                heapq.heappush(self._soonest, (due, run_id))

    def take(self, now: int, most: int) -> list[str]:
        """Those whose time has come, soonest first."""
        taken: list[str] = []
        while self._soonest and self._soonest[0][0] <= now and len(taken) < most:
            due, run_id = heapq.heappop(self._soonest)
            if self._due.get(run_id) == due:
                del self._due[run_id]
                taken.append(run_id)
        return taken
