"""Runs as arrays. Identical runs share one path, so later work follows the number of distinct paths."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truepath_collector.errors import UserError

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]
Result = bool | Literal["success", "failure", "censored", "unknown"] | None

SUCCEEDED, FAILED, CENSORED, UNKNOWN = range(4)
START, SUCCESS, FAILURE, OTHER = "START", "SUCCESS", "FAILURE", "OTHER"
MAX_STATES = 200
# Resampling draws whole groups of tasks, so that its cost stops growing with the number of tasks.
MAX_GROUPS = 1_000

_ENDINGS: dict[object, int] = {
    True: SUCCEEDED,
    "success": SUCCEEDED,
    False: FAILED,
    "failure": FAILED,
    "censored": CENSORED,
    "unknown": UNKNOWN,
    None: UNKNOWN,
}
_ERROR = " (error)"


class NotEnoughData(UserError):
    """The runs cannot answer the question. The message says why."""


def state_name(step: str, ok: bool = True) -> str:
    """The state of a call. A failed call is a state of its own, because what follows it differs."""
    return step if ok else step + _ERROR


def step_of(state: str) -> str:
    return state.removesuffix(_ERROR)


def endings_of(outcomes: Iterable[Result]) -> Ints:
    try:
        return np.fromiter(map(_ENDINGS.__getitem__, outcomes), np.intp)
    except KeyError as error:
        raise UserError(
            f"{error.args[0]!r} is not an outcome: use True, False, 'success', 'failure', 'censored' or 'unknown'"
        ) from None


def number_tasks(task_ids: Iterable[Hashable]) -> Ints:
    """Number the tasks from 0. A run without a task id is a task of its own."""
    numbers: dict[Hashable, int] = {}
    keys = (object() if task is None or task == "" else task for task in task_ids)
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.intp)


class Moves(NamedTuple):
    """Every transition of every distinct path. State `m` is START as a source and SUCCESS as a target."""

    path: Ints
    step: Ints  # the source's position in its run, from 1; 0 for START
    previous: Ints  # the state before the source
    source: Ints
    target: Ints


@dataclass(frozen=True)
class Corpus:
    states: tuple[str, ...]
    visits: Ints  # the states of all paths, end to end
    lengths: Ints  # by path
    endings: Ints  # by path
    path: Ints  # by run
    task: Ints  # by run, numbered from 0 without gaps

    @property
    def runs(self) -> int:
        return len(self.path)

    @cached_property
    def tasks(self) -> int:
        return int(self.task.max()) + 1

    @property
    def repeated(self) -> bool:
        return self.tasks < self.runs

    @cached_property
    def weights(self) -> Floats:
        """How many runs took each path."""
        return np.bincount(self.path, minlength=len(self.lengths)).astype(float)

    def count(self, ending: int) -> int:
        return int(self.weights[self.endings == ending].sum())

    @cached_property
    def moves(self) -> Moves:
        m = len(self.states)
        sizes = self.lengths + 1
        first = np.cumsum(sizes) - sizes
        path = np.repeat(np.arange(len(sizes)), sizes)
        step = np.arange(len(path)) - first[path]
        source = np.full(len(path), m)
        source[step > 0] = self.visits
        target = np.roll(source, -1)
        target[first + self.lengths] = m + self.endings
        seen = target < m + CENSORED  # a censored run's way out was not seen
        return Moves(path[seen], step[seen], np.roll(source, 1)[seen], source[seen], target[seen])

    def counts(self, weights: Floats | None = None) -> Floats:
        """Transitions from the states and START (rows) to the states, SUCCESS and FAILURE (columns)."""
        m, moves = len(self.states), self.moves
        by_move = (self.weights if weights is None else weights)[moves.path]
        return tally(moves.source * (m + 2) + moves.target, by_move, m + 1, m + 2)

    def groups(self, rng: np.random.Generator) -> Ints:
        """Each run's resampling group. The runs of a task stay together."""
        units = self.task if self.tasks > 1 else np.arange(self.runs)  # one task: its runs are independent trials
        return (rng.permutation(int(units.max()) + 1) % MAX_GROUPS)[units]

    def select(self, runs: Mask) -> "Corpus":
        kept, path = np.unique(self.path[runs], return_inverse=True)
        visits = self.visits[np.repeat(np.isin(np.arange(len(self.lengths)), kept), self.lengths)]
        used, visits = np.unique(visits, return_inverse=True)
        task = np.unique(self.task[runs], return_inverse=True)[1]
        return Corpus(tuple(self.states[i] for i in used), visits, self.lengths[kept], self.endings[kept], path, task)

    def censor_failures_at(self, step_limit: int) -> "Corpus":
        stopped = (self.endings == FAILED) & (self.lengths >= step_limit)
        return replace(self, endings=np.where(stopped, CENSORED, self.endings))


def tally(cells: Ints, weights: Floats | None, *shape: int) -> Floats:
    """Add the weights up in an array of `shape`, by flat index."""
    return np.bincount(cells, weights, int(np.prod(shape))).astype(float, copy=False).reshape(shape)


def build_corpus(
    sequences: Iterable[Sequence[str]], outcomes: Iterable[Result], task_ids: Iterable[Hashable] | None = None
) -> Corpus:
    """All the runs, those with no outcome included, with one state for each name."""
    distinct: dict[tuple[str, ...], int] = {}
    shape = np.fromiter((distinct.setdefault(tuple(steps), len(distinct)) for steps in sequences), np.intp)
    ending = endings_of(outcomes)
    task = np.arange(len(shape)) if task_ids is None else number_tasks(task_ids)
    if not len(shape) == len(ending) == len(task):
        raise UserError(
            f"each run needs one of each: {len(shape)} sequences, {len(ending)} outcomes, {len(task)} tasks"
        )
    if not len(shape):
        raise NotEnoughData("There are no runs.")

    keys, path = np.unique(shape * 4 + ending, return_inverse=True)
    shapes = list(distinct)
    paths = [shapes[i] for i in (keys // 4).tolist()]
    names = {name: i for i, name in enumerate(dict.fromkeys(chain.from_iterable(shapes)))}
    visits = np.fromiter(map(names.__getitem__, chain.from_iterable(paths)), np.intp)
    states = tuple(f"{name} (step)" if name in (START, SUCCESS, FAILURE, OTHER) else str(name) for name in names)
    return Corpus(states, visits, np.fromiter(map(len, paths), np.intp), keys % 4, path, task)


def usable(corpus: Corpus) -> Corpus:
    """The runs that say something about success, with the rarest states merged into OTHER past MAX_STATES."""
    if not corpus.count(SUCCEEDED) + corpus.count(FAILED):
        if corpus.count(UNKNOWN):
            raise NotEnoughData(
                f"None of the {corpus.runs:,} runs records an outcome, so success cannot be measured. "
                "Record one (the truepath.outcome attribute), or let success mean a passing fidelity verdict."
            )
        raise NotEnoughData(f"None of the {corpus.runs:,} runs has ended yet, so success cannot be measured.")
    if corpus.count(UNKNOWN):
        corpus = corpus.select(corpus.endings[corpus.path] != UNKNOWN)
    if len(corpus.states) <= MAX_STATES:
        return corpus
    seen = np.bincount(corpus.visits, np.repeat(corpus.weights, corpus.lengths))
    kept = np.sort(np.argsort(-seen, kind="stable")[:MAX_STATES])
    merged = np.full(len(seen), MAX_STATES)
    merged[kept] = np.arange(MAX_STATES)
    return replace(corpus, states=(*(corpus.states[i] for i in kept), OTHER), visits=merged[corpus.visits])
