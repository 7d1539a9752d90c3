"""A loaded template."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from truepath_analytics.fidelity.results import Dimension
from truepath_analytics.fidelity.rules import Rule
from truepath_analytics.fidelity.spec import AlertsSpec, AppliesToSpec
from truepath_analytics.fidelity.steps import Process, Step, fits


@dataclass(frozen=True, kw_only=True, eq=False)
class Template:
    name: str
    version: str  # the declared one, if any, and a digest of all that can change a score
    description: str
    text: str = field(repr=False)
    objective: float | None
    timeout: float | None  # seconds
    applies_to: AppliesToSpec
    alerts: AlertsSpec
    weights: Mapping[Dimension, float]
    rules: tuple[Rule, ...] = field(repr=False)
    process: Process = field(repr=False)

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self.process.steps.values())

    def claims(self, service: str, agents: Iterable[str]) -> bool:
        """Whether it applies to a run that names no workflow. With both kinds of glob, both must fit."""
        services, names = self.applies_to.service, self.applies_to.agent
        if services and not fits(service, services):
            return False
        return any(fits(agent, names) for agent in agents) if names else bool(services)

    def unmatched(self, names_seen: Iterable[str]) -> dict[str, list[str]]:
        """Each step that matches none of these call names, with the nearest of them.

        A forbidden step is meant to match nothing, so it is listed only if a name is nearly its own.
        """
        names = set(names_seen)
        spare = sorted(name for name in names if not any(fits(name, step.match) for step in self.steps))
        forbidden = {rule.step for rule in self.rules if rule.id.startswith("forbidden:")}
        unmatched = {}
        for step in self.steps:
            if step.match and not any(fits(name, step.match) for name in names):
                cutoff = 0.85 if step.id in forbidden else 0.4
                near = [name for glob in step.match for name in get_close_matches(glob, spare, cutoff=cutoff)]
                if near or step.id not in forbidden:
                    unmatched[step.id] = list(dict.fromkeys(near or spare))[:3]
        return unmatched
