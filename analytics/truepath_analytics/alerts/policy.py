"""What the alerts need to know of a template and of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from truepath_analytics.fidelity import Template

Measure = Literal["violations", "fidelity", "reliability", "unknown", "silence"]
Broken = tuple[str, str, float]  # the rule, the agent blamed and the fidelity lost


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What is watched in one workflow. The default suits a workflow that has no template."""

    rules: frozenset[str] = frozenset()  # those above advisory
    critical: frozenset[str] = frozenset()
    objective: float | None = None
    reliability: float | None = None
    unknown: float | None = None
    silence: float | None = None  # seconds; None is learnt from the traffic, and 0 is never

    @property
    def limits(self) -> dict[Measure, float]:
        """Each stated threshold, as the most that a mean of losses, failures or unknowns may be."""
        stated: dict[Measure, float | None] = {
            "fidelity": None if self.objective is None else 1 - self.objective,
            "reliability": None if self.reliability is None else 1 - self.reliability,
            "unknown": self.unknown,
        }
        return {measure: limit for measure, limit in stated.items() if limit is not None}


def policy_of(template: Template) -> Policy:
    return Policy(
        rules=frozenset(rule.id for rule in template.rules if rule.severity != "advisory"),
        critical=frozenset(rule.id for rule in template.rules if rule.severity == "critical"),
        objective=template.objective,
        reliability=template.alerts.reliability,
        unknown=template.alerts.unknown,
        silence=template.alerts.silence,
    )


@dataclass(frozen=True, slots=True)
class LateViolation:
    """What a run was found to break after it had been counted."""

    id: str
    workflow: str
    version: str
    model: str
    end_ns: int
    broken: tuple[Broken, ...]


class ScoredRun(Protocol):
    """A closed run and its score."""

    @property
    def id(self) -> str: ...
    @property
    def task_id(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def model(self) -> str: ...
    @property
    def outcome(self) -> str: ...
    @property
    def verdict(self) -> str: ...
    @property
    def fidelity(self) -> float | None: ...
    @property
    def end_ns(self) -> int: ...  # nanoseconds since 1970
    @property
    def kept(self) -> Sequence[str]: ...
    @property
    def unknown(self) -> Sequence[str]: ...
    @property
    def broken(self) -> Sequence[Broken]: ...  # the root cause first
