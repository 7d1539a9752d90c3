"""A template's steps: which calls they match, and how they depend on each other."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from graphlib import TopologicalSorter

from truepath_analytics.fidelity.expression import Expression
from truepath_analytics.fidelity.shelves import Lacking
from truepath_analytics.runs.model import Kind

Shared = tuple[tuple[str, Lacking], ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    id: str
    description: str
    match: tuple[str, ...]  # empty for a message
    message: str | None
    mandatory: bool
    agents: tuple[str, ...]
    follows: Mapping[str, tuple[str, ...]]  # each step that it must follow, with the fields that must be the same
    per: tuple[str, ...]
    when: Expression | None
    preconditions: tuple[Expression, ...]
    # What `Process.shared` has answered so far.
    shares: dict[str, Shared] = field(default_factory=dict)

    def matches(self, kind: Kind, name: str) -> bool:
        if kind is Kind.MESSAGE:
            return name == self.message
        return kind is Kind.STEP and fits(name, self.match)


def fits(name: str, patterns: Collection[str]) -> bool:
    return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


class Process:
    """The steps as a graph. Raises graphlib.CycleError if they must follow each other in a circle."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = {step.id: step for step in steps}
        self.order = tuple(TopologicalSorter({id: step.follows for id, step in self.steps.items()}).static_order())
        self.earlier: dict[str, set[str]] = {}  # all that a step must follow, directly or not
        self.later: dict[str, list[str]] = {id: [] for id in self.order}
        self.watchers: dict[str, list[str]] = {}  # the steps whose `when` a call of this step may make true
        for id in self.order:
            step = self.steps[id]
            self.earlier[id] = set(step.follows).union(*(self.earlier[other] for other in step.follows))
            for other in self.earlier[id]:
                self.later[other].append(id)
            if step.when:
                for other in (id,) if step.when.reads_own_call else step.when.steps:
                    self.watchers.setdefault(other, []).append(id)
        self.matching = lru_cache(maxsize=4096)(self._matching)

    def shared(self, step: Step, other: str) -> Shared:
        """The fields on which a call of `step` is matched with the calls of another step."""
        same = step.follows.get(other, ())
        per = [name for name in step.per if name not in same]
        shared: list[tuple[str, Lacking]] = [(name, "nothing") for name in same]
        step.shares[other] = () if self.steps[other].message else (*shared, *[(name, "anything") for name in per])
        return step.shares[other]

    def _matching(self, kind: Kind, name: str) -> tuple[str, ...]:
        return tuple(id for id, step in self.steps.items() if step.matches(kind, name))
