"""A run's calls as expressions see them: which call each name stands for, and whether a `when` holds."""

from collections.abc import Mapping
from typing import Any

import orjson

from truepath_analytics.fidelity.calls import UNHEARD, UNMATCHED, Calls
from truepath_analytics.fidelity.content import NOT_CAPTURED, Gap, parse
from truepath_analytics.fidelity.entries import Entry, position_of
from truepath_analytics.fidelity.expression import Expression
from truepath_analytics.fidelity.program import Truth
from truepath_analytics.fidelity.results import Judgements
from truepath_analytics.fidelity.sampling import Sampler, outermost
from truepath_analytics.fidelity.shelves import Found, Match, any_sure
from truepath_analytics.fidelity.sources import Reader, Sample, Source
from truepath_analytics.fidelity.steps import Step

_NO_CALL: Reader = None, Gap("no_call", "needs the call")


class History(Calls):
    judgements: Judgements = {}  # noqa: RUF012 - this and the next are replaced, never changed
    _doubts: Mapping[str, Gap] = {}
    _samplers: dict[tuple[Source, int], Sampler] | None = None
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
            if not (itself or other in self.ended.all or other in self.missing_until):  # so the call need not be read
                readers.append((None, doubt) if (doubt := self.unseen(other)) else source.of_no_calls)
            elif source.is_calls:
                is_keyed = key or step.shares.get(other) != ()
                match = self._match(step, other, entry, key) if is_keyed else ()
                readers.append(self._read_calls(source, entry, match, itself, in_full))
            elif itself:
                readers.append((source.read, itself))
            else:
                if entry and not key:
                    found, doubt = self.predecessor(step, other, entry)
                else:
                    found, doubt = self.before(other, entry, self._match(step, other, entry, key))
                readers.append((None, doubt) if doubt else (source.read, found) if found else source.of_no_calls)
        return readers

    def _match(self, step: Step, other: str, entry: Entry | None, key: Match) -> Match:
        match = self.predecessor_match(step, other, entry) if entry else ()
        if not key or self.process.steps[other].message:
            return match
        fields = [field for field, _, _ in match]
        return (*match, *[part for part in key if part[0] not in fields])

    def _read_calls(
        self, source: Source, entry: Entry | None, match: Match, itself: Entry | None, in_full: bool
    ) -> Reader:
        step = source.step
        if step in self.missing_until:
            return None, UNHEARD
        if not (found := self.ended.find(step, match)):
            if doubt := self.unseen(step):
                return None, doubt
            if not itself:
                return source.of_no_calls
        elif match or (entry and entry.call.host):  # Only hidden fields and skewed clocks leave any doubt.
            if doubt := self._doubt_about_calls(step, found, entry):
                return None, doubt
            found = [each for each in found if each[1]]
        if source.counts:
            count = 1 if itself else 0
            for entries, _ in found:
                heads, others = self.preceding(entries, entry)
                count += len(others)
                for _, so_many in heads:
                    count += so_many
            return None, count
        # A guard's calls join a list as they end, at any place in it, so it can sample only a whole list.
        if source.sample_of and not in_full and self.checked in (None, entry):
            return None, source.of_samples(self._samples(source, found, entry, itself))
        calls: list[Entry] = []
        for entries, _ in found:
            if in_full or source.first is source.last is None:
                heads, others = self.preceding(entries, entry)
                calls += [*(each for head, count in heads for each in head[:count]), *others]
            else:
                calls += outermost(source, entries, entry)
        calls.sort(key=position_of)
        return source.read_list, [*calls, itself] if itself else calls

    def _doubt_about_calls(self, step: str, found: Found, entry: Entry | None) -> Gap | None:
        if doubt := self._before_among(step, found, entry)[1]:
            return doubt
        for entries, sure in found:
            if not sure and any(self.latest(step, entries, entry)):
                return UNMATCHED
        return None

    def _samples(self, source: Source, found: Found, entry: Entry | None, itself: Entry | None) -> tuple[Sample, ...]:
        """To `all` and `exists`, calls that give the same answer are as good as one. This has one of each sort."""
        assert source.sample_of
        self._samplers = samplers = self._samplers or {}
        samples: dict[Sample, None] = {}
        for entries, _ in found:
            heads, others = self.preceding(entries, entry)
            for head, count in heads:
                if (sampler := samplers.get((source, id(head)))) is None:
                    sampler = samplers[source, id(head)] = Sampler(head, source.sample_of, self.contents)
                sampler.add_first(count, samples)
            for each in others:
                samples[self.contents.ask(source.sample_of, each)] = None
        if itself:
            samples[self.contents.ask(source.sample_of, itself)] = None
        return tuple(samples)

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


def holds(truth: Truth) -> Truth:
    """A `when` that needs something which is not there is false."""
    return False if type(truth) is Gap and truth.kind != "unknown" else truth
