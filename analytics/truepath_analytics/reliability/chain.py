"""The absorbing Markov chain: fitting it, and what follows from it in closed form."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Literal

import numpy as np

from truepath_analytics.reliability.corpus import Floats, Ints, Mask, Result, build_corpus, usable
from truepath_collector.errors import UserError

Prior = Literal["pooled", "laplace", "none"]

MAX_STEPS = 100_000
NEGLIGIBLE = 1e-12


def prior_counts(counts: Floats, prior: Prior) -> Floats:
    """What the prior adds to each state's row. `counts` may be a stack of count matrices."""
    if prior != "pooled":
        return np.full((1, counts.shape[-1]), float(prior == "laplace"))
    # One observation a row, spread as all transitions are. Laplace's m + 2 would swamp a sparse row.
    totals = counts[..., :-1, :].sum(-2, keepdims=True)
    pooled: Floats = (totals + 1 / counts.shape[-1]) / (totals.sum(-1, keepdims=True) + 1)
    return pooled


def smoothed(counts: Floats, prior: Prior) -> Floats:
    """Counts with the prior added. START's row, the last, stays as observed."""
    result = counts.copy()
    result[..., :-1, :] += prior_counts(counts, prior)
    return result


def normalised(weights: Floats) -> Floats:
    totals = weights.sum(-1, keepdims=True)
    shares: Floats = weights / np.where(totals > 0, totals, 1)
    return shares


def solve_stack(rows: Floats, steps: int) -> tuple[Floats, Floats, Floats]:
    """For a stack of chains (START's row last): success and failure curves from step 0, their limits, mean steps."""
    m = rows.shape[-1] - 2
    moves, occupied = rows[:, :m], rows[:, m:, :m]
    # A draw can close a loop that the fitted chain leaves; the leak keeps its system solvable.
    system = np.eye(m) - moves[..., :m] * (1 - NEGLIGIBLE)
    visits = np.linalg.solve(system.transpose(0, 2, 1), occupied.transpose(0, 2, 1)).transpose(0, 2, 1)
    exits = np.zeros((len(rows), steps + 1, 2))
    exits[:, 0] = rows[:, m, m:]
    limits = exits[:, 0] + (visits @ moves[..., m:])[:, 0]
    for step in range(1, steps + 1):
        if occupied.sum() < NEGLIGIBLE:
            break
        flow = occupied @ moves
        occupied, exits[:, step] = flow[..., :m], flow[:, 0, m:]
    return exits.cumsum(1).clip(0, 1), limits.clip(0, 1), visits.sum((1, 2))


def _spread(seeds: Mask, edges: Mask) -> Mask:
    """The nodes that can be reached from `seeds`."""
    reached = frontier = seeds
    while frontier.any():
        frontier = edges[frontier].any(0) & ~reached
        reached = reached | frontier
    return reached


@dataclass(frozen=True, eq=False)
class Chain:
    """Where runs start, and where they go from each state. The columns are the states, SUCCESS and FAILURE.

    A second-order chain has one more row for each (previous state, state) in `contexts`, where -1 is START.
    """

    states: tuple[str, ...]
    start: Floats
    transitions: Floats
    contexts: Ints = field(default_factory=lambda: np.empty((0, 2), np.intp))

    def __post_init__(self) -> None:
        m = len(self.states)
        object.__setattr__(self, "start", np.asarray(self.start, float))
        object.__setattr__(self, "transitions", np.asarray(self.transitions, float))
        if self.start.shape != (m + 2,) or self.transitions.shape != (m + len(self.contexts), m + 2):
            raise UserError(f"{m} states need a row each, and {m + 2} columns: the states, SUCCESS and FAILURE")
        rows = np.vstack([self.start, self.transitions])
        if not (rows >= 0).all() or not (abs(rows.sum(1) - 1) < 1e-6).all():
            raise UserError("the start and each row of transitions must be probabilities that add up to 1")

    @classmethod
    def from_counts(cls, states: Sequence[str], counts: Floats, prior: Prior = "pooled") -> "Chain":
        rows = normalised(smoothed(counts, prior))
        never_left = np.flatnonzero(rows[:-1].sum(1) == 0)
        rows[never_left, never_left] = 1
        return cls(tuple(states), rows[-1], rows[:-1])

    @cached_property
    def state_of_row(self) -> Ints:
        return np.concatenate([np.arange(len(self.states)), self.contexts[:, 1]])

    @cached_property
    def system(self) -> tuple[Floats, Floats]:
        """π and Q over the rows of `transitions`."""
        m, rows = len(self.states), len(self.transitions)
        row_after = np.tile(np.arange(m), (m + 1, 1))
        row_after[self.contexts[:, 0], self.contexts[:, 1]] = np.arange(m, rows)
        pi, q = np.zeros(rows), np.zeros((rows, rows))
        pi[row_after[-1]] = self.start[:m]
        np.put_along_axis(q, row_after[self.state_of_row], self.transitions[:, :m], axis=1)
        return pi, q

    @cached_property
    def _trapped(self) -> Mask:
        return ~_spread(self.transitions[:, -2:].sum(1) > 0, self.system[1].T > 0)

    @property
    def trapped_states(self) -> tuple[str, ...]:
        """The states from which no run ever ends."""
        return tuple(state for state, trapped in zip(self.states, self._trapped, strict=False) if trapped)

    @cached_property
    def _matrix(self) -> Floats:
        """I − Q, where a run that can never end stops at once with no outcome, so that it has an inverse."""
        return np.eye(len(self._trapped)) - self.system[1] * ~self._trapped[:, None]

    @cached_property
    def success_from(self) -> Floats:
        """Nr: the chance of success in the end, from each row."""
        return self.accumulate(self.transitions[:, -2]).clip(0, 1)

    @cached_property
    def visits(self) -> Floats:
        """πN: how often a run passes through each row."""
        return np.asarray(np.linalg.solve(self._matrix.T, self.system[0]), float)

    def accumulate(self, by_row: Floats) -> Floats:
        """N times a vector: its expected total over the rest of a run."""
        return np.asarray(np.linalg.solve(self._matrix, by_row), float)

    @property
    def eventual(self) -> float:
        """R∞: the chance of success with no limit on steps."""
        return min(1.0, float(self.start[-2] + self.system[0] @ self.success_from))

    @property
    def mean_steps(self) -> float | None:
        """None when some runs never end."""
        pi, q = self.system
        return None if (_spread(pi > 0, q > 0) & self._trapped).any() else float(self.visits.sum())

    def _successes(self) -> Iterator[float]:
        occupied, q = self.system
        total = float(self.start[-2])
        while True:
            yield min(total, 1.0)
            total += float(occupied @ self.transitions[:, -2])
            occupied = occupied @ q

    def curve(self, steps: int) -> tuple[float, ...]:
        """R(1), …, R(steps)."""
        return tuple(islice(self._successes(), 1, steps + 1))

    def reliability(self, steps: int) -> float:
        """R(steps): the chance of success within that many steps."""
        return next(islice(self._successes(), steps, None))

    def step_budget(self, target: float) -> int | None:
        """The fewest steps within which success has that chance; None when no budget up to MAX_STEPS has it."""
        if target > self.eventual + NEGLIGIBLE:
            return None
        reached = enumerate(islice(self._successes(), MAX_STEPS + 1))
        return next((steps for steps, chance in reached if chance >= target - NEGLIGIBLE), None)


def fit_chain(sequences: Iterable[Sequence[str]], outcomes: Iterable[Result], prior: Prior = "pooled") -> Chain:
    """The first-order chain of some runs: each one's step names, and how it ended."""
    corpus = usable(build_corpus(sequences, outcomes))
    return Chain.from_counts(corpus.states, corpus.counts(), prior)


def one_state_reliability(success_hazard: float, failure_hazard: float, steps: int) -> float:
    """R(steps) when every step has the same two chances of ending the run."""
    hazard = success_hazard + failure_hazard
    return success_hazard / hazard * (1 - (1 - hazard) ** steps) if hazard else 0.0


def goel_okumoto(success_hazard: float, steps: int) -> float:
    """The limit of `one_state_reliability` as successes become rare and failures rarer still."""
    return float(-np.expm1(-success_hazard * steps))
