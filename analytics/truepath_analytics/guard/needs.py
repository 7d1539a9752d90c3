"""Which earlier calls a rule can ask about."""

from collections.abc import Iterator
from typing import NamedTuple

from truepath_analytics.fidelity import Step
from truepath_analytics.fidelity.expression import RUN, Expression
from truepath_analytics.fidelity.rules import CallRule, Condition, Order, Repeat
from truepath_analytics.fidelity.steps import Process


class Need(NamedTuple):
    """The calls of a step that agree with the checked call on some fields."""

    step: str
    fields: tuple[str, ...]
    every: bool  # if not, only the latest that succeeded
    failed: bool = False  # those that failed too


def needs(process: Process, rule: CallRule) -> Iterator[Need]:
    owner = rule.owner

    def need(step: str, *fields: str, every: bool, failed: bool = False) -> Need:
        return Need(step, () if process.steps[step].message else tuple(sorted(set(fields))), every, failed)

    def read_by(expression: Expression, *more: str) -> Iterator[Need]:
        for path in expression.paths:
            if path.root in expression.steps:
                same = owner.follows.get(path.root, ())
                yield need(path.root, *same, *owner.per, *more, every=path.keys[:1] == ("calls",))

    if owner.when and owner.when.reads_own_call:
        yield from read_by(owner.when)
    elif owner.when:
        # It is tested at each call that it names, and from there it can reach calls with any values.
        fields = owner.per if _reads_one_call(owner) else ()
        yield from (need(step, *fields, every=True, failed=True) for step in owner.when.steps)
    if isinstance(rule, Repeat):
        yield need(owner.id, *owner.per, every=True)
    elif isinstance(rule, Condition):
        yield from read_by(rule.expression)
    elif isinstance(rule, Order):
        yield need(rule.after.id, *owner.follows[rule.after.id], *owner.per, every=False)
        if rule.after.when:
            yield from read_by(rule.after.when, *rule.after.per)


def is_local(rule: CallRule) -> bool:
    """Whether it is decided by the calls that it needs, whichever of those overlapped each other."""
    return not rule.owner.when or rule.owner.when.reads_own_call or _reads_one_call(rule.owner)


def _reads_one_call(step: Step) -> bool:
    paths = [path for path in step.when.paths if path.root != RUN] if step.when else []
    return len({path.root for path in paths}) <= 1 and all(path.keys[:1] != ("calls",) for path in paths)
