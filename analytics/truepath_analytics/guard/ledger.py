"""One run's calls in one process. Callers hold `lock`, except to add to `ended`."""

import os
from collections import deque
from threading import RLock
from time import time_ns
from typing import Any

from truepath_analytics.fidelity import Gap
from truepath_analytics.fidelity.rules import CallRule, Finding, Repeat
from truepath_analytics.fidelity.shelves import Entry
from truepath_analytics.guard.decisions import Objection, objection
from truepath_analytics.guard.excerpts import excerpt
from truepath_analytics.guard.knowledge import RUNNING, UNHEARD, Knowledge
from truepath_analytics.guard.plan import Duty, Plan
from truepath_analytics.guard.shortcut import Keys, Shortcut, keys_of
from truepath_analytics.runs.model import Call, Kind, Run

_STEP = Kind.STEP
_SMALL = 512  # A shorter text is kept whole, which is quicker than cutting it down.

Begun = tuple[Call, Duty, Keys]


class Ledger:
    """Times are microseconds by the wall clock, but always past all that this ledger has heard of."""

    id = ""  # given when it first tells of its calls
    now = 0
    finished = False  # the run's own block has ended, so another with its id is a new run
    _known: Knowledge | None = None

    def __init__(self, plan: Plan, facts: dict[str, Any]) -> None:
        self.plan, self.lock, self.facts = plan, RLock(), facts
        self.shortcut: Shortcut | None = Shortcut()  # None once it would not have all the calls
        # The garbage collector can end a generator's step in the middle of a check, so ends wait here for the next.
        self.ended: deque[tuple[Begun, bool, bool, str, int]] = deque()  # ok, paused, the result, and when
        self._unfiled: dict[int, Call] = {}  # by their starts
        self._running: dict[int, Entry] = {}

    def __del__(self) -> None:
        if self._known:
            self._known.close()

    @property
    def known(self) -> Knowledge:
        """All its calls, filed. That is put off until here, as the shortcut spares most runs the work."""
        self._settle()
        if self._known is None:
            self._known = Knowledge(self.plan.template.process, Run(""))
            self._known.facts = self.facts
        for call in self._unfiled.values():
            entry = self._known.add(call)
            if call.end == RUNNING:
                self._running[call.start] = entry
        self._unfiled.clear()
        return self._known

    def rename(self) -> None:
        self.id = os.urandom(6).hex()

    def tick(self) -> int:
        now = time_ns() // 1000
        self.now = now = now if now > self.now else self.now + 1
        return now

    def begin(
        self, name: str, agent: str, arguments: str, duty: Duty, blocking: bool
    ) -> tuple[Begun | None, list[Objection]]:
        """Checks a call that is about to run. Unless it is to be blocked, it counts from now as one that succeeds."""
        if self.ended:
            self._settle()
        call = Call(_STEP, name, agent, True, self.tick(), RUNNING, arguments)
        shortcut, objections = self.shortcut, []
        keys = keys_of(duty, arguments) if shortcut else []
        if not duty.rules or (shortcut and shortcut.clears(self.plan, duty, call, keys, self.facts)):
            if not duty.remembered:
                return None, []
            self._unfiled[call.start] = call
        else:
            known, kept = self.known, False
            entry = known.add(call)
            try:
                objections = self._check(known, entry, duty)
                kept = duty.remembered and not (blocking and any(each.stops for each in objections))
            finally:
                if not kept:
                    known.discard(entry)
            if not kept:
                return None, objections
            self._running[call.start] = entry
        if shortcut and not shortcut.add(duty, call, keys):
            self.shortcut = None
        return (call, duty, keys), objections

    def said(self, role: str, agent: str, text: str, duty: Duty) -> None:
        self._settle()
        now = self.tick()
        call = self._unfiled[now] = Call(Kind.MESSAGE, role, agent, True, now, now, text if duty.fields[0] else "")
        self.note_ended(call, duty)

    def note_ended(self, call: Call, duty: Duty) -> None:
        """Tells the shortcut of a call that did not pass through `begin`."""
        keys = keys_of(duty, call.arguments)
        if self.shortcut and call.end != RUNNING and self.shortcut.add(duty, call, keys):
            self.shortcut.end(duty, call, keys, happened=True)
        else:
            self.shortcut = None

    def _check(self, known: Knowledge, entry: Entry, duty: Duty) -> list[Objection]:
        objections = []
        for rule in duty.rules:
            finding = rule.check(known, entry)
            if finding is True and known.missing_until:
                finding = _uncounted(known, rule, entry)
            if finding is not True and finding is not None:
                objections.append(objection(known, entry, rule, finding))
        return objections

    def _settle(self) -> None:
        while self.ended:
            (call, duty, keys), ok, paused, result, ended = self.ended.popleft()
            if (ended := ended // 1000) > self.now:
                self.now = ended
            call.ok, call.end, call.result = ok, self.now, result
            if len(call.arguments) + len(call.result) > _SMALL:
                call.arguments = excerpt(call.arguments, duty.fields.arguments, RUNNING)
                call.result = excerpt(call.result, duty.fields.result, RUNNING)
            if self.shortcut:
                self.shortcut.end(duty, call, keys, not paused)
            if self._known and (entry := self._running.pop(call.start, None)):
                (self._known.discard if paused else self._known.end)(entry)
            elif paused:
                del self._unfiled[call.start]


def _uncounted(known: Knowledge, rule: CallRule, entry: Entry) -> Finding:
    """A count of the calls that are known says nothing while others are known to be missing."""
    if isinstance(rule, Repeat) and rule.step in known.missing_until and rule.applies(known, entry):
        return Gap("unknown", f"{rule.step} {UNHEARD.reason}")
    return True
