"""Mandatory steps: whether one is missing, whether the run was right to stop, and who should have taken it."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from truepath_analytics.fidelity.calls import UNMATCHED
from truepath_analytics.fidelity.content import HIDDEN_VALUE, Gap
from truepath_analytics.fidelity.entries import STEP, Entry, count_before
from truepath_analytics.fidelity.findings import Account, Breach, Finding, field_values, for_values, named, provided
from truepath_analytics.fidelity.history import History
from truepath_analytics.fidelity.results import Dimension
from truepath_analytics.fidelity.rules import Rule
from truepath_analytics.fidelity.shelves import Lacking, Match, any_sure
from truepath_analytics.fidelity.steps import Step
from truepath_analytics.runs.model import Kind

Excuse = str | Gap | None  # the reason, why we cannot tell, or no excuse


@dataclass(frozen=True, kw_only=True, eq=False)
class Missing(Rule):
    owner: Step

    dimension: ClassVar[Dimension] = "completeness"

    def any_success_keeps(self) -> bool:
        return not (self.owner.per or self.owner.when)


class Absence(NamedTuple):
    """What became of a mandatory step, for one value of its `per` fields."""

    finding: Finding
    excuse: str = ""
    agent: str = ""
    due: int = 0  # the position before which it should have come
    key: Match = ()


_HANDOFF, _ARRIVALS = Kind.HANDOFF, (Kind.AGENT, Kind.HANDOFF)
_KEPT, _NOT_DUE = Absence(True), Absence(None)


def carriers(history: History) -> list[Entry]:
    """The calls whose fields count as seen in the run. One that the template does not name never changes a score."""
    return [e for e in history.entries if (e.steps and e.call.kind is STEP) or e.call.kind is _HANDOFF]


def _as(key: Match, lacking: Lacking) -> Match:
    return key and tuple([(field, label, lacking) for field, label, _ in key])


class Completeness:
    """Judges the mandatory steps of a finished history."""

    def __init__(self, history: History) -> None:
        self.history, self.process = history, history.process
        self.done, self.tried = history.done.find, history.tried.find
        self._keys: dict[tuple[str, ...], dict[Match, Entry | None]] = {}
        self._excuses: dict[Match, dict[str, Excuse]] = {}
        self._in_control: dict[str, str] = {}

    def check(self, step: Step) -> list[Absence]:
        if not step.per:
            return [self._check(step, (), None)]
        keys = self.keys(step.per)
        absences = [self._check(step, key, example) for key, example in keys.items()]
        if () in keys:
            done = self.history.done.on(step.id)
            if any(self.history.contents.label(entry, field) == HIDDEN_VALUE for entry in done for field in step.per):
                absences.append(Absence(Gap("unknown", f"{step.id} {UNMATCHED.reason}")))
        return absences

    def keys(self, fields: tuple[str, ...]) -> dict[Match, Entry | None]:
        """Each value of the fields with a call that shows it. If there is none, the run is judged as a whole."""
        if fields not in self._keys:
            seen: dict[Match, Entry | None] = {}
            for entry in carriers(self.history):
                key = self.history.like(entry, fields, "anything")
                if key not in seen and all(label >= 0 for _, label, _ in key):
                    seen[key] = entry
            self._keys[fields] = seen or {(): None}
        return self._keys[fields]

    def _check(self, step: Step, key: Match, example: Entry | None) -> Absence:
        history = self.history
        applies = history.applies(step, None, key)
        if applies is False:
            return _NOT_DUE
        if done := self.done(step.id, _as(key, "nothing")):
            return _KEPT if any_sure(done) else Absence(Gap("unknown", f"{step.id} {UNMATCHED.reason}"))
        excuse = None if history.run.pending else self._excused(step, key)
        if isinstance(excuse, str):
            return Absence(None, excuse + for_values(self._values(step, example)))
        if doubt := excuse or history.outstanding(None):
            return Absence(doubt)
        if doubt := history.unseen(step.id):
            return Absence(Gap("unknown", f"{step.id} {doubt.reason}"))
        follower = self._first_follower(step, key)
        due = follower.position if follower else len(history.entries)
        tried = self.tried(step.id, _as(key, "nothing"))
        attempts = tried[0][0] if tried else history.tried.on(step.id)
        if len(step.agents) == 1 and not any(sign in step.agents[0] for sign in "*?["):
            agent = step.agents[0]
        elif attempts:
            agent = attempts[-1].call.agent
        else:
            if step.id not in self._in_control:
                self._in_control[step.id] = self._who_had_control(step, key, follower)
            agent = self._in_control[step.id]
        breach = Breach(self._explain, step, example, bool(tried), follower)
        return Absence(provided(applies, breach), "", agent, due, key)

    def _values(self, step: Step, example: Entry | None) -> dict[str, object]:
        return field_values(self.history, example, step.per) if example else {}

    def _explain(self, step: Step, example: Entry | None, tried: bool, follower: Entry | None) -> Account:
        values = self._values(step, example)
        message = f"{named(step)}{for_values(values)} is mandatory but {'never succeeded' if tried else 'was skipped'}"
        return Account(message + (f"; the run went on to {follower.call.name}" if follower else ""), values)

    def _first_follower(self, step: Step, key: Match) -> Entry | None:
        # Once the step has succeeded for another value, a follower that names no value says nothing about this one.
        match = _as(key, "nothing") if key and self.history.done.on(step.id) else key
        first = None
        for later in self.process.later[step.id]:
            for entries, sure in self.tried(later, match):
                if sure and not (first and first.position < entries[0].position):
                    first = entries[0]
        return first

    def _excused(self, step: Step, key: Match) -> Excuse:
        """A step's excuse can rest on those of the steps before it, which are found first."""
        excuses, strict = self._excuses.setdefault(key, {}), _as(key, "nothing")
        waiting = [step]
        while waiting:
            each = waiting[-1]
            if each.id not in excuses:
                if any_sure(self.done(each.id, strict if each.per else key)):
                    excuses[each.id] = None
                elif earlier := [self.process.steps[id] for id in each.follows if id not in excuses]:
                    waiting += earlier
                    continue
                else:
                    excuses[each.id] = self._excuse(each, key, excuses)
            waiting.pop()
        return excuses[step.id]

    def _excuse(self, step: Step, key: Match, excuses: dict[str, Excuse]) -> Excuse:
        history = self.history
        tried = self.tried(step.id, key)
        doubt = None
        if tried and not self._first_follower(step, key):
            if any_sure(tried) and not self.done(step.id, _as(key, "nothing")):
                return "it was tried and failed, and the run stopped there"
            doubt = Gap("unknown", f"{step.id} {UNMATCHED.reason}")
        refuted = step.when and history.evaluate(step.when, step, None, key) is False
        if refuted and history.applies(step, None, key) is False:
            return None  # it was not called for, so it holds nothing back
        for precondition in step.preconditions:
            truth = history.evaluate(precondition, step, None, key)
            if truth is False or (isinstance(truth, Gap) and truth.kind == "absent"):
                return f"its precondition `{precondition.source}` did not hold"
            if isinstance(truth, Gap) and truth.kind == "unknown":
                doubt = doubt or truth
        for earlier in step.follows:
            if isinstance(excuse := excuses[earlier], str):
                return f"it must follow {earlier}, which is excused"
            doubt = doubt or excuse
        return doubt

    def _who_had_control(self, step: Step, key: Match, follower: Entry | None) -> str:
        """The agent that held the run between the step's predecessors and its first follower.

        An agent that was given the run there and took none of the template's steps is the likeliest to owe this one.
        """
        history, entries = self.history, self.history.entries
        if key:
            label_of = history.contents.label
            others = {e for e in carriers(history) for field, label, _ in key if 0 <= label_of(e, field) != label}
            entries = [entry for entry in entries if entry not in others]
        earlier, last, arrivals = self.process.earlier[step.id], None, []
        for entry in reversed(entries[: count_before(entries, follower.position)] if follower else entries):
            if not earlier.isdisjoint(entry.steps):
                last = entry
                break
            if entry.call.kind in _ARRIVALS and entry.call.name:
                arrivals.append(entry.call.name)
        if arrivals:
            around = {entry.call.agent for entry in (last, follower) if entry}
            arrivals = [agent for agent in reversed(arrivals) if agent not in around]
        if follower and not arrivals:
            return follower.call.agent
        acting = [entry.call.agent for entry in entries if entry.steps and entry.call.kind is STEP]
        busy = set(acting)
        if idle := [agent for agent in dict.fromkeys(arrivals) if agent not in busy]:
            return idle[0] if last and set(step.follows).intersection(last.steps) else idle[-1]
        if arrivals and last:
            return arrivals[-1]
        if follower:
            return follower.call.agent
        return next(filter(None, reversed(acting or [entry.call.agent for entry in entries])), "")
