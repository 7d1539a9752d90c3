"""One run's calls in one process. Callers hold `lock`, except to add to `ended`."""

import os
from collections import deque
from threading import RLock
from time import time_ns
from typing import Any

from truepath_analytics.fidelity import Gap
from truepath_analytics.fidelity.calls import UNHEARD
from truepath_analytics.fidelity.entries import MESSAGE, STEP, Entry
from truepath_analytics.fidelity.findings import Finding
from truepath_analytics.fidelity.rules import CallRule, Repeat
from truepath_analytics.guard.decisions import Objection, objection
from truepath_analytics.guard.excerpts import excerpt
from truepath_analytics.guard.knowledge import RUNNING, Knowledge
from truepath_analytics.guard.plan import Duty, Plan
from truepath_analytics.runs.model import Call

_SMALL = 512  # A shorter text is kept whole, which is quicker than cutting it down.


class Ledger:
    """Times are microseconds by the wall clock, but always past all that this ledger has heard of."""

    id = ""  # given when it first tells of its calls
    now = 0
    finished = False  # the run's own block has ended, so another with its id is a new run

    def __init__(self, plan: Plan, facts: dict[str, Any]) -> None:
        self.plan, self.lock = plan, RLock()
        self.known = Knowledge(plan.template.process, facts)  # up to date only after `settle`
        # The garbage collector can end a generator's step in the middle of a check, so ends wait here for the next.
        self.ended: deque[tuple[Entry, bool, bool, str, int]] = deque()  # ok, paused, the result, and when

    def rename(self) -> None:
        self.id = os.urandom(6).hex()

    def tick(self) -> int:
        now = time_ns() // 1000
        self.now = now = now if now > self.now else self.now + 1
        return now

    def begin(
        self, name: str, agent: str, arguments: str, duty: Duty, blocking: bool
    ) -> tuple[Entry | None, list[Objection]]:
        """Checks a call that is about to run. Unless it is to be blocked, it counts from now as one that succeeds."""
        if self.ended:
            self.settle()
        known, objections, kept = self.known, [], False
        entry = known.begin(Call(STEP, name, agent, True, self.tick(), RUNNING, arguments), duty.remembered)
        try:
            for rule, check in duty.checks:
                finding = check(known, entry)
                if finding is True and known.missing_until:
                    finding = _uncounted(known, rule, entry)
                if finding is not True and finding is not None:
                    objections.append(objection(known, entry, rule, finding))
            kept = bool(duty.remembered) and not (objections and blocking and any(each.stops for each in objections))
        finally:
            if not kept:
                known.discard(entry)
        return entry if kept else None, objections

    def said(self, role: str, agent: str, text: str, duty: Duty) -> None:
        if self.ended:
            self.settle()
        now = self.tick()
        call = Call(MESSAGE, role, agent, True, now, now, text if duty.fields.arguments else "")
        self.known.say(call, duty.remembered)

    def settle(self) -> None:
        while self.ended:
            entry, ok, paused, result, ended = self.ended.popleft()
            if (ended := ended // 1000) > self.now:
                self.now = ended
            call = entry.call
            call.ok, call.end, call.result = ok, self.now, result
            if len(call.arguments) + len(result) > _SMALL:
                fields = self.plan.step_duty(call.name).fields
                call.arguments = excerpt(call.arguments, fields.arguments, RUNNING)
                call.result = excerpt(result, fields.result, RUNNING)
            if paused:
                self.known.discard(entry)
            else:
                self.known.end(entry)


def _uncounted(known: Knowledge, rule: CallRule, entry: Entry) -> Finding:
    """A count of the calls that are known says nothing while others are known to be missing."""
    if isinstance(rule, Repeat) and rule.step in known.missing_until and rule.applies(known, entry):
        return Gap("unknown", f"{rule.step} {UNHEARD.reason}")
    return True
