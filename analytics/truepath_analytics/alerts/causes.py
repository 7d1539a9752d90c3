"""What a set of failed runs has in common."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from truepath_analytics.alerts.policy import Broken, ScoredRun

RECENT_FAILURES = 100
EXAMPLES = 3


class Failure(NamedTuple):
    run: int  # its number in the workflow
    id: str
    version: str
    model: str
    broken: tuple[Broken, ...]

    @classmethod
    def of(cls, run: ScoredRun, number: int, broken: tuple[Broken, ...]) -> "Failure":
        return cls(number, run.id, run.version, run.model, broken)

    @property
    def loss(self) -> float:
        return sum(loss for _, _, loss in self.broken)

    def breaks(self, rule: str) -> bool:
        return any(broken[0] == rule for broken in self.broken)


@dataclass(frozen=True, slots=True)
class Cause:
    """Each field is None unless more than half of the failures share it."""

    rule: str | None = None
    agent: str | None = None
    version: str | None = None
    model: str | None = None
    rules: tuple[str, ...] = ()  # every rule that most of them break
    examples: tuple[str, ...] = ()


def remember(failures: list[Failure], failure: Failure) -> None:
    failures.append(failure)
    if len(failures) > RECENT_FAILURES:
        del failures[0]


def common_cause(failures: Sequence[Failure], rule: str | None = None) -> Cause:
    """The cause of `failures`: `rule` when it is known, else the root cause of most of the fidelity that they lost."""
    if rule is None:
        losses: Counter[str] = Counter()
        for failure in failures:
            # The constant gives a vote to failures that lost nothing, such as runs that ended in an error.
            losses[failure.broken[0][0] if failure.broken else ""] += round(1000 * failure.loss) + 1
        rule = majority(losses)
    if rule is not None:
        failures = [failure for failure in failures if failure.breaks(rule)]
    rules = Counter(name for failure in failures for name in dict.fromkeys(name for name, _, _ in failure.broken))
    return Cause(
        rule=rule,
        agent=shared(agent for failure in failures for name, agent, _ in failure.broken if name == rule),
        version=shared(failure.version for failure in failures),
        model=shared(failure.model for failure in failures),
        rules=tuple(name for name, count in rules.items() if 2 * count > len(failures)),
        examples=tuple(failure.id for failure in failures[-EXAMPLES:]),
    )


def shared(values: Iterable[str]) -> str | None:
    return majority(Counter(values))


def majority(votes: Counter[str]) -> str | None:
    return next((value for value, count in votes.most_common(1) if value and 2 * count > votes.total()), None)
