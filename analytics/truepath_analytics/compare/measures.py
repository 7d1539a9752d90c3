"""What is compared: each measure's observations, by task, for one version."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepath_analytics.compare.difference import Cells
from truepath_analytics.consistency.pairs import edit_means
from truepath_analytics.reliability.corpus import Floats, Ints
from truepath_analytics.reliability.repeats import all_of_k
from truepath_collector.errors import UserError


@dataclass(frozen=True, slots=True)
class Trial:
    """One run of one version. Whatever is not known is left out."""

    steps: Sequence[str] | None = None
    success: bool | None = None
    fidelity: float | None = None
    broken: Collection[str] = ()  # rule ids
    unknown: Collection[str] = ()
    kept: Collection[str] = ()
    task_id: str = ""
    id: str = ""


@dataclass(frozen=True)
class Version:
    trials: Sequence[Trial]
    task: Ints  # by trial; both versions share the numbering
    tasks: int

    def _cells(self, values: Iterable[float | None]) -> Cells:
        return Cells.of(self.task, np.array(list(values), float), self.tasks)

    def fidelity(self) -> Cells:
        for trial in self.trials:
            if trial.fidelity is not None and not 0 <= trial.fidelity <= 1:
                raise UserError(f"fidelity lies between 0 and 1, not at {trial.fidelity}")
        return self._cells(trial.fidelity for trial in self.trials)

    @cached_property
    def success(self) -> Cells:
        return self._cells(trial.success for trial in self.trials)

    def fully_known(self, with_outcome: bool) -> Cells:
        return self._cells(
            not trial.unknown and (trial.success is not None or not with_outcome) for trial in self.trials
        )

    @cached_property
    def _verdicts(self) -> tuple[list[tuple[frozenset[str], frozenset[str], frozenset[str]] | None], Ints]:
        """The distinct (broken, unknown, kept), where None is a run that was not scored, and each run's."""
        numbers: dict[tuple[frozenset[str], frozenset[str], frozenset[str]] | None, int] = {}
        keys = (
            (frozenset(trial.broken), frozenset(trial.unknown), frozenset(trial.kept))
            if trial.fidelity is not None or trial.broken or trial.unknown or trial.kept
            else None
            for trial in self.trials
        )
        kind = np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.intp)
        return list(numbers), kind

    @property
    def rules(self) -> set[str]:
        """Those that were decided in some run."""
        return {rule for verdict in self._verdicts[0] if verdict for rule in verdict[0] | verdict[2]}

    @property
    def unknown_rules(self) -> set[str]:
        return {rule for verdict in self._verdicts[0] if verdict for rule in verdict[1]}

    def rule(self, rule: str) -> Cells:
        """Whether each run left the rule unbroken, so that a tolerance is a share of all runs."""
        verdicts, kind = self._verdicts
        values = [
            np.nan if not verdict or rule in verdict[1] - verdict[0] else rule not in verdict[0] for verdict in verdicts
        ]
        return Cells.of(self.task, np.array(values, float)[kind], self.tasks)

    def pass_hat(self, k: int) -> Cells:
        trials = self.success.size.astype(np.intp)
        successes = np.rint(self.success.mean * trials).astype(np.intp)
        enough = np.flatnonzero(trials >= k)
        values = np.zeros(self.tasks)
        values[enough] = [
            all_of_k(c, n, k) for c, n in zip(successes[enough].tolist(), trials[enough].tolist(), strict=True)
        ]
        # By Hoeffding, a mean over all sets of k runs is at least as precise as one over disjoint sets.
        return Cells((trials // k).astype(float), values, values)

    def reproducibility(self, seed: int) -> Cells:
        paths: dict[int, Counter[tuple[str, ...]]] = {}
        for run in np.flatnonzero(np.bincount(self.task)[self.task] > 1).tolist():
            if (steps := self.trials[run].steps) is not None:
                paths.setdefault(int(self.task[run]), Counter())[tuple(steps)] += 1
        columns: Floats = np.zeros((3, self.tasks))
        for task, taken in paths.items():
            if taken.total() > 1:
                means = edit_means(taken, seed)
                columns[:, task] = taken.total() // 2, means.similarity, means.squared_similarity
        return Cells(*columns)
