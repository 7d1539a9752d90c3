"""The calls of one run so far, and which of them come before which.

The scorer adds a whole run and then checks each call. A guard adds a call that is about to run, checks it, and then
either removes it or updates it when it ends. Either way a question costs the same however long the run is.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence

from truepath_analytics.fidelity.content import Gap, Texts
from truepath_analytics.fidelity.entries import MESSAGE, STEP, Contents, Entry, Trail, count_before
from truepath_analytics.fidelity.shelves import Found, Lacking, Match, Shelves
from truepath_analytics.fidelity.steps import Process, Step
from truepath_analytics.fidelity.timeline import Ended, Timeline
from truepath_analytics.runs.model import MAX_CLOCK_SKEW_NS, Call, Kind, Run, precedes

SKEWED = Gap("unknown", "is on another host, and the clocks are too close to tell the order")
UNMATCHED = Gap("unknown", "cannot be matched, as a field to compare was not captured, or was cut or masked")
NO_MESSAGES = Gap("unknown", "cannot be seen, as this run's messages were not captured")
UNHEARD = Gap("unknown", "may have been called in a part of the run that this process has not been told about")

FEW = 8  # So many calls are quicker to go through than to index.

Before = tuple[Entry | None, Gap | None]  # the latest call sure to precede another, and why a later one might too

_UNCLAIMED = ("unclaimed",)
_NOT_ASKED: tuple[Entry | None, Step | None, str, Before] = None, None, "", (None, None)


class Calls:
    # Only a guard sets these.
    missing_until: Mapping[str, int] = {}  # by step: a carrier may have left out calls that began by then
    checked: Entry | None = None  # the call that is about to run, which all that have ended precede

    def __init__(
        self, process: Process, run: Run, texts: tuple[Texts, Texts] | None = None, trail: Trail | None = None
    ) -> None:
        """`run` gives what is known of the run apart from its calls. With `texts`, content is found by `Call.row`."""
        self.process, self.run = process, run
        self.entries: list[Entry] = []
        self._by_row = texts is not None
        self._arguments: list[str] = []
        self._results: list[str] = []
        self.contents = contents = Contents(*(texts or (self._arguments, self._results)), trail)
        self.tried = Shelves(contents)  # by step; and all that is not a step, by its kind
        self.done = self.ended = Shelves(contents)  # A guard's calls in flight are done, but have not ended.
        self._untested: dict[str, dict[Entry, None]] = {}  # for each `when`, the calls that it has yet to see
        self._asked = _NOT_ASKED
        self._hosts: dict[str, set[str]] = {}
        self._timelines: dict[int, Timeline] = {}

    def add(self, call: Call) -> Entry:
        """Adds the next call, in the order of their starts. One in flight is `ok` and ends in the far future."""
        self.extend((call,))
        return self.entries[-1]

    def extend(self, calls: Iterable[Call]) -> None:
        self._forget()
        entries, matching, by_row = self.entries, self.process.matching, self._by_row
        for call in calls:
            slot = position = len(entries)
            if by_row:
                slot = call.row
            else:
                self._arguments.append(call.arguments)
                self._results.append(call.result)
            entries.append(entry := Entry(call, position, slot, matching(call.kind, call.name), {}))
            self._file(entry)

    def remove(self, entry: Entry) -> None:
        """Takes back a call that did not happen after all."""
        self._forget()
        if entry.call.kind is not STEP:
            self.tried.remove((entry.call.kind,), entry)
            self.tried.remove(_UNCLAIMED, entry)
        for step in entry.steps:
            self.tried.remove(step, entry)
            self.done.remove(step, entry)
            for watcher in self.process.watchers.get(step, ()):
                self._untested.get(watcher, {}).pop(entry, None)
                self.tried.remove((watcher, True), entry)
                self.tried.remove((watcher, False), entry)

    def update(self, entry: Entry) -> None:
        """Takes in a change to `entry.call`, such as its end, its result or its failure."""
        self.remove(entry)
        entry.labels.clear()
        self._arguments[entry.position], self._results[entry.position] = entry.call.arguments, entry.call.result
        self._file(entry)

    def _forget(self) -> None:
        """What was worked out from the calls so far."""
        self._asked = _NOT_ASKED
        if self._timelines or self._hosts:
            self._timelines, self._hosts = {}, {}

    def _file(self, entry: Entry) -> None:
        call = entry.call
        if call.kind is not STEP:
            self.tried.add((call.kind,), entry)
            if not call.ok and call.kind is Kind.HANDOFF:
                self.tried.add(_UNCLAIMED, entry)
        for step in entry.steps:
            self.tried.add(step, entry)
            if call.ok:
                self.done.add(step, entry)
            if step in self.process.watchers:
                self._show_to_watchers(step, entry)

    def _show_to_watchers(self, step: str, entry: Entry) -> None:
        for watcher in self.process.watchers[step]:
            self._untested.setdefault(watcher, {})[entry] = None

    def of_kind(self, kind: Kind) -> Sequence[Entry]:
        """Any kind but steps."""
        return self.tried.all.get((kind,), ())

    def like(self, entry: Entry, fields: Sequence[str], lacking: Lacking) -> Match:
        match: Match = ()
        labels = entry.labels
        for field in fields:
            match += ((field, labels[field] if field in labels else self.contents.label(entry, field), lacking),)
        return match

    def predecessor_match(self, step: Step, other: str, entry: Entry) -> Match:
        """What a call of `other` must share with this call of `step`."""
        match: Match = ()
        labels = entry.labels
        for field, lacking in step.shares[other] if other in step.shares else self.process.shared(step, other):
            match += ((field, labels[field] if field in labels else self.contents.label(entry, field), lacking),)
        return match

    def unseen(self, step: str) -> Gap | None:
        """A run that called a model had messages. If it shows none, they were not captured."""
        if self.process.steps[step].message and not self.of_kind(MESSAGE) and self.of_kind(Kind.MODEL):
            return NO_MESSAGES
        return None

    def outstanding(self, entry: Entry | None) -> Gap | None:
        """Why a span that we lack might lie before this call, or anywhere."""
        if self.run.lost:
            return Gap("unknown", "some of the run's spans were lost")
        if not self.run.pending:
            return None
        if entry is None:
            return Gap("unknown", "the run has not finished")
        for handoff in self.tried.on(_UNCLAIMED):
            if precedes(handoff.call, entry.call) is not False:
                return Gap("unknown", f"the hand-off to {handoff.call.name or 'a later part'} has not reported yet")
            if handoff.position > entry.position:
                break
        return None

    def predecessor(self, step: Step, other: str, entry: Entry) -> Before:
        """The call of `other` that this call of `step` follows. A step's rules often ask in turn for the same one."""
        asked = self._asked
        if asked[0] is entry and asked[1] is step and asked[2] == other:
            return asked[3]
        is_keyed = step.shares.get(other) != ()
        found = self.before(other, entry, self.predecessor_match(step, other, entry) if is_keyed else ())
        self._asked = entry, step, other, found
        return found

    def before(self, step: str, entry: Entry | None, match: Match) -> Before:
        """The latest successful, matching call of a step that precedes this call, or the run's end."""
        found = self.ended.find(step, match)
        if len(found) == 1 and found[0][1] and step not in self.missing_until:
            entries = found[0][0]
            last = entries[-1]
            if entry is self.checked or (entry and last.position < entry.position and precedes(last.call, entry.call)):
                return last, None
            latest, possible = self.latest(step, entries, entry)
            return latest, SKEWED if possible else None
        latest, doubt = self._before_among(step, found, entry) if found else (None, self.unseen(step))
        if step in self.missing_until and not (latest and latest.call.start > self.missing_until[step]):
            return latest, UNHEARD
        return latest, doubt

    def _before_among(self, step: str, found: Found, entry: Entry | None) -> Before:
        latest, doubted, doubt = None, -1, None
        for entries, sure in found:
            certain, possible = self.latest(step, entries, entry)
            if not sure:
                certain, possible = None, possible or certain
            if certain and not (latest and latest.position > certain.position):
                latest = certain
            if possible and possible.position > doubted:
                doubted, doubt = possible.position, SKEWED if sure else UNMATCHED
        return latest, None if latest and latest.position > doubted else doubt

    def latest(self, step: str, entries: Sequence[Entry], entry: Entry | None) -> tuple[Entry | None, Entry | None]:
        """The last of these calls of a step that precedes this call, and the last after it that may."""
        if entry is None:
            return entries[-1], None
        count, call, possible = count_up_to(entries, entry), entry.call, None
        if call.host and count < len(entries):
            possible = self._later_but_skewed(step, entries, count, call)
        for index in range(count - 1, -1, -1):
            candidate = entries[index]
            if order := precedes(candidate.call, call):
                return candidate, possible
            if order is None:
                possible = possible or candidate
            elif count - index == FEW and (told := self.timeline(entries).ended(entry, entries[count - 1].position)):
                _, certain, skewed = told
                if not skewed:
                    return certain, possible
        return None, possible

    def _later_but_skewed(self, step: str, entries: Sequence[Entry], start: int, call: Call) -> Entry | None:
        if step not in self._hosts:
            self._hosts[step] = {each.call.host for each in self.tried.on(step)}
        for index in range(start, len(entries)) if self._hosts[step] != {call.host} else ():
            later = entries[index].call
            if precedes(later, call) is None:
                return entries[index]
            heard = later.clock and call.clock and later.clock.knows(call.clock.part, call.clock.start)
            if heard or later.start - call.start >= MAX_CLOCK_SKEW_NS:
                break
        return None

    def preceding(self, entries: Sequence[Entry], entry: Entry | None) -> Ended:
        """Those of these calls that are sure to precede this one."""
        if entry is None or entry is self.checked:
            return ((entries, len(entries)),), ()
        return self._preceding(entries, entry)

    def _preceding(self, entries: Sequence[Entry], entry: Entry) -> Ended:
        count = count_up_to(entries, entry)
        if count > FEW and (told := self.timeline(entries).ended(entry, entries[count - 1].position)):
            return told[0]
        return (), [each for each in entries[:count] if precedes(each.call, entry.call)]

    def timeline(self, entries: Sequence[Entry]) -> Timeline:
        """Of a shelf's calls."""
        if id(entries) not in self._timelines:
            self._timelines[id(entries)] = Timeline(entries)
        return self._timelines[id(entries)]


def count_up_to(entries: Sequence[Entry], entry: Entry) -> int:
    """How many are listed before a call, or tie with it: instants of a coarse clock precede each other both ways."""
    count, call = count_before(entries, entry.position), entry.call
    if call.start != call.end or count == len(entries):
        return count
    return bisect_left(entries, True, count, key=lambda each: each is not entry and not precedes(each.call, call))
