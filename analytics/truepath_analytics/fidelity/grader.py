"""Grades many runs of one shape by remembering where each sequence of probe outcomes led."""

from collections.abc import Callable, Hashable
from typing import Any

from truepath_analytics.fidelity.content import Labels, Probe, Texts
from truepath_analytics.fidelity.entries import Trail
from truepath_analytics.fidelity.results import Grade

Grader = Callable[[Texts, Texts], Grade]
_Node = tuple[Probe[Any, Any], Any, dict[Hashable, Any]]

MAX_NODES = 2000  # for one shape; past it, a run that takes a new path is scored in full


def remembering(score: Callable[[Texts, Texts, Trail], Grade]) -> Grader:
    """`score` must read content only through the probes that it adds to the trail."""
    top: dict[Hashable, _Node | Grade] = {}
    room = MAX_NODES

    def grade(arguments: Texts, results: Texts) -> Grade:
        nonlocal room
        node = top.get(None)
        labels: Labels = {}
        while type(node) is tuple:
            probe, subject, branches = node
            node = branches.get(probe(subject, arguments, results, labels))
        if node is not None:
            return node  # type: ignore[return-value]
        trail: Trail = []
        found = score(arguments, results, trail)
        if len(trail) < room:
            branches, key = top, None
            for probe, subject, outcome in trail:
                room -= key not in branches
                _, _, branches = branches.setdefault(key, (probe, subject, {}))  # type: ignore[misc]
                key = outcome
            branches[key] = found
            room -= 1
        return found

    return grade
