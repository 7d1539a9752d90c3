"""The calls of one run so far, and the questions that rules ask about them.

The scorer adds a whole run and then checks each call. A guard adds a call that is about to run, checks it, and then
either removes it or updates it when it ends. Either way a question costs the same however long the run is.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from truepath_analytics.fidelity.content import (
    NO_VALUE,
    NOT_CAPTURED,
    Gap,
    Labels,
    Outcome,
    Probe,
    Texts,
    field_probe,
    field_value,
    parse,
)
from truepath_analytics.fidelity.expression import (
    RUN,
    Expression,
    Reader,
    Truth,
    constant,
    read_call,
    read_calls,
    read_value,
)
from truepath_analytics.fidelity.results import Judgements
from truepath_analytics.fidelity.shelves import Entry, Found, Lacking, Match, Shelves, count_before, position_of
from truepath_analytics.fidelity.steps import Process, Step
from truepath_analytics.fidelity.syntax import Path
from truepath_analytics.runs.model import MAX_CLOCK_SKEW_NS, Call, Kind, Run, precedes

NEVER = Gap("never", "had not succeeded")
NO_CALL = Gap("no_call", "needs the call")
SKEWED = Gap("unknown", "is on another host, and the clocks are too close to tell the order")
UNMATCHED = Gap("unknown", "cannot be matched, as a field to compare was not captured, or was cut or masked")
NO_MESSAGES = Gap("unknown", "cannot be seen, as this run's messages were not captured")

Trail = list[tuple[Probe[Any], Hashable]]


class Before(NamedTuple):
    """The latest call sure to precede another, and why a later one might too."""

    entry: Entry | None
    doubt: Gap | None


class Evaluation(NamedTuple):
    truth: Truth
    readers: Sequence[Reader]
    bound: Sequence[Entry]  # the other calls that it read


class History:
    def __init__(self, process: Process, run: Run, texts: tuple[Texts, Texts] | None = None) -> None:
        """`run` gives what is known of the run apart from its calls. With `texts`, content is found by `Call.row`."""
        self.process, self.run = process, run
        self.entries: list[Entry] = []
        self.shelves = Shelves(self.label)
        self.trail: Trail | None = None  # when set, gathers each probe and its outcome
        self.judgements: Judgements = {}
        self._by_row = texts is not None
        self._own_texts: tuple[list[str], list[str]] = ([], [])
        self.arguments, self.results = texts or self._own_texts
        self._labels: Labels = {}
        self._hosts: dict[str, set[str]] = {}  # by step
        self._untested: dict[str, dict[Entry, None]] = {}  # for each `when`, the calls that it has yet to see
        self._doubts: dict[str, Gap] = {}
        self._settled: dict[int, tuple[Entry, int]] = {}
        self._run_value: dict[str, Any] | None = None

    def add(self, call: Call) -> Entry:
        """Adds the next call, in the order of their starts. One in flight is `ok` and ends in the far future."""
        position = len(self.entries)
        entry = Entry(
            call, position, call.row if self._by_row else position, self.process.matching(call.kind, call.name)
        )
        self.entries.append(entry)
        self._own_texts[0].append(call.arguments)
        self._own_texts[1].append(call.result)
        self._file(entry)
        return entry

    def remove(self, entry: Entry) -> None:
        """Takes back a call that did not happen after all."""
        self.shelves.remove(entry)
        for untested in self._untested.values():
            untested.pop(entry, None)

    def update(self, entry: Entry) -> None:
        """Takes in a change to `entry.call`, such as its end, its result or its failure."""
        self.remove(entry)
        entry.labels.clear()
        self._own_texts[0][entry.position], self._own_texts[1][entry.position] = entry.call.arguments, entry.call.result
        self._file(entry)

    def _file(self, entry: Entry) -> None:
        call, add = entry.call, self.shelves.add
        if call.kind is not Kind.STEP:
            add(call.kind, entry)
            if call.kind is Kind.HANDOFF and not call.ok:
                add("unclaimed", entry)
        for step in entry.steps:
            self._hosts.setdefault(step, set()).add(call.host)
            add((step, "tried"), entry)
            if call.ok:
                add((step, "done"), entry)
            for watcher in self.process.watchers.get(step, ()):
                self._untested.setdefault(watcher, {})[entry] = None

    def ask(self, probe: Probe[Outcome]) -> Outcome:
        outcome = probe(self.arguments, self.results, self._labels)
        if self.trail is not None:
            self.trail.append((probe, outcome))
        return outcome

    def label(self, entry: Entry, field: str) -> int:
        if (label := entry.labels.get(field)) is None:
            if entry.call.kind is Kind.MESSAGE:
                return NO_VALUE
            label = entry.labels[field] = self.ask(field_probe(field, entry.slot, _has_result(entry.call)))
        return label

    def value(self, entry: Entry, field: str) -> Any:
        """A field's value, for messages only: no rule may decide by it."""
        result = self.results[entry.slot] if _has_result(entry.call) else None
        return field_value(field, self.arguments[entry.slot], result)

    def like(self, entry: Entry, fields: Sequence[str], lacking: Lacking) -> Match:
        return tuple([(field, self.label(entry, field), lacking) for field in fields]) if fields else ()

    def predecessor_match(self, step: Step, other: str, entry: Entry) -> Match:
        """What a call of `other` must share with this call of `step`."""
        same = step.follows.get(other, ())
        if self.process.steps[other].message:
            return ()
        per = [field for field in step.per if field not in same]
        return self.like(entry, same, "nothing") + self.like(entry, per, "anything")

    def unseen(self, step: str) -> Gap | None:
        """A run that called a model had messages. If it shows none, they were not captured."""
        if self.process.steps[step].message and not self.shelves.all(Kind.MESSAGE) and self.shelves.all(Kind.MODEL):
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
        for handoff in self.shelves.all("unclaimed"):
            if precedes(handoff.call, entry.call) is not False:
                return Gap("unknown", f"the hand-off to {handoff.call.name or 'a later part'} has not reported yet")
            if handoff.position > entry.position:
                break
        return None

    def before(self, step: str, entry: Entry | None, match: Match) -> Before:
        """The latest successful, matching call of a step that precedes this call, or the run's end."""
        latest, doubted, doubt = None, -1, self.unseen(step)
        for entries, sure in self.shelves.find((step, "done"), match):
            for candidate, ordered in self._preceding(step, entries, entry):
                if sure and ordered:
                    latest = candidate if latest is None or candidate.position > latest.position else latest
                    break
                if candidate.position > doubted:
                    doubted, doubt = candidate.position, SKEWED if sure else UNMATCHED
                if not sure:
                    break
        return Before(latest, None if latest and latest.position > doubted else doubt)

    def _preceding(self, step: str, entries: Sequence[Entry], entry: Entry | None) -> Iterator[tuple[Entry, bool]]:
        """Latest first, the calls that precede this one (True) or may (False)."""
        if entry is None:
            yield from ((candidate, True) for candidate in reversed(entries))
            return
        count, call = _count_up_to(entries, entry), entry.call
        if call.host and count < len(entries) and self._hosts[step] != {call.host}:
            for index in range(count, len(entries)):
                candidate = entries[index]
                order = precedes(candidate.call, call)
                if order is None:
                    yield candidate, False
                    break
                if candidate.call.start - call.start >= MAX_CLOCK_SKEW_NS or _heard_of(candidate.call, call):
                    break
        for index in range(count - 1, -1, -1):
            if (order := precedes(entries[index].call, call)) is not False:
                yield entries[index], bool(order)

    def evaluate(
        self,
        expression: Expression,
        step: Step,
        entry: Entry | None,
        key: Match = (),
        as_named: bool = False,
    ) -> Evaluation:
        """Evaluates at a call of `step`, or with no call at the run's end, among the calls that match `key`.

        With `as_named`, a step that the call itself matches stands for it, as in `when`.
        """
        readers: list[Reader] = []
        bound: list[Entry] = []
        for path in expression.paths:
            if path.root == RUN:
                readers.append(self._read_run(path))
                continue
            target: Entry | Gap = entry or NO_CALL
            if path.root in expression.steps:
                itself = entry if as_named and entry and path.root in entry.steps else None
                match = self.predecessor_match(step, path.root, entry) if entry else ()
                if not self.process.steps[path.root].message:
                    match += tuple(part for part in key if all(part[0] != other[0] for other in match))
                if path.keys[:1] == ("calls",):
                    readers.append(self._read_calls(path, entry, match, itself, bound))
                    continue
                found = Before(itself, None) if itself else self.before(path.root, entry, match)
                target = found.doubt or found.entry or NEVER
                bound += [target] if isinstance(target, Entry) else []
            readers.append(
                constant(target) if isinstance(target, Gap) else read_call(path, expression.keys(path), target)
            )
        return Evaluation(self.ask(expression.probe(readers, hypothetical=entry is None)), readers, bound)

    def _read_calls(
        self, path: Path, entry: Entry | None, match: Match, itself: Entry | None, bound: list[Entry]
    ) -> Reader:
        if doubt := self.before(path.root, entry, match).doubt:
            return constant(doubt)
        found = self.shelves.find((path.root, "done"), match)
        if any(next(self._preceding(path.root, entries, entry), None) for entries, sure in found if not sure):
            return constant(UNMATCHED)
        if path.mode == "size" and len(path.keys) == 1:
            return constant(sum(self._count(entries, entry) for entries, sure in found if sure) + bool(itself))
        matching = (entries for entries, sure in found if sure)
        calls = [call for entries in matching for call, order in self._preceding(path.root, entries, entry) if order]
        calls.sort(key=position_of)
        bound += calls
        return read_calls(path, [*calls, itself] if itself else calls)

    def _count(self, entries: Sequence[Entry], entry: Entry | None) -> int:
        """How many of these precede a call: all that began earlier, but for those still running."""
        if entry is None:
            return len(entries)
        earlier = _count_up_to(entries, entry)
        # Calls are asked about in order, so one that had ended by an earlier question need not be tested again.
        last, settled = self._settled.get(id(entries), (entry, 0))
        if last is not entry and not _began_by(last, entry):
            settled = 0
        ended = [precedes(entries[index].call, entry.call) is True for index in range(min(settled, earlier), earlier)]
        settled = earlier - len(ended)
        self._settled[id(entries)] = entry, settled + [*ended, False].index(False)
        return settled + sum(ended)

    def applies(self, step: Step, entry: Entry | None, key: Match) -> Truth:
        """Whether a step's `when` holds: at this call if it reads the call, else at some call that it names."""
        when = step.when
        if when is None:
            return True
        if (entry and when.reads_own_call) or not (when.steps or when.reads_own_call):
            return holds(self.evaluate(when, step, entry, as_named=True).truth)
        for untested in self._untested.pop(step.id, ()):
            if truth := holds(self.evaluate(when, step, untested, as_named=True).truth):
                self.shelves.add((step.id, "due" if truth is True else "perhaps due"), untested)
                if isinstance(truth, Gap):
                    self._doubts[step.id] = truth
        if due := self.shelves.find((step.id, "due"), key):
            return any_sure(due) or Gap("unknown", f"the call that makes {step.id} due {UNMATCHED.reason}")
        return self._doubts[step.id] if self.shelves.find((step.id, "perhaps due"), key) else False

    def _read_run(self, path: Path) -> Reader:
        return read_value(path, self._run())

    def _run(self) -> Mapping[str, Any]:
        if self._run_value is None:
            run = self.run
            attributes = orjson.loads(orjson.dumps(dict(run.attributes), default=str))
            known = {name: getattr(run, name) for name in ("id", "workflow", "task_id", "version", "model")}
            self._run_value = {**attributes, **known, "attributes": attributes, "input": parse(run.input)}
            if not attributes and (run.pending or run.lost):  # the span that holds them has not come
                self._run_value["attributes"] = NOT_CAPTURED
        return self._run_value


def holds(truth: Truth) -> Truth:
    """A `when` that needs something which is not there is false."""
    return False if isinstance(truth, Gap) and truth.kind != "unknown" else truth


def any_sure(found: Found) -> bool:
    return any(sure for _, sure in found)


def _count_up_to(entries: Sequence[Entry], entry: Entry) -> int:
    """How many are listed before a call, or tie with it: instants of a coarse clock precede each other both ways."""
    count, call = count_before(entries, entry.position), entry.call
    if call.start != call.end or count == len(entries):
        return count
    return bisect_left(entries, True, count, key=lambda each: each is not entry and not precedes(each.call, call))


def _has_result(call: Call) -> bool:
    return call.ok and call.kind is Kind.STEP


def _heard_of(later: Call, call: Call) -> bool:
    return bool(later.clock and call.clock and later.clock.knows(call.clock.part, call.clock.start))


def _began_by(first: Entry, second: Entry) -> bool:
    """Whether all that precedes the first call precedes the second."""
    if first.position > second.position:
        return False
    if first.call.clock or second.call.clock:
        return _heard_of(second.call, first.call)
    return first.call.start <= second.call.start
