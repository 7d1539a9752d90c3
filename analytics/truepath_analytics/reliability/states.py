"""States found by clustering steps' features, for agents whose step names are too many or say too little."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from truepath_analytics.reliability.corpus import Corpus, Floats, Ints, step_of
from truepath_analytics.reliability.ward import pair_distances, silhouette, squared_distances, ward_partitions
from truepath_collector.errors import UserError

Step = TypeVar("Step")

MAX_CLUSTERS = 15
_MOST_DISTINCT = 2_000
_CENTRES = 256
_SAMPLE = 50_000
_AT_ONCE = 4_096


@dataclass(frozen=True, eq=False)
class StateModel:
    """Frozen clusters: a step belongs to the state of its nearest centre."""

    labels: tuple[str, ...]
    silhouette: float | None  # None for a single state
    centres: Floats
    state_of_centre: Ints

    def assign(self, vectors: ArrayLike) -> Ints:
        return self.state_of_centre[_nearest(np.asarray(vectors, float), self.centres)]


@dataclass(frozen=True, eq=False)
class EncodedRuns:
    sequences: list[tuple[str, ...]]  # each run's states, ready for `analyse_reliability`
    model: StateModel


def states_from_features(
    runs: Iterable[Sequence[Step]],
    encoder: Callable[[Step], Sequence[float]],
    *,
    name: Callable[[Step], str] = str,
    seed: int = 0,
) -> EncodedRuns:
    """Turn each step into a vector with `encoder`, cluster the vectors, and label each state by its steps' names."""
    runs = list(runs)
    steps = [step for run in runs for step in run]
    encoded = [encoder(step) for step in steps]
    try:
        vectors = np.array(encoded, float)
    except (TypeError, ValueError):
        raise UserError("the encoder must return the same number of numbers for every step") from None
    model, state = cluster_steps(vectors, [name(step) for step in steps], seed=seed)
    labelled = map(model.labels.__getitem__, state.tolist())
    return EncodedRuns([tuple(islice(labelled, len(run))) for run in runs], model)


def cluster_steps(
    vectors: Floats, names: Sequence[str], weights: Floats | None = None, *, seed: int = 0
) -> tuple[StateModel, Ints]:
    """Ward's clusters, as many (2 to 15) as give the best silhouette, and the state of each vector."""
    if not len(vectors):
        raise UserError("there are no steps to cluster")
    if vectors.ndim != 2 or not vectors.size or not np.isfinite(vectors).all():
        raise UserError("the encoder must return a list of finite numbers for every step")
    weights = np.ones(len(vectors)) if weights is None else weights
    centres, centre = _centres(vectors, weights, np.random.default_rng(seed))
    mass = np.bincount(centre, weights).astype(float)
    distances = pair_distances(centres)
    partitions = ward_partitions(distances, mass, MAX_CLUSTERS)
    scores = {k: silhouette(distances, mass, partitions[k]) for k in sorted(partitions) if k > 1}
    best = max(scores, key=scores.__getitem__, default=1)
    state = partitions[best][centre]
    return StateModel(_labels(names, state, weights), scores.get(best), centres, partitions[best]), state


def cluster_by_rules(corpus: Corpus, seed: int) -> tuple[Corpus, StateModel]:
    """Cluster on built-in features: the step's name, whether it failed, and whether it repeats the step before."""
    steps, step = np.unique([step_of(state) for state in corpus.states], return_inverse=True)
    called = step[corpus.visits]
    repeats = called == np.roll(called, 1)
    repeats[(corpus.lengths.cumsum() - corpus.lengths)[corpus.lengths > 0]] = False
    kinds, kind = np.unique(corpus.visits * 2 + repeats, return_inverse=True)
    names = [corpus.states[i] for i in kinds // 2]
    failed = [name != step_of(name) for name in names]
    vectors = np.column_stack([np.eye(len(steps))[step[kinds // 2]], failed, kinds % 2])
    names = [f"{name} (again)" if again else name for name, again in zip(names, kinds % 2, strict=True)]
    weights = np.bincount(kind, np.repeat(corpus.weights, corpus.lengths)).astype(float)
    model, state = cluster_steps(vectors, names, weights, seed=seed)
    return replace(corpus, states=model.labels, visits=state[kind]), model


def _centres(vectors: Floats, weights: Floats, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """The distinct vectors, or k-means centres when there are too many, and the centre of each vector."""
    # Equal vectors have equal projections, and sorting one column is far quicker than sorting rows.
    spread = np.ptp(vectors, axis=0)
    direction = rng.standard_normal(vectors.shape[1]) / np.where(spread > 0, spread, 1)
    projections = ((vectors - vectors[0]) * direction).sum(1)
    _, first, distinct = np.unique(projections, return_index=True, return_inverse=True)
    if len(first) <= _MOST_DISTINCT:
        return vectors[first], distinct

    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    sample = first[rng.permutation(len(first))[:_SAMPLE]]
    # The centres only summarise the points for Ward, so they need to cover them, not to converge.
    kmeans = KMeans(_CENTRES, n_init=1, max_iter=5, random_state=int(rng.integers(2**31)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kmeans.fit(vectors[sample], sample_weight=np.bincount(distinct, weights)[distinct[sample]])
    used, centre = np.unique(_nearest(vectors, kmeans.cluster_centers_), return_inverse=True)
    return kmeans.cluster_centers_[used], centre


def _nearest(vectors: Floats, centres: Floats) -> Ints:
    origin = centres.mean(0)
    parts = np.array_split(vectors, len(vectors) // _AT_ONCE + 1)
    return np.concatenate([squared_distances(part - origin, centres - origin).argmin(1) for part in parts])


def _labels(names: Sequence[str], state: Ints, weights: Floats) -> tuple[str, ...]:
    """Name each state after its commonest steps, with a number where two would read alike."""
    number = {name: i for i, name in enumerate(dict.fromkeys(names))}
    distinct, numbered = list(number), np.fromiter(map(number.__getitem__, names), np.intp)
    labels: list[str] = []
    used: Counter[str] = Counter()
    for k in range(int(state.max()) + 1):
        mass = np.bincount(numbered[state == k], weights[state == k])
        order = np.argsort(-mass, kind="stable")[: np.count_nonzero(mass)]
        shown = order[: 1 if mass[order[0]] >= 0.9 * mass.sum() else 2]
        label = " / ".join(distinct[i] for i in shown)
        if len(order) > len(shown):
            label += f" +{len(order) - len(shown)} more"
        used[label] += 1
        labels.append(label if used[label] == 1 else f"{label} #{used[label]}")
    return tuple(labels)
