"""Empties the outbox: grouped, in order, and retried until each destination has each message."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from truepath_analytics.alerts.destinations import Destination
from truepath_analytics.alerts.messages import compose
from truepath_analytics.alerts.records import NOTICE, NOTICES, IncidentBook, Notice
from truepath_collector.store.documents import Documents

log = logging.getLogger("truepath")

GATHER_SECONDS = 1.0  # a first alert waits this long for others
FIRST_GAP, LONGEST_GAP = 10.0, 300.0  # between messages of one kind; it doubles for as long as a storm lasts
FIRST_RETRY, LONGEST_RETRY = 1.0, 60.0


@dataclass(slots=True)
class _Pace:
    sent: dict[str, tuple[float, float]] = field(default_factory=dict)  # event → when the next may go, and that gap
    retry_at: float = 0.0
    retry_gap: float = 0.0


class NotifyJob:
    def __init__(
        self,
        documents: Documents,
        destinations: Sequence[Destination],
        console: str,
        footer: str = "",
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._documents, self._console, self._footer, self._clock = documents, console, footer, clock
        self._paces = {destination: _Pace() for destination in destinations}
        self._waiting = True

    def wake(self) -> None:
        """There are new notices. Until then, an empty outbox is not read again."""
        self._waiting = True

    def __call__(self) -> None:
        if not self._waiting:
            return
        self._waiting, notices = False, None
        try:
            notices = IncidentBook(self._documents).notices()
            for destination, pace in self._paces.items():
                self._deliver(destination, pace, notices)
            # Those that only waited for a destination which has since been taken away.
            self._documents.put({(NOTICE, key): None for key, notice in notices.items() if self._is_done(notice)})
        finally:
            if notices != {}:
                self._waiting = True

    def _is_done(self, notice: Notice) -> bool:
        return all(destination.key in notice.delivered for destination in self._paces)

    def _deliver(self, destination: Destination, pace: _Pace, notices: dict[str, Notice]) -> None:
        now = self._clock()
        if now < pace.retry_at:
            return
        for group in _groups(destination, notices):
            first = notices[group[0]]
            allowed, gap = pace.sent.get(first.event, (0.0, 0.0))
            if not destination.is_pager and (now < allowed or 0 <= now - first.at < GATHER_SECONDS):
                continue
            incidents = list({notices[key].incident.id: notices[key].incident for key in group}.values())
            if problem := destination.send(compose(first.event, incidents, self._console, self._footer)):
                if not pace.retry_gap:
                    log.warning("Could not notify %s: %s. Retrying until it works.", destination.name, problem)
                pace.retry_gap = min(max(FIRST_RETRY, 2 * pace.retry_gap), LONGEST_RETRY)
                pace.retry_at = self._clock() + pace.retry_gap
                return
            if pace.retry_gap:
                log.info("Notified %s, which works again.", destination.name)
            gap = min(2 * gap, LONGEST_GAP) if first.at < allowed and len(group) > 1 else FIRST_GAP
            pace.retry_gap, pace.sent[first.event] = 0.0, (now + gap, gap)
            for key in group:
                notices[key].delivered.append(destination.key)
            done = {key for key in group if self._is_done(notices[key])}
            self._documents.put(
                {
                    (NOTICE, key): None if key in done else NOTICES.dump_python(notices[key], mode="json")
                    for key in group
                }
            )
            for key in done:
                del notices[key]


def _groups(destination: Destination, notices: dict[str, Notice]) -> list[list[str]]:
    """The notices that can go now, by message. None overtakes another kind of news about its workflow."""
    pending = {key: notice for key, notice in notices.items() if destination.key not in notice.delivered}
    if destination.is_pager:
        return [[key] for key in pending]
    groups: dict[str, list[str]] = {}
    next_event: dict[str, str | None] = {}
    for key, notice in pending.items():
        if next_event.setdefault(notice.incident.workflow, notice.event) == notice.event:
            groups.setdefault(notice.event, []).append(key)
        else:
            next_event[notice.incident.workflow] = None
    return list(groups.values())
