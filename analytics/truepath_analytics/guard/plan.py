"""What a template asks of the guard: which rules to check at a call, and what to remember of it."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from truepath_analytics.fidelity import Scorer, Step, Template
from truepath_analytics.fidelity.expression import RUN
from truepath_analytics.fidelity.reading import Fields, expressions, fields_read
from truepath_analytics.fidelity.rules import Arguments, CallRule, Condition, Order, Repeat
from truepath_analytics.runs.model import Kind


class Duty(NamedTuple):
    """For the calls of one name."""

    steps: tuple[str, ...]
    rules: tuple[CallRule, ...]
    remembered: bool  # whether a later call's rules may ask about it
    fields: Fields


class Plan:
    def __init__(self, template: Template) -> None:
        self.template, self.scorer = template, Scorer(template)
        process = template.process
        # A message has been said by the time we hear of it, so its own rules are left to the scorer.
        self._rules = [
            rule for rule in template.rules if isinstance(rule, CallRule) and rule.guardable and not rule.owner.message
        ]
        # A schema reads only the call that is being checked, so it is no reason to keep or carry anything.
        self._reading = replace(template, rules=tuple(rule for rule in self._rules if not isinstance(rule, Arguments)))
        self.duty = lru_cache(maxsize=4096)(self._duty)
        self.remembered = {step for rule in self._rules for step in _steps_read(rule)}
        self.remembered.update(step.id for step in template.steps if step.message)
        # A `when` is also tested against calls that failed.
        self.shelves = {
            step: (step, "tried" if step in process.watchers else "done")
            for step in process.order
            if step in self.remembered
        }
        self.signatures = {step: self._signature(process.steps[step]) for step in self.shelves}
        paths = (path for _, expression in expressions(self._reading) for path in expression.paths)
        self.run_fields = frozenset(path.keys for path in paths if path.root == RUN)

    def _duty(self, kind: Kind, name: str) -> Duty:
        steps = self.template.process.matching(kind, name)
        rules = tuple(rule for rule in self._rules if rule.owner.id in steps)
        return Duty(steps, rules, not self.remembered.isdisjoint(steps), fields_read(self._reading, kind, name))

    def _signature(self, step: Step) -> int:
        """Equal in two templates whose guards carry the same of this step, so that a release can change the rest."""
        names = [(Kind.MESSAGE, step.message)] if step.message else [(Kind.STEP, name) for name in step.match]
        fields = [sorted(map(ascii, side)) for kind, name in names for side in self.duty(kind, name).fields]
        return crc32(ascii((self.shelves[step.id], [name for _, name in names], fields)).encode())


def _steps_read(rule: CallRule) -> set[str]:
    steps: set[str] = set()
    if when := rule.owner.when:
        steps.update(when.steps)
    if isinstance(rule, Repeat):
        steps.add(rule.owner.id)
    elif isinstance(rule, Order):
        steps.update((rule.after.id, *(rule.after.when.steps if rule.after.when else ())))
    elif isinstance(rule, Condition):
        steps.update(rule.expression.steps)
    return steps
