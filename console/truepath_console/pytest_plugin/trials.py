"""Repeats of one case: how often it passes, and how alike its runs are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from truepath_analytics.consistency import TaskConsistency, task_consistency
from truepath_analytics.observations import attempt_of
from truepath_analytics.reliability.repeats import all_of_k
from truepath_console.pytest_plugin.runs import CapturedRun, check_share, fail, figure

__tracebackhide__ = True

_MOST_SHOWN = 3


@dataclass(frozen=True)
class Trial:
    run: CapturedRun
    error: Exception | None  # what the case raised

    @property
    def passed(self) -> bool:
        """The case raised nothing, the run ended without failing, and its verdict, if it has a template, is pass."""
        ended_well = self.error is None and self.run.outcome != "failure" and self.run.run.state == "closed"
        return ended_well and (not self.run.is_scored or self.run.verdict == "pass")


class Trials:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self.all = tuple(trials)
        self.passed = sum(trial.passed for trial in trials)

    def __len__(self) -> int:
        return len(self.all)

    def pass_hat_k(self, k: int) -> float:
        """The chance that k of these trials, drawn at random, all passed."""
        if not 1 <= k <= len(self):
            raise ValueError(f"k must be from 1 to the number of trials, {len(self)}, not {k}")
        return all_of_k(self.passed, len(self), k)

    @cached_property
    def consistency(self) -> TaskConsistency:
        return task_consistency([attempt_of(trial.run.run) for trial in self.all])

    def assert_pass_hat_k(self, k: int | None = None, *, at_least: float = 1.0) -> None:
        """Without arguments: every trial passed."""
        check_share(at_least)
        k = len(self) if k is None else k
        if (value := self.pass_hat_k(k)) < at_least:
            counts = f"{self.passed} of {len(self)} trials passed"
            fail(f"pass^{k} is {figure(value)}, and should be at least {at_least:g}: {counts}.", *self._failures())

    def assert_reproducible(self, at_least: float = 1.0) -> None:
        """On the reproducibility score, which weighs paths, arguments and outputs."""
        check_share(at_least)
        found = self.consistency
        # Weights that add up to 1 can leave a perfect score a rounding error short.
        if found.score is None or round(found.score, 9) < at_least:
            fail(f"Reproducibility is {figure(found.score)}, and should be at least {at_least:g}.", *self._variety())

    def assert_same_steps(self) -> None:
        """Whatever their arguments and outputs."""
        if len(self) < 2 or self.consistency.distinct_sequences > 1:
            fail("The trials did not all take the same steps.", *self._variety())

    def _failures(self) -> Iterator[str]:
        """One example of each way of failing, the commonest first."""
        ways: dict[object, list[int]] = {}
        for number, trial in enumerate(self.all, start=1):
            if not trial.passed:
                broken = tuple(trial.run.broken) if trial.run.is_scored else ()
                ways.setdefault((broken, type(trial.error), trial.run.outcome), []).append(number)
        for numbers in sorted(ways.values(), key=len, reverse=True)[:_MOST_SHOWN]:
            trial = self.all[numbers[0] - 1]
            alike = f" and {len(numbers) - 1} more like it" if len(numbers) > 1 else ""
            raised = f" raised {type(trial.error).__name__}: {str(trial.error)[:500]}" if trial.error else ":"
            yield from ("", f"Trial {numbers[0]}{alike}{raised}", *trial.run.explain())
        if len(ways) > _MOST_SHOWN:
            yield f"… and {len(ways) - _MOST_SHOWN} more ways of failing."

    def _variety(self) -> Iterator[str]:
        found = self.consistency
        yield found.words
        yield from (f"  {each.runs:>4} × {' → '.join(each.steps) or 'no steps'}" for each in found.variants)
        if found.divergence:
            yield found.divergence.words
