"""When a run stops being open, and what may still be missing from it then."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from truepath_analytics.runs.model import Run, State

SECOND = 1_000_000  # The server's own times are in microseconds since 1970.


class Ending(Enum):
    COUNTED = auto()  # its counts add up, so nothing more is coming
    ENDED = auto()  # its workflow or root span has ended, but stragglers may follow
    NONE = auto()  # only silence can close it


@dataclass(frozen=True, slots=True)
class Progress:
    ending: Ending
    pending: bool  # it is known to be waiting: a pause, an unclaimed hand-off, or a workflow that has not ended


@dataclass(frozen=True, slots=True, kw_only=True)
class Waits:
    """In seconds."""

    grace: float = 10
    idle: float = 300

    def state(self, progress: Progress, *, arrived: int, deadline: int | None, now: int) -> tuple[State, int]:
        """The state of a live run whose last span came at `arrived`, and when it next changes (0 for never)."""
        if progress.ending is Ending.COUNTED:
            return "closed", 0
        quiet = arrived + int((self.grace if progress.ending is Ending.ENDED else self.idle) * SECOND)
        if not progress.pending:
            return ("closed", 0) if now >= quiet else ("open", quiet)
        if deadline is None:
            return ("unfinished", 0) if now >= quiet else ("open", quiet)
        # Spans that were only delayed, such as a spool after an outage, get their grace before the run is failed.
        deadline = max(deadline, arrived + int(self.grace * SECOND))
        if now >= deadline:
            return "closed", 0
        return ("unfinished", deadline) if now >= quiet else ("open", min(quiet, deadline))


def in_state(run: Run, progress: Progress, state: State) -> Run:
    """`run` is as it was assembled: closed, and not pending."""
    if state == "open":
        return replace(run, state=state, pending=progress.ending is Ending.NONE)
    if state != "closed":
        return replace(run, state=state, pending=state == "unfinished")
    return replace(run, outcome="failure") if progress.pending else run  # It passed its template's timeout.
