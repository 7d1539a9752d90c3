"""A run's calls as expressions see them: which call each name stands for, and whether a `when` holds."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Any

import orjson

from truepath_analytics.fidelity.calls import FEW, UNMATCHED, Calls, count_up_to
from truepath_analytics.fidelity.content import NOT_CAPTURED, Gap, parse
from truepath_analytics.fidelity.entries import Entry, position_of
from truepath_analytics.fidelity.expression import Expression, Truth
from truepath_analytics.fidelity.results import Judgements
from truepath_analytics.fidelity.shelves import Found, Match, any_sure
from truepath_analytics.fidelity.sources import Reader, Source
from truepath_analytics.fidelity.steps import Step
from truepath_analytics.runs.model import precedes

_NEVER: Reader = None, Gap("never", "had not succeeded")
_NO_CALL: Reader = None, Gap("no_call", "needs the call")


class History(Calls):
    judgements: Judgements = {}  # noqa: RUF012 - this and the next are replaced, never changed
    _doubts: Mapping[str, Gap] = {}
    _witnesses: "dict[tuple[Source, int], _Witnesses] | None" = None
    _run_value: dict[str, Any] | None = None

    def evaluate(
        self, expression: Expression, step: Step, entry: Entry | None, key: Match = (), as_named: bool = False
    ) -> Truth:
        """Evaluates at a call of `step`, or with no call at the run's end, among the calls that match `key`.

        With `as_named`, a step that the call itself matches stands for it, as in `when`.
        """
        readers = self.readers(expression, step, entry, key, as_named, False)
        return self.contents.ask(expression.is_true if entry else expression.could_be_true, readers)

    def readers(
        self, expression: Expression, step: Step, entry: Entry | None, key: Match, as_named: bool, in_full: bool
    ) -> list[Reader]:
        """For each of its paths. Unless `in_full`, a list may leave out calls that cannot change the answer."""
        readers: list[Reader] = []
        for source in expression.sources:
            if not (other := source.step):
                if source.is_run:
                    readers.append((None, source.of_value(self.run_value())))
                else:
                    readers.append((source.read, entry) if entry else _NO_CALL)
                continue
            itself = entry if as_named and entry and other in entry.steps else None
            if itself and not source.is_calls:
                readers.append((source.read, itself))
                continue
            match = self.predecessor_match(step, other, entry) if entry else ()
            if key and not self.process.steps[other].message:
                match = _joined(match, key)
            if source.is_calls:
                readers.append(self.read_calls(source, entry, match, itself, in_full))
            else:
                found, doubt = self.before(other, entry, match)
                readers.append((None, doubt) if doubt else (source.read, found) if found else _NEVER)
        return readers

    def read_calls(
        self, source: Source, entry: Entry | None, match: Match, itself: Entry | None, in_full: bool
    ) -> Reader:
        if not (found := self.ended.find(source.step, match)):
            if doubt := self.unseen(source.step):
                return None, doubt
            if not itself:
                return source.of_no_calls
        elif doubt := self._doubt_about_calls(source.step, found, entry):
            return None, doubt
        calls: list[Entry] = []
        count = int(itself is not None)
        for entries, sure in found:
            if sure and source.counts:
                count += self.preceding(entries, entry).count_all()
            elif sure and (in_full or len(entries) <= FEW):
                calls += self.preceding(entries, entry).listed()
            elif sure:
                calls += self._enough(source, entries, entry)
        if source.counts:
            return None, count
        calls.sort(key=position_of)
        return source.read_list, [*calls, itself] if itself else calls

    def _doubt_about_calls(self, step: str, found: Found, entry: Entry | None) -> Gap | None:
        if doubt := self._before_among(step, found, entry)[1]:
            return doubt
        for entries, sure in found:
            if not sure and any(self.latest(step, entries, entry)):
                return UNMATCHED
        return None

    def _enough(self, source: Source, entries: Sequence[Entry], entry: Entry | None) -> list[Entry]:
        """Of the many calls that precede this one, as few as give the same answer."""
        if source.first is not None or source.last is not None:
            places = range(count_up_to(entries, entry) if entry else len(entries))
            calls = map(entries.__getitem__, places if source.last is None else reversed(places))
            preceding = (each for each in calls if entry is None or precedes(each.call, entry.call))
            return list(islice(preceding, source.first if source.last is None else source.last))
        ended = self.preceding(entries, entry)
        if not source.sort_of:
            return ended.listed()
        self._witnesses = known = self._witnesses or {}
        witnesses = list(ended.others)
        for head, count in ended.heads:
            if (each := known.get((source, id(head)))) is None:
                each = known[source, id(head)] = _Witnesses(head)
            witnesses += each.among(count, source, self)
        return witnesses

    def applies(self, step: Step, entry: Entry | None, key: Match) -> Truth:
        """Whether a step's `when` holds: at this call if it reads the call, else at some call that it names."""
        when = step.when
        if when is None:
            return True
        if (entry and when.reads_own_call) or not (when.steps or when.reads_own_call):
            return holds(self.evaluate(when, step, entry, (), True))
        for untested in self._untested.pop(step.id, ()):
            if truth := holds(self.evaluate(when, step, untested, (), True)):
                self.tried.add((step.id, truth is True), untested)
                if isinstance(truth, Gap):
                    self._doubts = {**self._doubts, step.id: truth}
        if due := self.tried.find((step.id, True), key):
            return any_sure(due) or Gap("unknown", f"the call that makes {step.id} due {UNMATCHED.reason}")
        return self._doubts[step.id] if self.tried.find((step.id, False), key) else False

    def run_value(self) -> Mapping[str, Any]:
        """`run`, as expressions see it."""
        if self._run_value is None:
            run = self.run
            attributes = orjson.loads(orjson.dumps(dict(run.attributes), default=str))
            known = {name: getattr(run, name) for name in ("id", "workflow", "task_id", "version", "model")}
            self._run_value = {**attributes, **known, "attributes": attributes, "input": parse(run.input)}
            if not attributes and (run.pending or run.lost):  # the span that holds them has not come
                self._run_value["attributes"] = NOT_CAPTURED
        return self._run_value


class _Witnesses:
    """To `all` and `exists`, calls that give the same answer are as good as one. This finds the first of each sort."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries  # A guard's list grows, and not only at its end.
        self._seen: set[Entry] = set()
        self._firsts: dict[Hashable, tuple[int, Entry]] = {}

    def among(self, count: int, source: Source, calls: Calls) -> list[Entry]:
        """Among the first so many."""
        assert source.sort_of
        seen, index = self._seen, count
        new: list[Entry] = []
        while len(seen) + len(new) < count:
            index -= 1
            if self._entries[index] not in seen:
                new.append(self._entries[index])
        for entry in reversed(new):
            self._firsts.setdefault(calls.contents.ask(source.sort_of, entry), (len(seen), entry))
            seen.add(entry)
        return [entry for rank, entry in self._firsts.values() if rank < count]


def holds(truth: Truth) -> Truth:
    """A `when` that needs something which is not there is false."""
    return False if type(truth) is Gap and truth.kind != "unknown" else truth


def _joined(match: Match, key: Match) -> Match:
    fields = [field for field, _, _ in match]
    return (*match, *[part for part in key if part[0] not in fields])
