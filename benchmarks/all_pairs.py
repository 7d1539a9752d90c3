"""The whole sequence report on all pairs of tool sequences, against bare rapidfuzz."""

import timeit
from time import process_time

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from benchmarks.measure import figure, quick, ratio
from truepath_analytics.consistency import Attempt, analyse_consistency, sequence_consistency


def best(work, repeat):
    return min(timeit.repeat(work, timer=process_time, number=1, repeat=repeat))


def main():
    repeat, rng = 2 if quick(__doc__) else 7, np.random.default_rng(0)
    for runs, tools, shortest, longest in (1_000, 14, 3, 12), (1_000, 40, 10, 60):
        numbers = [rng.integers(tools, size=rng.integers(shortest, longest + 1)).tolist() for _ in range(runs)]
        sequences = [[f"tool_{number}" for number in each] for each in numbers]
        # The peer gets its best case: sequences already packed into strings.
        packed = ["".join(chr(65 + number) for number in each) for each in numbers]
        attempts = [Attempt(steps, task_id="t") for steps in sequences]

        def bare(packed=packed):
            return process.cdist(packed, packed, scorer=Levenshtein.normalized_similarity)

        expected = bare()[np.triu_indices(runs, 1)].mean(dtype=float)
        assert abs(sequence_consistency(sequences).similarity - expected) < 1e-6
        print(f"{runs:,} sequences of {shortest} to {longest} calls to {tools} tools (CPU time)")
        peer, ours = best(bare, repeat), best(lambda attempts=attempts: analyse_consistency(attempts), repeat)
        figure("bare rapidfuzz", peer * 1e3, "ms")
        ratio(f"the whole sequence report ({ours * 1e3:.0f} ms)", ours / peer, 10, at_most=True)


if __name__ == "__main__":
    main()
