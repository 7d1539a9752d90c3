"""What a template asks of the guard: which rules to check at a call, and what to remember of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from zlib import crc32

from truepath_analytics.fidelity import Step, Template
from truepath_analytics.fidelity.findings import Check
from truepath_analytics.fidelity.reading import Fields, expressions, fields_read
from truepath_analytics.fidelity.rules import Arguments, CallRule, Condition, Order, Repeat
from truepath_analytics.fidelity.sources import RUN
from truepath_analytics.runs.model import Kind


@dataclass(frozen=True, slots=True, kw_only=True)
class Duty:
    """For the calls of one name."""

    steps: tuple[str, ...]
    checks: tuple[tuple[CallRule, Check], ...]
    remembered: tuple[str, ...]  # those of its steps that a later call's rules may ask about
    fields: Fields


class Plan:
    def __init__(self, template: Template, *, advisory: bool) -> None:
        """Without `advisory`, such rules are not checked. What they read is still carried, for guards that do."""
        self.template, self._advisory = template, advisory
        process = template.process
        # A message has been said by the time we hear of it, so its own rules are left to the scorer.
        self._rules = [
            rule for rule in template.rules if isinstance(rule, CallRule) and rule.guardable and not rule.owner.message
        ]
        # A schema reads only the call that is being checked, so it is no reason to keep or carry anything.
        self._reading = replace(template, rules=tuple(rule for rule in self._rules if not isinstance(rule, Arguments)))
        self.duty = lru_cache(maxsize=4096)(self._duty)
        self.message_duty = lru_cache(maxsize=4096)(partial(self.duty, Kind.MESSAGE))
        self.step_duty = lru_cache(maxsize=4096)(partial(self.duty, Kind.STEP))
        self.remembered = {step for rule in self._rules for step in _asked_about(rule)}
        self.reads_messages = any(process.steps[step].message for step in self.remembered)
        # Whether a step's failed calls matter too, as they do to a `when`.
        self.failures_matter = {step: step in process.watchers for step in process.order if step in self.remembered}
        self.signatures = {step: self._signature(process.steps[step]) for step in self.failures_matter}
        paths = (path for _, expression in expressions(self._reading) for path in expression.paths)
        self.run_fields = frozenset(path.keys for path in paths if path.root == RUN)

    def _duty(self, kind: Kind, name: str) -> Duty:
        steps = self.template.process.matching(kind, name)
        rules = [rule for rule in self._rules if rule.owner.id in steps]
        return Duty(
            steps=steps,
            checks=tuple((rule, rule.checker()) for rule in rules if self._advisory or rule.severity != "advisory"),
            remembered=tuple(step for step in steps if step in self.remembered),
            fields=fields_read(self._reading, kind, name),
        )

    def _signature(self, step: Step) -> int:
        """Equal in two templates whose guards carry the same of this step, so that a release can change the rest."""
        names = [(Kind.MESSAGE, step.message)] if step.message else [(Kind.STEP, name) for name in step.match]
        fields = [sorted(map(ascii, side)) for kind, name in names for side in self.duty(kind, name).fields]
        return crc32(ascii((step.id, self.failures_matter[step.id], [name for _, name in names], fields)).encode())


def _asked_about(rule: CallRule) -> Iterator[str]:
    """The steps whose earlier calls a rule can need."""
    if rule.owner.when:
        yield from rule.owner.when.steps
    if isinstance(rule, Repeat):
        yield rule.owner.id
    elif isinstance(rule, Condition):
        yield from rule.expression.steps
    elif isinstance(rule, Order):
        yield rule.after.id
        yield from rule.after.when.steps if rule.after.when else ()
