"""Mandatory steps: whether one is missing, whether the run was right to stop, and who should have taken it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from truepath_analytics.fidelity.content import HIDDEN_VALUE, Gap
from truepath_analytics.fidelity.history import UNMATCHED, History, any_sure
from truepath_analytics.fidelity.results import Dimension
from truepath_analytics.fidelity.rules import Breach, Finding, Rule, field_values, for_values, named, provided
from truepath_analytics.fidelity.shelves import Entry, Lacking, Match, position_of
from truepath_analytics.fidelity.steps import Step
from truepath_analytics.runs.model import Kind

Excuse = str | Gap | None  # the reason, why we cannot tell, or no excuse


@dataclass(frozen=True, kw_only=True, eq=False)
class Missing(Rule):
    owner: Step

    dimension: ClassVar[Dimension] = "completeness"


class Absence(NamedTuple):
    """What became of a mandatory step, for one value of its `per` fields."""

    finding: Finding
    excuse: str = ""
    agent: str = ""
    due: int = 0  # the position before which it should have come
    key: Match = ()


def carriers(history: History) -> Iterator[Entry]:
    """The calls whose fields count as seen in the run. One that the template does not name never changes a score."""
    return (e for e in history.entries if e.call.kind is Kind.HANDOFF or (e.steps and e.call.kind is Kind.STEP))


def _as(key: Match, lacking: Lacking) -> Match:
    return tuple((field, label, lacking) for field, label, _ in key)


class Completeness:
    """Judges the mandatory steps of a finished history."""

    def __init__(self, history: History) -> None:
        self.history, self.process, self.find = history, history.process, history.shelves.find
        self._keys: dict[tuple[str, ...], dict[Match, Entry | None]] = {(): {(): None}}
        self._excuses: dict[Match, dict[str, Excuse]] = {}
        self._in_control: dict[str, str] = {}

    def check(self, step: Step) -> Iterator[Absence]:
        keys = self.keys(step.per)
        for key, example in keys.items():
            yield self._check(step, key, example)
        if step.per and () in keys:
            done = self.history.shelves.all((step.id, "done"))
            if any(self.history.label(entry, field) == HIDDEN_VALUE for entry in done for field in step.per):
                yield Absence(Gap("unknown", f"{step.id} {UNMATCHED.reason}"))

    def keys(self, fields: tuple[str, ...]) -> dict[Match, Entry | None]:
        """Each value of the fields with a call that shows it. If there is none, the run is judged as a whole."""
        if fields not in self._keys:
            seen: dict[Match, Entry | None] = {}
            for entry in carriers(self.history):
                key = self.history.like(entry, fields, "anything")
                if all(label >= 0 for _, label, _ in key):
                    seen.setdefault(key, entry)
            self._keys[fields] = seen or {(): None}
        return self._keys[fields]

    def _check(self, step: Step, key: Match, example: Entry | None) -> Absence:
        history = self.history
        applies = history.applies(step, None, key)
        if applies is False:
            return Absence(None)
        if done := self.find((step.id, "done"), _as(key, "nothing")):
            return Absence(any_sure(done) or Gap("unknown", f"{step.id} {UNMATCHED.reason}"))
        values = field_values(history, example, step.per) if example else {}
        excuse = None if history.run.pending else self._excused(key).get(step.id)
        if isinstance(excuse, str):
            return Absence(None, excuse + for_values(values))
        if doubt := excuse or history.outstanding(None):
            return Absence(doubt)
        if doubt := history.unseen(step.id):
            return Absence(Gap("unknown", f"{step.id} {doubt.reason}"))
        follower = self._first_follower(step, key)
        due = follower.position if follower else len(history.entries)
        tried = self.find((step.id, "tried"), _as(key, "nothing"))
        message = f"{named(step)}{for_values(values)} is mandatory but {'never succeeded' if tried else 'was skipped'}"
        message += f"; the run went on to {follower.call.name}" if follower else ""
        attempts = tried[0][0] if tried else history.shelves.all((step.id, "tried"))
        if len(step.agents) == 1 and not any(sign in step.agents[0] for sign in "*?["):
            agent = step.agents[0]
        elif attempts:
            agent = attempts[-1].call.agent
        else:
            if step.id not in self._in_control:
                self._in_control[step.id] = self._who_had_control(step, key, follower)
            agent = self._in_control[step.id]
        return Absence(provided(applies, Breach(message, values)), "", agent, due, key)

    def _first_follower(self, step: Step, key: Match) -> Entry | None:
        # Once the step has succeeded for another value, a follower that names no value says nothing about this one.
        match = _as(key, "nothing") if self.history.shelves.all((step.id, "done")) else key
        found = (self.find((later, "tried"), match) for later in self.process.later[step.id])
        return min((entries[0] for each in found for entries, sure in each if sure), key=position_of, default=None)

    def _excused(self, key: Match) -> dict[str, Excuse]:
        if key not in self._excuses:
            excuses = self._excuses[key] = {}
            for id in self.process.order:
                step = self.process.steps[id]
                if step.mandatory or any(self.process.steps[later].mandatory for later in self.process.later[id]):
                    done = self.find((id, "done"), _as(key, "nothing") if step.per else key)
                    excuses[id] = None if any_sure(done) else self._excuse(step, key, excuses)
        return self._excuses[key]

    def _excuse(self, step: Step, key: Match, excuses: dict[str, Excuse]) -> Excuse:
        history = self.history
        tried = self.find((step.id, "tried"), key)
        doubt = None
        if tried and not self._first_follower(step, key):
            if any_sure(tried) and not self.find((step.id, "done"), _as(key, "nothing")):
                return "it was tried and failed, and the run stopped there"
            doubt = Gap("unknown", f"{step.id} {UNMATCHED.reason}")
        refuted = step.when and history.evaluate(step.when, step, None, key).truth is False
        if refuted and history.applies(step, None, key) is False:
            return None  # it was not called for, so it holds nothing back
        for precondition in step.preconditions:
            truth = history.evaluate(precondition, step, None, key).truth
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
        history = self.history
        others = {e for e in carriers(history) for field, label, _ in key if 0 <= history.label(e, field) != label}
        entries = [entry for entry in history.entries if entry not in others]
        window = [entry for entry in entries if not follower or entry.position < follower.position]
        earlier = self.process.earlier[step.id]
        last = next((entry for entry in reversed(window) if earlier.intersection(entry.steps)), None)
        around = {entry.call.agent for entry in (last, follower) if entry}
        arrivals = [
            entry.call.name
            for entry in window[window.index(last) if last else 0 :]
            if entry.call.kind in (Kind.AGENT, Kind.HANDOFF) and entry.call.name and entry.call.name not in around
        ]
        acting = [entry.call.agent for entry in entries if entry.steps and entry.call.kind is Kind.STEP]
        if idle := [agent for agent in dict.fromkeys(arrivals) if agent not in acting]:
            return idle[0] if last and set(step.follows).intersection(last.steps) else idle[-1]
        if arrivals and last:
            return arrivals[-1]
        if follower:
            return follower.call.agent
        return next(filter(None, reversed(acting or [entry.call.agent for entry in entries])), "")
