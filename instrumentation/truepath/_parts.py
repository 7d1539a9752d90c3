"""Parts of a run: the causal clock and the span count. See "Parts, clocks and counts" in docs/wire-format.md."""

import os
from collections.abc import Mapping
from threading import RLock

from truepath._problems import after_fork

# Keeps a carrier near 2 kB. Parts that fall out of the vector are ordered by time.
MAX_HEARD = 100
PATIENCE_SECONDS = 60.0
DAEMON_PATIENCE_SECONDS = 1.0

_process = object()


def new_part_id() -> str:
    # Too short to be taken for a card number, whichever digits come up.
    return os.urandom(6).hex()


class Part:
    """A stretch of a run inside one process."""

    def __init__(self, heard: Mapping[str, int], part_id: str = "") -> None:
        self.id = part_id or new_part_id()
        self.heard = heard  # replaced, never changed, so that a span can keep the one it started with
        self.tick = self.last_end = self.count = self.open = 0
        self.closed = False
        self.inherited = False  # it continues a part from before a fork
        self.holds: dict[int, float] = {}  # the patience of each
        self._follows = ""
        self._late: Part | None = None
        self._process = _process
        # Re-entrant, because the garbage collector can end a generator's span at any moment.
        self._lock = RLock()

    @property
    def is_ours(self) -> bool:
        return self._process is _process

    def live(self) -> "Part":
        """This part or, once it has closed or the process has forked, the one that takes its new spans."""
        if not self.closed and self._process is _process:
            return self
        late = self._late
        if late is None or late.closed or late._process is not _process:
            # It hears only of this part and the last late one, so that endless background work stays cheap.
            last = late or self
            heard = last.vector()
            heard |= {part: max(tick, heard.get(part, 0)) for part, tick in self.vector().items()}
            if late:
                heard.pop(late._follows, None)
            late = Part(_latest(heard))
            late.inherited, late._follows = not self.is_ours, "" if last is self else last.id
            self._late = late
        return late

    def start(self, *, counted: bool = True) -> "tuple[Part, int, Mapping[str, int]]":
        """Ticks for a span that starts. One that is not `counted` yet joins the count if it ends in time."""
        while True:
            part = self.live()
            with part._lock:
                if not part.closed:
                    part.open += counted
                    part.tick += 1
                    return part, part.tick, part.heard

    def end(self, *, counted: bool = True) -> int:
        """Ticks for a span that ends. Gives 0 if the part has closed without it."""
        with self._lock:
            if self.closed:
                return 0
            self.open -= counted
            self.count += 1
            self.last_end = self.tick = self.tick + 1
            return self.tick

    def is_idle(self, since: int) -> bool:
        """Whether no span is open and none has ended after that tick."""
        return self.last_end == since and not self.open

    def close(self, since: int) -> int:
        """Closes the part if it is still idle, and gives its count; otherwise 0."""
        with self._lock:
            if self.closed or not self.is_idle(since):
                return 0
            self.closed = True
            return self.count

    def vector(self) -> dict[str, int]:
        # A part with no span will never close, so nobody may hear of it.
        return {**self.heard, self.id: self.tick} if self.open or self.count else dict(self.heard)

    def hear(self, vector: Mapping[str, int]) -> None:
        with self._lock:
            heard = dict(self.heard)
            for part, tick in vector.items():
                if part != self.id and tick > heard.get(part, -1):
                    heard.pop(part, None)
                    heard[part] = tick
            self.heard = _latest(heard)


class Hold:
    """Keeps a part open for work that is known but has no span yet, until released or collected.

    The work may never end, so once the part is idle the exporter waits only `patience` seconds for it.
    """

    __slots__ = ("_holds",)

    def __init__(self, part: Part, patience: float | None = None) -> None:
        self._holds = part.live().holds
        self._holds[id(self)] = PATIENCE_SECONDS if patience is None else patience

    def release(self, _cause: object = None) -> None:
        self._holds.pop(id(self), None)

    __del__ = release


def _latest(heard: dict[str, int]) -> dict[str, int]:
    return heard if len(heard) <= MAX_HEARD else dict(list(heard.items())[-MAX_HEARD:])


def _forked() -> None:
    global _process
    _process = object()


after_fork(_forked)
