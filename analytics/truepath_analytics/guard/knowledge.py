"""A run's history as one process knows it: the scorer's own, with doubt wherever calls may be missing."""

from collections.abc import Iterable, Mapping
from typing import Any

from truepath_analytics.fidelity import Gap, History, Step
from truepath_analytics.fidelity.content import HIDDEN_VALUE, Texts
from truepath_analytics.fidelity.expression import Reader, Truth, constant
from truepath_analytics.fidelity.history import Before
from truepath_analytics.fidelity.shelves import Entry, Match
from truepath_analytics.fidelity.steps import Process
from truepath_analytics.fidelity.syntax import Path
from truepath_analytics.runs.model import Call, Kind, Run

UNHEARD = Gap("unknown", "may have been called in a part of the run that this process has not been told about")
AWAY = Gap("unknown", "a hand-off has not been answered, so what was done there is not known here")
UNSAID = Gap("unknown", "cannot be seen, as no message of this run was given to truepath.message")

RUNNING = 1 << 62  # the end of a call that has none yet


class Knowledge(History):
    def __init__(self, process: Process, run: Run, texts: tuple[Texts, Texts] | None = None) -> None:
        super().__init__(process, run, texts)
        self.facts: dict[str, Any] = {}  # `run`, as expressions see it
        self.missing_until: dict[str, int] = {}  # by step: calls that began by then may be missing
        self.away = False  # whether a hand-off has not been answered

    def end(self, entry: Entry) -> None:
        """Takes in the end of a call. One that succeeded is nearly always filed where it belongs already."""
        watched = not self.process.watchers.keys().isdisjoint(entry.steps)
        if watched or not entry.call.ok or HIDDEN_VALUE in entry.labels.values():
            self.update(entry)
        else:
            self._own_texts[0][entry.position] = entry.call.arguments
            self._own_texts[1][entry.position] = entry.call.result

    def discard(self, entry: Entry) -> None:
        self.remove(entry)
        entry.steps, entry.call.kind = (), Kind.PREVENTED
        while self.entries and self.entries[-1].call.kind is Kind.PREVENTED:
            self._pop()

    def merge(self, calls: Iterable[Call]) -> list[Entry]:
        """Adds calls that began at any time, and moves the later ones up to keep the order."""
        ordered = sorted(calls, key=lambda call: call.start)
        later: list[Entry] = []
        while ordered and self.entries and self.entries[-1].call.start > ordered[0].start:
            self.remove(self.entries[-1])
            later.append(self._pop())
        self._settled.clear()
        added = []
        for call in ordered:
            while later and later[-1].call.start <= call.start:
                self._put_back(later.pop())
            added.append(self.add(call))
        while later:
            self._put_back(later.pop())
        return added

    def _pop(self) -> Entry:
        for texts in self._own_texts:
            texts.pop()
        return self.entries.pop()

    def _put_back(self, entry: Entry) -> None:
        entry.position = entry.slot = len(self.entries)
        self.entries.append(entry)
        self._own_texts[0].append(entry.call.arguments)
        self._own_texts[1].append(entry.call.result)
        self._file(entry)

    def close(self) -> None:
        """Breaks the cycles, so that memory comes back now and not at some later collection."""
        for entry in self.entries:
            entry.filed.clear()
        vars(self).clear()

    def outstanding(self, entry: Entry | None) -> Gap | None:
        return AWAY if self.away else None

    def unseen(self, step: str) -> Gap | None:
        """The scorer may find the messages in a model's spans, which the guard does not see."""
        return UNSAID if self.process.steps[step].message and not self.shelves.all(Kind.MESSAGE) else None

    def before(self, step: str, entry: Entry | None, match: Match) -> Before:
        found = History.before(self, step, entry, match)
        if step in self.missing_until and not (found.entry and found.entry.call.start > self.missing_until[step]):
            return Before(found.entry, UNHEARD)
        return found

    def _read_calls(
        self, path: Path, entry: Entry | None, match: Match, itself: Entry | None, bound: list[Entry]
    ) -> Reader:
        if path.root in self.missing_until:
            return constant(UNHEARD)
        return History._read_calls(self, path, entry, match, itself, bound)

    def applies(self, step: Step, entry: Entry | None, key: Match) -> Truth:
        truth = History.applies(self, step, entry, key)
        if truth is False and step.when and not step.when.reads_own_call:
            for other in step.when.steps:
                if other in self.missing_until:
                    return Gap("unknown", f"{other} {UNHEARD.reason}")
        return truth

    def _run(self) -> Mapping[str, Any]:
        return self.facts
