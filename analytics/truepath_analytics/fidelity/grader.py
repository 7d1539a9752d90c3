"""Grades many runs of one shape by remembering where each sequence of probe outcomes led."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from truepath_analytics.fidelity.content import Labels, Probe, Texts
from truepath_analytics.fidelity.history import Trail
from truepath_analytics.fidelity.results import Grade

Grader = Callable[[Texts, Texts], Grade]
Answer = TypeVar("Answer", Grade, bool)
_Node = tuple[Probe[Any], dict[Hashable, Any]]

MAX_NODES = 2000  # for one shape; past it, a run that takes a new path is scored in full


def remembering(score: Callable[[Texts, Texts, Trail], Answer]) -> Callable[[Texts, Texts], Answer]:
    """`score` must read content only through the probes that it adds to the trail."""
    top: dict[Hashable, _Node | Answer] = {}
    room = MAX_NODES

    def grade(arguments: Texts, results: Texts) -> Answer:
        nonlocal room
        node = top.get(None)
        labels: Labels = {}
        while type(node) is tuple:
            probe, branches = node
            node = branches.get(probe(arguments, results, labels))
        if node is not None:
            return node  # type: ignore[return-value]
        trail: Trail = []
        found = score(arguments, results, trail)
        if len(trail) < room:
            branches, key = top, None
            for probe, outcome in trail:
                room -= key not in branches
                _, branches = branches.setdefault(key, (probe, {}))  # type: ignore[misc]
                key = outcome
            branches[key] = found
            room -= 1
        return found

    return grade
