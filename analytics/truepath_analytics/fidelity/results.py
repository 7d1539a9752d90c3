"""What scoring gives back."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

Dimension = Literal["completeness", "order", "decisions", "state"]
Severity = Literal["critical", "required", "advisory"]
Verdict = Literal["pass", "fail", "unknown"]
Status = Literal["kept", "broken", "unknown", "not_applicable"]

DIMENSIONS: tuple[Dimension, ...] = ("completeness", "order", "decisions", "state")


@dataclass(frozen=True, slots=True)
class Judgement:
    """An evaluator model's rating of one call, from 1 to 5, or None with the reason why there is none."""

    rating: int | None
    reason: str
    model: str = ""


Judgements = Mapping[str, Judgement]  # by the key of each of `Scorer.questions`


@dataclass(frozen=True, slots=True, kw_only=True)
class Violation:
    rule: str
    step: str | None  # None for a contract or a consistent field
    agent: str  # empty when the cause is external, or no span names one
    severity: Severity
    cause: Literal["agent", "external"]
    message: str
    call: int | None  # the position in `Run.calls` of the first call that broke it; None for a missing step
    values: Mapping[str, object]
    loss: float  # the losses of a run add up to 1 - fidelity
    model_labelled: bool = False

    @property
    def counts(self) -> bool:
        """Whether it fails the run."""
        return self.cause == "agent" and self.severity != "advisory"


class Unknown(NamedTuple):
    rule: str
    reason: str


class Excused(NamedTuple):
    step: str
    reason: str


class Prevented(NamedTuple):
    """A call that the guard blocked, and a rule that it would have broken."""

    rule: str
    agent: str
    message: str
    call: int


class Broken(NamedTuple):
    rule: str
    agent: str
    loss: float


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Grade:
    """A score without its words. Equal grades are one object, so they hash and compare by identity."""

    fidelity: float | None
    verdict: Verdict
    dimensions: Mapping[Dimension, float | None]
    kept: tuple[str, ...]
    unknown: tuple[str, ...]
    broken: tuple[Broken, ...]  # one for each violation, in their order
    kinds: tuple[Severity | Literal["external"], ...]  # of each of `broken`


_grades: WeakValueDictionary[Hashable, Grade] = WeakValueDictionary()


def shared(grade: Grade) -> Grade:
    """The one object for all grades like this."""
    dimensions = tuple(grade.dimensions.values())
    key = (grade.fidelity, grade.verdict, dimensions, grade.kept, grade.unknown, grade.broken, grade.kinds)
    return _grades.setdefault(key, grade)


@dataclass(frozen=True, slots=True, kw_only=True)
class Score:
    fidelity: float | None
    verdict: Verdict
    dimensions: Mapping[Dimension, float | None]
    template_version: str
    statuses: Mapping[str, Status]  # a rule that only a race broke counts as kept
    violations: tuple[Violation, ...]  # the root cause first; advisory and external ones last
    unknown: tuple[Unknown, ...]
    excused: tuple[Excused, ...]
    prevented: tuple[Prevented, ...]
    first_wrong_step: str | None  # the step of the first violation that counts, or its rule if it has no step
    first_wrong_call: int | None  # where in `Run.calls` that was; None if the run just ended too soon
    grade: Grade = field(repr=False)
