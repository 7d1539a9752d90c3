"""One run's calls in one process. Callers hold `lock`, except to add to `ended`."""

import os
from collections import deque
from threading import RLock
from time import time_ns

from truepath_analytics.fidelity import Gap
from truepath_analytics.fidelity.rules import CallRule, Finding, Repeat
from truepath_analytics.fidelity.shelves import Entry
from truepath_analytics.guard.decisions import Objection, objection
from truepath_analytics.guard.excerpts import excerpt
from truepath_analytics.guard.knowledge import UNHEARD, Knowledge
from truepath_analytics.guard.plan import Duty, Plan
from truepath_analytics.runs.model import Call, Kind

RUNNING = 1 << 62  # the end of a call that has none yet
_SMALL = 512  # A shorter text is kept whole, which is quicker than cutting it down.


def new_id() -> str:
    return os.urandom(6).hex()


class Ledger:
    """Times are microseconds by the wall clock, but always past all that this ledger has heard of."""

    def __init__(self, plan: Plan) -> None:
        self.known = Knowledge(plan.template.process)
        self.plan, self.id, self.lock = plan, new_id(), RLock()
        self.now = 0
        self.finished = False  # the run's own block has ended, so another with its id is a new run
        # The garbage collector can end a generator's step in the middle of a check, so ends wait here for the next.
        self.ended: deque[tuple[Entry, bool, bool, str, int]] = deque()  # ok, paused, result, and when

    def __del__(self) -> None:
        self.known.close()

    def tick(self) -> int:
        self.now = max(time_ns() // 1000, self.now + 1)
        return self.now

    def begin(self, name: str, agent: str, arguments: str, duty: Duty) -> tuple[Entry, list[Objection]]:
        """Enters a call that is about to run, as one that will succeed, and checks it."""
        if self.ended:
            self.settle()
        known = self.known
        entry = known.add(Call(Kind.STEP, name, agent, True, self.tick(), RUNNING, arguments, span_id=self.id))
        objections = []
        try:
            for rule in duty.rules:
                finding = rule.check(known, entry)
                if finding is True and known.missing_until:
                    finding = self._uncounted(rule, entry)
                if finding is not True and finding is not None:
                    objections.append(objection(known, entry, rule, finding))
        except BaseException:
            known.discard(entry)
            raise
        return entry, objections

    def _uncounted(self, rule: CallRule, entry: Entry) -> Finding:
        """A count of the calls that are known says nothing while others are known to be missing."""
        if isinstance(rule, Repeat) and rule.step in self.known.missing_until and rule.applies(self.known, entry):
            return Gap("unknown", f"{rule.step} {UNHEARD.reason}")
        return True

    def said(self, role: str, agent: str, text: str) -> None:
        self.settle()
        now = self.tick()
        self.known.add(Call(Kind.MESSAGE, role, agent, True, now, now, text, span_id=self.id))

    def settle(self) -> None:
        while self.ended:
            entry, ok, paused, result, ended = self.ended.popleft()
            if paused:
                self.known.discard(entry)
                continue
            call = entry.call
            self.now = max(self.now, ended // 1000)
            call.ok, call.end, call.result = ok, self.now, result
            if len(call.arguments) + len(call.result) > _SMALL:
                fields = self.plan.duty(Kind.STEP, call.name).fields
                call.arguments = excerpt(call.arguments, fields.arguments, RUNNING)
                call.result = excerpt(call.result, fields.result, RUNNING)
            self.known.end(entry)
