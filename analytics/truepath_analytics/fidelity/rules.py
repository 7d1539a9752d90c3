"""The rules that one call can keep or break."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from truepath_analytics.fidelity.calls import FEW, UNMATCHED
from truepath_analytics.fidelity.content import ABSENT, Gap, show
from truepath_analytics.fidelity.entries import Entry, count_before
from truepath_analytics.fidelity.expression import Expression
from truepath_analytics.fidelity.findings import (
    Account,
    Breach,
    Check,
    Finding,
    deed,
    field_values,
    for_values,
    invalid,
    named,
    provided,
)
from truepath_analytics.fidelity.history import History, holds
from truepath_analytics.fidelity.python_rules import PythonRule
from truepath_analytics.fidelity.results import Dimension, Severity
from truepath_analytics.fidelity.schemas import Schema
from truepath_analytics.fidelity.steps import Step, fits
from truepath_analytics.runs.model import Call, precedes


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
        if not (applies := self.applies(history, entry)):
            return None
        return self.test(history, entry) if applies is True else provided(applies, self.test(history, entry))

    def checker(self) -> Check:
        """The same as `check`, and quicker for a step with no `when`."""
        return self.check if self.owner.when else self.test

    def test(self, history: History, entry: Entry) -> Finding:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class Order(CallRule):
    after: Step

    dimension: ClassVar[Dimension] = "order"

    def test(self, history: History, entry: Entry) -> Finding:
        after = self.after
        applies: bool | Gap = True
        if after.when:
            key = history.like(entry, after.per, "anything") if after.when.steps else ()
            if not (applies := holds(history.evaluate(after.when, self.owner, entry, key, True))):
                return None
        found, doubt = history.predecessor(self.owner, after.id, entry)
        if found:
            return True
        if doubt:
            return Gap("unknown", f"{after.id} {doubt.reason}")
        return history.outstanding(entry) or provided(applies, Breach(self._explain, history, entry))

    def _explain(self, history: History, entry: Entry) -> Account:
        match = history.predecessor_match(self.owner, self.after.id, entry)
        values = field_values(history, entry, [name for name, _, _ in match])
        for name in self.owner.follows[self.after.id]:
            if history.contents.value(entry, name) is ABSENT:
                return Account(f"{deed(entry)} with no {name}, so no {named(self.after)} can be matched to it", values)
        wanted = named(self.after) + for_values(values)
        if done := history.done.find(self.after.id, match):
            other = done[0][0][0].call
            how = "before" if precedes(entry.call, other) else "without waiting for the end of"
            return Account(f"{deed(entry)} {how} {wanted}, which must come first", values)
        if history.tried.find(self.after.id, match):
            return Account(f"{deed(entry)} although {wanted} had failed; it must succeed first", values)
        return Account(f"{deed(entry)} with no {wanted} before it", values)


@dataclass(frozen=True, kw_only=True, eq=False)
class Repeat(CallRule):
    limit: int

    dimension: ClassVar[Dimension] = "order"

    def test(self, history: History, entry: Entry) -> Finding:
        if not entry.call.ok:
            return True
        earlier = perhaps = 0
        for entries, sure in history.done.find(self.owner.id, history.like(entry, self.owner.per, "others")):
            count = len(entries) - 1 if entries[-1] is entry else count_before(entries, entry.position)
            earlier += count if sure else 0
            perhaps += count
        if perhaps < self.limit:
            return True
        if earlier < self.limit:
            return Gap("unknown", f"{self.owner.id} {UNMATCHED.reason}")
        return Breach(self._explain, history, entry, earlier)

    def _explain(self, history: History, entry: Entry, earlier: int) -> Account:
        values = field_values(history, entry, self.owner.per)
        return Account(f"{deed(entry)}{for_values(values)} {earlier + 1} times; the limit is {self.limit}", values)


@dataclass(frozen=True, kw_only=True, eq=False)
class Forbidden(CallRule):
    dimension: ClassVar[Dimension] = "order"

    def test(self, history: History, entry: Entry) -> Finding:
        when = self.owner.when
        return Breach(Account, f"{deed(entry)}, which is forbidden" + (f" when `{when.source}`" if when else ""))


@dataclass(frozen=True, kw_only=True, eq=False)
class Condition(CallRule):
    expression: Expression

    noun: ClassVar[str]

    def test(self, history: History, entry: Entry) -> Finding:
        truth = history.evaluate(self.expression, self.owner, entry)
        if truth is True or (isinstance(truth, Gap) and truth.kind == "unknown"):
            return truth
        if self.expression.steps and (doubt := history.outstanding(entry)):
            return doubt
        return Breach(self._explain, history, entry, truth)

    def _explain(self, history: History, entry: Entry, truth: bool | Gap) -> Account:
        readers = history.readers(self.expression, self.owner, entry, (), False, True)
        values = self.expression.values(readers, history.contents.arguments, history.contents.results)
        bound: list[Entry] = []
        for each, (reads, subject) in zip(self.expression.sources, readers, strict=True):
            if reads and each.step:
                bound += subject if each.is_calls else [subject]
        source = self.expression.source
        what = f"`{source}`" if len(source) <= 160 else self.id.split(":", 2)[-1]
        if isinstance(truth, Gap):
            message = f"{deed(entry)} but {truth.reason}, and its {self.noun} {what} needs it"
            return Account(message, values, bound if truth.kind == "absent" else ())
        # A list of calls is too long to quote; it is among the violation's values.
        quoted = {path: value for path, value in values.items() if not (path.endswith(".calls") and value)}
        read = ", ".join(f"{path} was {show(value, 200 // len(quoted) + 40)}" for path, value in quoted.items())
        return Account(f"{deed(entry)} but its {self.noun} {what} was false" + (read and f": {read}"), values, bound)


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
        valid = history.contents.ask(self.schema.probe, entry.slot)
        if valid is False:
            return Breach(invalid, self.schema, history, entry, f"{deed(entry)} with invalid arguments")
        return valid is True or Gap("unknown", f"an argument of {entry.call.name} {valid.reason}")


@dataclass(frozen=True, kw_only=True, eq=False)
class Agent(CallRule):
    def test(self, history: History, entry: Entry) -> Finding:
        agent, allowed = entry.call.agent, self.owner.agents
        if not agent:
            return Gap("unknown", f"the span of {entry.call.name} names no agent")
        if agent in allowed or fits(agent, allowed):
            return True
        return Breach(Account, f"{deed(entry)}, which only {' or '.join(allowed)} may", {"agent": agent})


@dataclass(frozen=True, kw_only=True, eq=False)
class Recovery(CallRule):
    handler: Step

    dimension: ClassVar[Dimension] = "state"
    guardable: ClassVar[bool] = False

    def test(self, history: History, entry: Entry) -> Finding:
        if entry.call.ok:
            return None
        per, doubt = self.owner.per, history.outstanding(None) or history.unseen(self.handler.id)
        retries = history.done.find(self.owner.id, history.like(entry, per, "others"))
        for entries, sure in (*retries, *history.done.find(self.handler.id, history.like(entry, per, "anything"))):
            for later in reversed(history.timeline(entries).last_to_begin if len(entries) > FEW else entries):
                order = precedes(entry.call, later.call)
                if order and sure:
                    return True
                if order is None or (order and not sure):
                    doubt = doubt or Gap("unknown", f"cannot tell whether {later.call.name} dealt with the failure")
                    break
                if later.position < entry.position:
                    break
        return doubt or Breach(self._explain, history, entry)

    def _explain(self, history: History, entry: Entry) -> Account:
        values = field_values(history, entry, self.owner.per)
        return Account(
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
            Account,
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
            return Breach(
                Account, f"{deed(entry)} and broke the Python rule {name}" + (f": {answer}" if answer else "")
            )
        return Gap("unknown", f"the Python rule {name} returned {answer!r}")
