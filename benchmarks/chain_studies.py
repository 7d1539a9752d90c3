"""TraceToChain's studies, repeated on chains of our own with both methods side by side.

python -m benchmarks.chain_studies [--quick] [--only STUDY] [--real FILE ...]
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.chains import SEVEN, draw, draw_with_memory, random_chain
from truepath_analytics.reliability import analyse_reliability, fit_chain, states_from_features
from truepath_analytics.reliability.corpus import build_corpus
from truepath_analytics.reliability.observed import aalen_johansen, ended_by_length, extended
from truepath_analytics.reliability.simulation import walk

HORIZON = 50
missed = []


def target(what, met):
    print(f"  {'met   ' if met else 'MISSED'} {what}")
    if not met:
        missed.append(what)


def both_methods(sequences, outcomes, task_ids=None, *, within=HORIZON):
    return (
        analyse_reliability(sequences, outcomes, task_ids, within=within),
        analyse_reliability(sequences, outcomes, task_ids, within=within, method="paper"),
    )


def observed_curve(sequences, outcomes, steps=HORIZON):
    return extended(aalen_johansen(ended_by_length(build_corpus(sequences, outcomes)))[:, 0], steps)[1:]


def gap(curve, other):
    return float(abs(np.asarray(curve)[: len(other)] - other).max())


def closed_form(rng, scale):
    chains, runs = scale(100), 100_000
    print(f"Closed form against {runs:,} simulated runs, {chains} chains of each size (the methods share the solver)")
    worst = 0.0
    for states in (5, 10, 50, 100, 500):
        errors = []
        for _ in range(chains):
            chain = random_chain(states, rng)
            successes = np.cumsum([(to == states).sum() for _, _, to in walk(chain, runs, rng, 10_000)]) / runs
            errors.append((abs(successes[-1] - chain.eventual), gap(chain.curve(len(successes)), successes[1:])))
        eventual, curve = np.max(errors, 0)
        worst = max(worst, curve)
        print(f"  {states:>3} states: largest error {eventual:.4f} on R∞, {curve:.4f} anywhere on the curve")
    bound = np.sqrt(np.log(2 * 5 * chains / 0.01) / (2 * runs))
    target(f"within the simulations' own noise (99% bound {bound:.4f})", worst <= bound)


def audit(rng, scale):
    print("Audit verdicts, five states")
    verdicts = {}
    for name, source, runs, corpora in (
        ("first-order", draw, 300, scale(200)),
        ("second-order", draw_with_memory, 300, scale(100)),
        ("first-order", draw, 10_000, scale(200)),
    ):
        reports = [both_methods(*source(random_chain(5, rng), runs, rng)) for _ in range(corpora)]
        ours, paper = (Counter(report.audit.verdict for report in side) for side in zip(*reports, strict=True))
        verdicts[name, runs] = {verdict: count / corpora for verdict, count in ours.items()}
        print(f"  {corpora} {name} corpora of {runs:,} runs: corrected {dict(ours)}, paper {dict(paper)}")
    target("no first-order corpus fails", not any("fail" in verdicts["first-order", runs] for runs in (300, 10_000)))
    target("every second-order corpus fails", verdicts["second-order", 300].get("fail") == 1)
    target("at least 85% pass at 10,000 runs", verdicts["first-order", 10_000].get("pass", 0) >= 0.85)


def with_noisy_features(sequences, chain, rng):
    """Forget the true states, and find them again from one-hot features with noise."""
    unit = dict(zip(chain.states, np.eye(len(chain.states)), strict=True))
    return states_from_features(sequences, lambda step: unit[step] + rng.normal(0, 0.08, len(unit))).sequences


def held_out(rng, scale):
    print(
        "Held-out curve error on seven chains, 5% watched briefly: median / maximum over the seven, mean of the seeds"
    )
    print(
        f"  {'runs a half':<26}{'paper':>14}{'its yardstick':>15}{'corrected':>15}{'as reported':>15}{'true chain':>15}"
    )
    results = {}
    for runs, seeds, noisy in ((200, 60, False), (200, 20, True), (5_000, 10, False), (50_000, 10, False)):
        errors = np.zeros((scale(seeds), len(SEVEN), 5))
        for seed, i in np.ndindex(errors.shape[:2]):
            chain = list(SEVEN.values())[i]
            (sequences, outcomes), test = (draw(chain, runs, rng, censored=0.05) for _ in range(2))
            ours, paper = both_methods(with_noisy_features(sequences, chain, rng) if noisy else sequences, outcomes)
            truth = observed_curve(*test)
            # The paper scores itself against a curve that counts censored runs as unsuccessful.
            its_truth = observed_curve(test[0], [outcome is True for outcome in test[1]])
            errors[seed, i] = [
                gap(paper.model_curve, truth),
                gap(paper.model_curve, its_truth),
                *(gap(curve, truth) for curve in (ours.model_curve, ours.curve, chain.curve(HORIZON))),
            ]
        median, maximum = results[runs, noisy] = np.median(errors, 1).mean(0), errors.max(1).mean(0)
        label = f"{runs:,}{', noisy features' * noisy} ({len(errors)})"
        print(f"  {label:<25}" + "".join(f"{a:.4f}/{b:.4f}".rjust(15) for a, b in zip(median, maximum, strict=True)))
    target("200 a half: median at most 0.055", results[200, False][0][2] <= 0.055)
    median, maximum = results[50_000, False]
    target("50,000 a half: median at most 0.005, maximum at most 0.01", median[2] <= 0.005 and maximum[2] <= 0.01)


def sparse_chain(states, rng):
    return random_chain(states, rng, exits=(0.09, 0.01), branches=3)


def sparse(rng, scale):
    print(f"100 sparse states, 500 runs, {scale(60)} chains: mean of the largest error against the true curve")
    print(f"  {'':<26}{'paper':>8}{'no prior':>10}{'corrected':>11}{'as reported':>13}")
    for label, start in ("runs start anywhere", np.r_[np.full(100, 0.01), 0, 0]), ("runs start in one state", None):
        errors = []
        for _ in range(scale(60)):
            chain = sparse_chain(100, rng)
            chain = chain if start is None else replace(chain, start=start)
            sequences, outcomes = draw(chain, 500, rng)
            ours, truth = analyse_reliability(sequences, outcomes, within=HORIZON), np.array(chain.curve(HORIZON))
            others = [fit_chain(sequences, outcomes, prior).curve(HORIZON) for prior in ("laplace", "none")]
            errors.append([gap(curve, truth) for curve in (*others, ours.model_curve, ours.curve)])
        paper, plain, model, reported = np.mean(errors, 0)
        print(f"  {label:<26}{paper:>8.3f}{plain:>10.3f}{model:>11.3f}{reported:>13.3f}")
        if start is not None:
            target("at most 0.02", model <= 0.02)


def coverage(rng, scale):
    print("Coverage of 95% intervals")
    columns = ("rate", "R(10) shown", "chain R(10)", "chain R∞", "mean steps", "paper R∞")
    print(f"  {'':<44}" + "".join(f"{column:>13}" for column in columns))
    lowest, highest = 1.0, 0.0
    for label, make, runs, options in (
        ("seven chains", None, 500, {}),
        ("seven chains, bootstrap", None, 500, {"intervals": "bootstrap"}),
        ("seven chains, censored", None, 500, {"censored": 0.3}),
        ("seven chains", None, 10_000, {}),
        ("20 sparse states", lambda: sparse_chain(20, rng), 500, {}),
        ("100 sparse states", lambda: sparse_chain(100, rng), 500, {}),
        ("125 tasks with correlated runs", None, 500, {"tasks": 125}),
    ):
        hits = []
        for repetition in range(scale(400)):
            chain = make() if make else list(SEVEN.values())[repetition % len(SEVEN)]
            hits.append(_covered(chain, runs, rng, repetition, **options))
        shares = np.nanmean(hits, 0)
        lowest, highest = min(lowest, *shares[:-1]), max(highest, *shares[:-1])
        print(f"  {f'{label}, {runs:,} runs':<44}" + "".join(f"{share:>13.1%}" for share in shares))
    target(f"92% to 98%: {lowest:.1%} to {highest:.1%}", lowest >= 0.92 and highest <= 0.98)


def _covered(chain, runs, rng, seed, *, intervals=None, censored=0.0, tasks=None):
    sequences, outcomes = draw(chain, runs, rng, censored=censored)
    task_ids = None
    if tasks:
        # Half the time a run repeats its task's first: the chain is unchanged, but a task's runs are correlated.
        task_ids = np.arange(runs) % tasks
        source = np.where(rng.random(runs) < 0.5, task_ids, np.arange(runs))
        sequences, outcomes = [sequences[i] for i in source], [outcomes[i] for i in source]
    ours = analyse_reliability(sequences, outcomes, task_ids, within=10, intervals=intervals, seed=seed)
    paper_covers = np.nan
    if seed % 4 == 0:  # a quarter of the corpora tell the two methods apart
        paper = analyse_reliability(sequences, outcomes, within=10, method="paper", seed=seed).chain.eventual
        paper_covers = paper.low <= chain.eventual <= paper.high
    band, at_10 = ours.chain.band, chain.reliability(10)
    return [
        ours.success_interval[0] <= chain.eventual <= ours.success_interval[1],
        ours.within.chance.low <= at_10 <= ours.within.chance.high,
        band.low[9] <= at_10 <= band.high[9],
        ours.chain.eventual.low <= chain.eventual <= ours.chain.eventual.high,
        ours.chain.mean_steps.low <= chain.mean_steps <= ours.chain.mean_steps.high,
        paper_covers,
    ]


def real(paths, rng, scale):
    from truepath_analytics.observations import reliability_inputs
    from truepath_console.sources import EVERYTHING, open_source

    print(f"Real runs: median held-out curve error over {scale(100)} half-splits by task")
    print(f"  {'':<50}{'paper':>8}{'by names':>10}{'corrected':>11}{'as reported':>13}{'floor':>8}")
    for path in paths:
        with open_source([path]) as source:
            inputs = reliability_inputs(source.summaries(EVERYTHING))
        sequences, outcomes, task_ids = (np.fromiter(column, object) for column in inputs[:3])
        steps, errors = max(map(len, sequences)), []
        for _ in range(scale(100)):
            tasks = rng.permutation(sorted(set(task_ids)))
            fit = np.isin(task_ids, tasks[: len(tasks) // 2])
            half = sequences[fit], outcomes[fit], task_ids[fit]
            ours, by_names = both_methods(*half, within=steps)
            paper = analyse_reliability(*half, within=steps, method="paper", states="features")
            truth = observed_curve(sequences[~fit], outcomes[~fit], steps)
            curves = paper.model_curve, by_names.model_curve, ours.model_curve, ours.curve, ours.observed.curve
            errors.append([gap(curve, truth) for curve in curves])
        paper, by_names, model, reported, floor = np.median(errors, 0)
        label = f"{path.name} ({len(sequences)})"
        print(f"  {label:<50}{paper:>8.3f}{by_names:>10.3f}{model:>11.3f}{reported:>13.3f}{floor:>8.3f}")
        if len(sequences) >= 100:
            target("within 0.015 of the floor", max(model, reported) <= floor + 0.015)


STUDIES = {study.__name__: study for study in (closed_form, audit, held_out, sparse, coverage)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fortieth of the repetitions; targets are not enforced")
    parser.add_argument("--only", choices=[*STUDIES, "real"])
    parser.add_argument("--real", nargs="+", type=Path, default=[], help="trace files with outcomes and task ids")
    options = parser.parse_args()

    def scale(repetitions):
        return max(1, repetitions // 40) if options.quick else repetitions

    for seed, (name, study) in enumerate(STUDIES.items()):
        if options.only in (None, name):
            study(np.random.default_rng(seed), scale)
    if options.real:
        real(options.real, np.random.default_rng(len(STUDIES)), scale)
    sys.exit(1 if missed and not options.quick else 0)


if __name__ == "__main__":
    main()
