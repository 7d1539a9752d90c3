"""The rules that one call can keep or break."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from truepath_analytics.fidelity.content import ABSENT, Gap, show
from truepath_analytics.fidelity.expression import Expression
from truepath_analytics.fidelity.history import UNMATCHED, History, holds
from truepath_analytics.fidelity.python_rules import PythonRule
from truepath_analytics.fidelity.results import Dimension, Severity
from truepath_analytics.fidelity.schemas import Schema
from truepath_analytics.fidelity.shelves import Entry, count_before
from truepath_analytics.fidelity.steps import Step, fits
from truepath_analytics.runs.model import Call, Kind, precedes


@dataclass(frozen=True, slots=True)
class Breach:
    message: str
    values: Mapping[str, object] = field(default_factory=dict)
    rests_on: Sequence[Entry] = ()  # the earlier calls whose content made it so


Finding = Literal[True] | Breach | Gap | None  # kept, broken, unknown, or not applicable


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    id: str
    step: str | None
    severity: Severity
    weight: float
    description: str

    dimension: ClassVar[Dimension]


@dataclass(frozen=True, kw_only=True, eq=False)
class CallRule(Rule):
    owner: Step

    dimension: ClassVar[Dimension] = "decisions"
    guardable: ClassVar[bool] = True  # it can be decided before the call runs

    def applies(self, history: History, entry: Entry) -> bool | Gap:
        return history.applies(self.owner, entry, history.like(entry, self.owner.per, "anything"))

    def check(self, history: History, entry: Entry) -> Finding:
        if self.owner.when is None:
            return self.test(history, entry)
        applies = self.applies(history, entry)
        return (
            self.test(history, entry) if applies is True else provided(applies, applies and self.test(history, entry))
        )

    def test(self, history: History, entry: Entry) -> Finding:
        raise NotImplementedError


def provided(applies: bool | Gap, finding: Finding | Literal[False]) -> Finding:
    """A finding under a `when`. A rule that was kept is kept whether or not it applied."""
    if applies is False or finding is False:
        return None
    return applies if isinstance(applies, Gap) and isinstance(finding, Breach) else finding


def deed(entry: Entry) -> str:
    call = entry.call
    if call.kind is Kind.MESSAGE:
        return f"the {call.name} spoke"
    return f"{call.agent} called {call.name}" if call.agent else f"{call.name} was called"


def named(step: Step) -> str:
    """A step by the name that a reader knows: that of its tool, where it has just one."""
    if step.message:
        return f"{step.message} message"
    return step.match[0] if len(step.match) == 1 else f"{step.id} ({', '.join(step.match)})"


def field_values(history: History, entry: Entry, fields: Sequence[str]) -> dict[str, object]:
    return {name: value for name in fields if not isinstance(value := history.value(entry, name), Gap)}


def for_values(values: Mapping[str, object]) -> str:
    return " for " + ", ".join(f"{name} {show(value)}" for name, value in values.items()) if values else ""


@dataclass(frozen=True, kw_only=True, eq=False)
class Order(CallRule):
    after: Step

    dimension: ClassVar[Dimension] = "order"

    def test(self, history: History, entry: Entry) -> Finding:
        if self.after.when is None:
            return self._follows(history, entry)
        key = history.like(entry, self.after.per, "anything")
        applies = holds(history.evaluate(self.after.when, self.owner, entry, key, as_named=True).truth)
        return provided(applies, applies and self._follows(history, entry))

    def _follows(self, history: History, entry: Entry) -> Finding:
        match = history.predecessor_match(self.owner, self.after.id, entry)
        found = history.before(self.after.id, entry, match)
        if found.entry:
            return True
        if found.doubt:
            return Gap("unknown", f"{self.after.id} {found.doubt.reason}")
        if doubt := history.outstanding(entry):
            return doubt
        values = field_values(history, entry, [name for name, _, _ in match])
        for name in self.owner.follows[self.after.id]:
            if history.value(entry, name) is ABSENT:
                return Breach(f"{deed(entry)} with no {name}, so no {named(self.after)} can be matched to it", values)
        wanted = named(self.after) + for_values(values)
        if done := history.shelves.find((self.after.id, "done"), match):
            other = done[0][0][0].call
            how = "before" if precedes(entry.call, other) else "without waiting for the end of"
            return Breach(f"{deed(entry)} {how} {wanted}, which must come first", values)
        if history.shelves.find((self.after.id, "tried"), match):
            return Breach(f"{deed(entry)} although {wanted} had failed; it must succeed first", values)
        return Breach(f"{deed(entry)} with no {wanted} before it", values)


@dataclass(frozen=True, kw_only=True, eq=False)
class Repeat(CallRule):
    limit: int

    dimension: ClassVar[Dimension] = "order"

    def test(self, history: History, entry: Entry) -> Finding:
        if not entry.call.ok:
            return True
        found = history.shelves.find((self.owner.id, "done"), history.like(entry, self.owner.per, "others"))
        counts = [(count_before(entries, entry.position), sure) for entries, sure in found]
        if sum(count for count, _ in counts) < self.limit:
            return True
        earlier = sum(count for count, sure in counts if sure)
        if earlier < self.limit:
            return Gap("unknown", f"{self.owner.id} {UNMATCHED.reason}")
        values = field_values(history, entry, self.owner.per)
        return Breach(f"{deed(entry)}{for_values(values)} {earlier + 1} times; the limit is {self.limit}", values)


@dataclass(frozen=True, kw_only=True, eq=False)
class Forbidden(CallRule):
    dimension: ClassVar[Dimension] = "order"

    def test(self, history: History, entry: Entry) -> Finding:
        when = self.owner.when
        return Breach(f"{deed(entry)}, which is forbidden" + (f" when `{when.source}`" if when else ""))


@dataclass(frozen=True, kw_only=True, eq=False)
class Condition(CallRule):
    expression: Expression

    noun: ClassVar[str]

    def test(self, history: History, entry: Entry) -> Finding:
        truth, readers, bound = history.evaluate(self.expression, self.owner, entry)
        if truth is True or (isinstance(truth, Gap) and truth.kind == "unknown"):
            return truth
        if self.expression.steps and (doubt := history.outstanding(entry)):
            return doubt
        values = self.expression.values(readers, history.arguments, history.results)
        source = self.expression.source
        what = f"`{source}`" if len(source) <= 160 else self.id.split(":", 2)[-1]
        if isinstance(truth, Gap):
            message = f"{deed(entry)} but {truth.reason}, and its {self.noun} {what} needs it"
            return Breach(message, values, bound if truth.kind == "absent" else ())
        # A list of calls is too long to quote; it is among the violation's values.
        quoted = {path: value for path, value in values.items() if not (path.endswith(".calls") and value)}
        read = ", ".join(f"{path} was {show(value, 200 // len(quoted) + 40)}" for path, value in quoted.items())
        return Breach(f"{deed(entry)} but its {self.noun} {what} was false" + (read and f": {read}"), values, bound)


@dataclass(frozen=True, kw_only=True, eq=False)
class Precondition(Condition):
    noun: ClassVar[str] = "precondition"


@dataclass(frozen=True, kw_only=True, eq=False)
class Postcondition(Condition):
    noun: ClassVar[str] = "postcondition"
    guardable: ClassVar[bool] = False

    def test(self, history: History, entry: Entry) -> Finding:
        return super().test(history, entry) if entry.call.ok else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Arguments(CallRule):
    schema: Schema

    def test(self, history: History, entry: Entry) -> Finding:
        valid = history.ask(self.schema.probe(entry.slot))
        if valid is False:
            fault, values = self.schema.fault(history.arguments[entry.slot])
            return Breach(f"{deed(entry)} with invalid arguments: {fault}", values)
        return valid is True or Gap("unknown", f"an argument of {entry.call.name} {valid.reason}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Agent(CallRule):
    def test(self, history: History, entry: Entry) -> Finding:
        agent, allowed = entry.call.agent, self.owner.agents
        if not agent:
            return Gap("unknown", f"the span of {entry.call.name} names no agent")
        return fits(agent, allowed) or Breach(f"{deed(entry)}, which only {' or '.join(allowed)} may", {"agent": agent})


@dataclass(frozen=True, kw_only=True, eq=False)
class Recovery(CallRule):
    handler: Step

    dimension: ClassVar[Dimension] = "state"
    guardable: ClassVar[bool] = False

    def test(self, history: History, entry: Entry) -> Finding:
        if entry.call.ok:
            return None
        per, doubt = self.owner.per, history.outstanding(None) or history.unseen(self.handler.id)
        found = history.shelves.find((self.owner.id, "done"), history.like(entry, per, "others"))
        found += history.shelves.find((self.handler.id, "done"), history.like(entry, per, "anything"))
        for entries, sure in found:
            for later in reversed(entries):
                order = precedes(entry.call, later.call)
                if order and sure:
                    return True
                if order is None or (order and not sure):
                    doubt = doubt or Gap("unknown", f"cannot tell whether {later.call.name} dealt with the failure")
                    break
                if later.position < entry.position:
                    break
        values = field_values(history, entry, per)
        return doubt or Breach(
            f"{deed(entry)}{for_values(values)}, it failed, and neither a successful retry"
            f" nor {named(self.handler)} followed",
            values,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Judged(CallRule):
    rubric: str
    pass_mark: int
    scale: Mapping[int, str]
    examples: Sequence[tuple[str, int, str]]  # a case, its rating and the reason

    guardable: ClassVar[bool] = False

    def key(self, call: Call) -> str:
        """Names the question. It outlasts late spans and a new pass mark, but not a change to the rubric."""
        asked = (self.rubric, sorted(self.scale.items()), self.examples, call.span_id, call.start, call.arguments)
        return hashlib.sha256(ascii(asked).encode()).hexdigest()[:24]

    def test(self, history: History, entry: Entry) -> Finding:
        judgement = history.judgements.get(self.key(entry.call)) if history.judgements else None
        if judgement is None:
            return None
        if judgement.rating is None:
            return Gap("unknown", f"the evaluator model gave no rating: {judgement.reason}")
        return judgement.rating >= self.pass_mark or Breach(
            f"{deed(entry)}, and the evaluator model rated that {judgement.rating} of 5, below the pass mark of"
            f" {self.pass_mark} (model-labelled): {judgement.reason}",
            {"rating": judgement.rating, "model": judgement.model},
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Python(CallRule):
    function: PythonRule

    guardable: ClassVar[bool] = False

    def test(self, history: History, entry: Entry) -> Finding:
        name = self.function.name
        try:
            answer = self.function.check(entry.call, history.run)
        except Exception as error:  # the user's code: its fault is not the agent's, and must not stop the job
            return Gap("unknown", f"the Python rule {name} raised {type(error).__name__}: {error}")
        if answer is True:
            return True
        if answer is False or isinstance(answer, str):
            return Breach(f"{deed(entry)} and broke the Python rule {name}" + (f": {answer}" if answer else ""))
        return Gap("unknown", f"the Python rule {name} returned {answer!r}")
