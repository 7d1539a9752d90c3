"""The audit as TraceToChain published it (arXiv 2604.24579): a Kolmogorov–Smirnov test and AIC."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from truepath_analytics.reliability.chain import Chain
from truepath_analytics.reliability.corpus import CENSORED, Corpus, Ints
from truepath_analytics.reliability.observed import ended_by_length
from truepath_analytics.reliability.simulation import walk

SIMULATED_RUNS = 10_000


@dataclass(frozen=True)
class PaperTests:
    ks_statistic: float
    ks_p_value: float
    delta_aic: float  # second order's AIC less first order's: positive favours first order
    accepted: bool


def paper_tests(corpus: Corpus, chain: Chain, rng: np.random.Generator) -> PaperTests:
    from scipy.special import kolmogorov

    m = len(corpus.states)
    real = ended_by_length(corpus)[:, :CENSORED].sum(1)
    steps = 10 * len(real) + 1_000
    simulated = [(target >= m).sum() for _, _, target in walk(chain, SIMULATED_RUNS, rng, steps)]
    ended = np.zeros((2, steps + 1))
    ended[0, : len(real)], ended[1, : len(simulated)] = real / real.sum(), np.array(simulated) / SIMULATED_RUNS
    statistic = float(abs((ended[0] - ended[1]).cumsum()).max())
    p_value = float(kolmogorov(statistic * sqrt(real.sum() * SIMULATED_RUNS / (real.sum() + SIMULATED_RUNS))))

    joined = _concatenated(corpus)
    first = 2 * m * (m - 1) - 2 * _log_likelihood(joined[:-1], joined[1:], m)
    second = 2 * m * m * (m - 1) - 2 * _log_likelihood(joined[:-2] * m + joined[1:-1], joined[2:], m)
    return PaperTests(statistic, p_value, second - first, second >= first and p_value > 0.05)


def _concatenated(corpus: Corpus) -> Ints:
    lengths = corpus.lengths[corpus.path]
    shift = (corpus.lengths.cumsum() - corpus.lengths)[corpus.path] - (lengths.cumsum() - lengths)
    joined: Ints = corpus.visits[np.arange(lengths.sum()) + np.repeat(shift, lengths)]
    return joined


def _log_likelihood(context: Ints, following: Ints, m: int) -> float:
    def total(keys: Ints) -> float:
        counts = np.bincount(keys)
        return float(counts[counts > 0] @ np.log(counts[counts > 0]))

    return total(context * m + following) - total(context)
