"""Chain fit, audit and intervals, against scikit-learn's Ward and silhouette on every step."""

import time

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score, silhouette_score

from benchmarks.chains import SEVEN, draw, random_chain
from benchmarks.measure import figure, quick, ratio
from truepath_analytics.reliability import analyse_reliability, states_from_features

CHAIN = SEVEN["coding"]


def timed(work):
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def ward_on_every_step(vectors):
    """Generous to the peer: one tree and one silhouette, where the recipe needs a silhouette for each of 14 cuts."""
    labels = AgglomerativeClustering(len(CHAIN.states)).fit_predict(vectors)
    silhouette_score(vectors, labels)
    return labels


def against_scikit_learn(steps, rng):
    sequences, outcomes = draw(CHAIN, round(steps / CHAIN.mean_steps), rng)
    names = [name for run in sequences for name in run]
    exact = np.eye(len(CHAIN.states))[[CHAIN.states.index(name) for name in names]]
    noisy = exact + rng.normal(0, 0.08, exact.shape)
    print(f"{len(names):,} steps in {len(sequences):,} runs (CPU seconds)")
    peer, labels = timed(lambda: ward_on_every_step(noisy))
    figure("scikit-learn: Ward and one silhouette, and no chain", peer, "s")

    def from_vectors():
        rows = iter(noisy)
        encoded = states_from_features(sequences, lambda _: next(rows))
        assert adjusted_rand_score(labels, [state for run in encoded.sequences for state in run]) > 0.999
        return analyse_reliability(encoded.sequences, outcomes)

    for label, work in (
        ("step names", lambda: analyse_reliability(sequences, outcomes)),
        ("rule-based features", lambda: analyse_reliability(sequences, outcomes, states="features")),
        ("an encoder's noisy features", from_vectors),
    ):
        seconds, report = timed(work)
        assert abs(report.chain.eventual.value - np.mean(outcomes)) < 0.005
        ratio(f"whole report from {label} ({seconds:.2f} s)", peer / seconds, 20)


def at_scale(chain, runs, rng):
    sequences, outcomes = draw(chain, runs, rng, censored=0.05)
    print(f"{runs:,} runs of about {chain.mean_steps:.0f} steps, on {len(set(sequences)):,} paths (CPU seconds)")
    task_ids = [f"task {i // 4}" for i in range(runs)]
    tenth, _ = timed(lambda: analyse_reliability(sequences[: runs // 10], outcomes[: runs // 10]))
    for label, tasks in ("independent runs", None), ("four runs to a task", task_ids):
        seconds, report = timed(lambda tasks=tasks: analyse_reliability(sequences, outcomes, tasks))
        assert report.audit.verdict == "pass"
        assert abs(report.within.chance.value - chain.reliability(20)) < 0.005
        ratio(f"whole report, {label}", seconds, 10 * runs / 1e6, at_most=True, unit=" s")
        if tasks is None:
            ratio("time for ten times the runs", seconds / tenth, 12, at_most=True)


def main():
    small, rng = quick(__doc__), np.random.default_rng(0)
    against_scikit_learn(10_000 if small else 20_000, rng)
    for chain in CHAIN, random_chain(40, rng, exits=(0.07, 0.03)):
        at_scale(chain, 200_000 if small else 1_000_000, rng)


if __name__ == "__main__":
    main()
