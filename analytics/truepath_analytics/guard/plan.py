"""What a template asks of the guard: which rules to check at a call, and what to remember of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple
from zlib import crc32

from truepath_analytics.fidelity import Step, Template
from truepath_analytics.fidelity.content import Texts
from truepath_analytics.fidelity.expression import RUN
from truepath_analytics.fidelity.reading import Fields, expressions, fields_read
from truepath_analytics.fidelity.rules import Arguments, CallRule
from truepath_analytics.guard.needs import is_local, needs
from truepath_analytics.runs.model import Kind


class Index(NamedTuple):
    """What all the rules together need of one step's calls, matched on one set of fields."""

    number: int
    fields: tuple[str, ...]
    every: bool
    failed: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Duty:
    """For the calls of one name."""

    steps: tuple[str, ...]
    rules: tuple[CallRule, ...]
    remembered: bool  # whether a later call's rules may ask about it
    fields: Fields
    # For the shortcut. A group is a set of fields on which calls are matched, and is named by its place in `groups`.
    groups: tuple[tuple[str, ...], ...]
    is_keyed: bool
    asks: tuple[tuple[int, int], ...]  # the number and group of each index that its rules read
    joins: tuple[tuple[Index, int], ...]
    memory: dict[Hashable, Callable[[Texts, Texts], bool]] | None  # None if its rules allow no shortcut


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
        self.step_duty = lru_cache(maxsize=4096)(partial(self.duty, Kind.STEP))
        self._indexes: dict[tuple[str, tuple[str, ...]], Index] = {}
        for step, fields, every, failed in (need for rule in self._rules for need in needs(process, rule)):
            was = self._indexes.get((step, fields), Index(len(self._indexes), fields, every, failed))
            self._indexes[step, fields] = was._replace(every=was.every or every, failed=was.failed or failed)
        self.remembered = {step for step, _ in self._indexes}
        self.reads_messages = any(process.steps[step].message for step in self.remembered)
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
        rules = tuple(rule for rule in rules if self._advisory or rule.severity != "advisory")
        asks = dict.fromkeys(self._indexes[need[:2]] for rule in rules for need in needs(self.template.process, rule))
        joins = [index for (step, _), index in self._indexes.items() if step in steps]
        groups = tuple(dict.fromkeys(index.fields for index in (*asks, *joins)))
        return Duty(
            steps=steps,
            rules=rules,
            remembered=not self.remembered.isdisjoint(steps),
            fields=fields_read(self._reading, kind, name),
            groups=groups,
            is_keyed=any(groups),
            asks=tuple((index.number, groups.index(index.fields)) for index in asks),
            joins=tuple((index, groups.index(index.fields)) for index in joins),
            memory={} if all(map(is_local, rules)) else None,
        )

    def _signature(self, step: Step) -> int:
        """Equal in two templates whose guards carry the same of this step, so that a release can change the rest."""
        names = [(Kind.MESSAGE, step.message)] if step.message else [(Kind.STEP, name) for name in step.match]
        fields = [sorted(map(ascii, side)) for kind, name in names for side in self.duty(kind, name).fields]
        return crc32(ascii((self.shelves[step.id], [name for _, name in names], fields)).encode())
