"""A run's history as one process knows it: the scorer's own, with doubt wherever calls may be missing."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from truepath_analytics.fidelity import Gap, History, Step
from truepath_analytics.fidelity.calls import UNHEARD, count_up_to
from truepath_analytics.fidelity.content import HIDDEN_VALUE
from truepath_analytics.fidelity.entries import MESSAGE, Entry
from truepath_analytics.fidelity.program import Truth
from truepath_analytics.fidelity.shelves import Match, Shelves
from truepath_analytics.fidelity.steps import Process
from truepath_analytics.fidelity.timeline import Ended
from truepath_analytics.runs.model import Call, Kind, Run, precedes

AWAY = Gap("unknown", "a hand-off has not been answered, so what was done there is not known here")
UNSAID = Gap("unknown", "cannot be seen, as no message of this run was given to truepath.message")

RUNNING = 1 << 62  # the end of a call that has none yet
DISCARDED = Kind.PREVENTED  # the kind of a call that did not happen after all

_NO_RUN = Run("")


class Knowledge(History):
    away = False  # whether a hand-off has not been answered
    _longest = 0  # of the calls that have ended

    def __init__(self, process: Process, facts: dict[str, Any]) -> None:
        History.__init__(self, process, _NO_RUN)
        self.ended = Shelves(self.contents)
        self.facts = facts  # `run`, as expressions see it

    def begin(self, call: Call, steps: tuple[str, ...]) -> Entry:
        """Adds a call that is about to run, under those of its steps that rules ask about."""
        position = len(self.entries)
        self.checked = entry = Entry(call, position, position, steps, {})
        self.entries.append(entry)
        self._arguments.append(call.arguments)
        self._results.append("")
        for step in steps:
            self.done.add(step, entry)
            if step in self.process.watchers:  # Otherwise only a failure makes it matter that it was tried.
                self.tried.add(step, entry)
                self._show_to_watchers(step, entry)
        return entry

    def say(self, call: Call, steps: tuple[str, ...]) -> None:
        entry = self.begin(call, steps)
        if (MESSAGE,) not in self.tried.all:  # Rules ask only whether there has been one.
            self.tried.add((MESSAGE,), entry)
        self._file_as_ended(entry)

    def end(self, entry: Entry) -> None:
        """Takes in the end of a call. One that succeeded is nearly always filed where it belongs already."""
        call, watchers = entry.call, self.process.watchers
        if not call.ok or HIDDEN_VALUE in entry.labels.values():
            self.update(entry)
            return
        self._arguments[entry.position], self._results[entry.position] = call.arguments, call.result
        self._file_as_ended(entry)
        for step in entry.steps if watchers else ():
            for watcher in watchers.get(step, ()):
                if entry not in self._untested.get(watcher, ()):  # A `when` has seen it without its result.
                    self.update(entry)

    def _file(self, entry: Entry) -> None:
        History._file(self, entry)
        if entry.call.ok and entry.call.end != RUNNING:
            self._file_as_ended(entry)

    def _file_as_ended(self, entry: Entry) -> None:
        if (took := entry.call.end - entry.call.start) > self._longest:
            self._longest = took
        if self._timelines:
            self._forget()
        for step in entry.steps:
            self.ended.add(step, entry)

    def remove(self, entry: Entry) -> None:
        History.remove(self, entry)
        for step in entry.steps:
            self.ended.remove(step, entry)

    def discard(self, entry: Entry) -> None:
        if entry.steps:
            self.remove(entry)
        entry.steps, entry.call.kind = (), DISCARDED
        while self.entries and self.entries[-1].call.kind is DISCARDED:
            self._pop()

    def merge(self, calls: Iterable[Call]) -> list[Entry]:
        """Adds calls that began at any time, and moves the later ones up to keep the order."""
        self._forget()
        ordered = sorted(calls, key=lambda call: call.start)
        later: list[Entry] = []
        while ordered and self.entries and self.entries[-1].call.start > ordered[0].start:
            self.remove(self.entries[-1])
            later.append(self._pop())
        added = []
        for call in ordered:
            while later and later[-1].call.start <= call.start:
                self._put_back(later.pop())
            added.append(self.add(call))
        while later:
            self._put_back(later.pop())
        return added

    def _pop(self) -> Entry:
        self._arguments.pop()
        self._results.pop()
        return self.entries.pop()

    def _put_back(self, entry: Entry) -> None:
        entry.position = entry.slot = len(self.entries)
        self.entries.append(entry)
        self._arguments.append(entry.call.arguments)
        self._results.append(entry.call.result)
        self._file(entry)

    def note_missing(self, step: str, until: int) -> None:
        self._forget()
        self.missing_until = {**self.missing_until, step: max(until, self.missing_until.get(step, 0))}

    def outstanding(self, entry: Entry | None) -> Gap | None:
        return AWAY if self.away else None

    def unseen(self, step: str) -> Gap | None:
        """The scorer may find the messages in a model's spans, which the guard does not see."""
        return UNSAID if self.process.steps[step].message and not self.of_kind(MESSAGE) else None

    def _preceding(self, entries: Sequence[Entry], entry: Entry) -> Ended:
        """For a `when`, which asks at earlier calls. The scorer's index would have to be made anew each time."""
        long_before = bisect_left(entries, entry.call.start - self._longest, key=lambda each: each.call.start)
        near = entries[long_before : count_up_to(entries, entry)]
        return ((entries, long_before),), [each for each in near if precedes(each.call, entry.call)]

    def applies(self, step: Step, entry: Entry | None, key: Match) -> Truth:
        truth = History.applies(self, step, entry, key)
        if truth is False and step.when and not step.when.reads_own_call:
            for other in step.when.steps:
                if other in self.missing_until:
                    return Gap("unknown", f"{other} {UNHEARD.reason}")
        return truth

    def run_value(self) -> Mapping[str, Any]:
        return self.facts
