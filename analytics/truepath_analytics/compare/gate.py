"""The release gate: is the candidate no worse than the baseline, within a tolerance?"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from truepath_analytics.compare.difference import Cells, difference
from truepath_analytics.compare.measures import Trial, Version
from truepath_analytics.reliability.corpus import Floats, number_tasks
from truepath_collector.errors import UserError

Verdict = Literal["pass", "fail", "inconclusive"]
Kind = Literal["fidelity", "rule", "success", "pass_hat_k", "reproducibility", "known"]

_LARGEST_USUAL_K = 4
_MOST_EXAMPLES = 5


@dataclass(frozen=True, kw_only=True)
class Measure:
    """Higher is better. For a rule, the values are the shares of runs that did not break it."""

    name: str
    kind: Kind
    verdict: Verdict
    tolerance: float
    baseline: float | None
    candidate: float | None
    change: float | None = None
    low: float | None = None
    high: float | None = None
    more_runs: int | None = None  # of each version
    words: str


@dataclass(frozen=True)
class CriticalViolation:
    rule: str
    runs: int
    examples: tuple[str, ...]  # run ids
    words: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    verdict: Verdict
    words: str
    tolerance: float
    confidence: float
    baseline_runs: int
    candidate_runs: int
    paired_tasks: int
    more_runs: int | None  # of each version, when inconclusive for want of runs
    measures: tuple[Measure, ...]
    new_critical: tuple[CriticalViolation, ...]
    notes: tuple[str, ...]


class _Question(NamedTuple):
    name: str
    kind: Kind
    baseline: Cells
    candidate: Cells
    tolerance: float


def compare_versions(
    baseline: Sequence[Trial],
    candidate: Sequence[Trial],
    *,
    tolerance: float = 0.02,
    confidence: float = 0.95,
    critical: Collection[str] = (),
    k: int | None = None,
    seed: int = 0,
) -> Comparison:
    """Compare two versions' runs. `critical` lists the rules that the candidate may not be the first to break."""
    if not 1e-6 <= tolerance < 1:
        raise UserError(f"the tolerance lies between 0.000001 and 1, such as 0.02, not at {tolerance:g}")
    if not 0.5 < confidence <= 0.9999:
        raise UserError(f"the confidence lies between 0.5 and 0.9999, such as 0.95, not at {confidence:g}")
    if k is not None and k < 2:
        raise UserError(f"k must be 2 or more, not {k}: pass^1 is the success rate")
    for name, trials in ("baseline", baseline), ("candidate", candidate):
        if not trials:
            raise UserError(f"The {name} has no runs.")
    task = number_tasks(trial.task_id for trials in (baseline, candidate) for trial in trials)
    tasks = int(task.max()) + 1
    old, new = Version(baseline, task[: len(baseline)], tasks), Version(candidate, task[len(baseline) :], tasks)
    questions = list(_questions(old, new, tolerance, k, seed))
    if not questions:
        raise UserError("There is nothing to compare: the runs have no outcomes, no scores and no repeated tasks.")

    # One measure is enough to fail, so each gets a share of the risk (Bonferroni, two-sided). A pass needs every
    # measure, so its risk need not be shared.
    z_fail = NormalDist().inv_cdf(1 - (1 - confidence) / (2 * len(questions)))
    z_pass = NormalDist().inv_cdf(confidence)
    runs = min(len(baseline), len(candidate))
    measures = tuple(_judge(question, z_pass, z_fail, runs) for question in questions)
    # Runs that hang or stop reporting drop out of the measures above, which must not let a candidate through.
    with_outcome = bool(old.success.size.any())
    known = _Question("fully known", "known", old.fully_known(with_outcome), new.fully_known(with_outcome), tolerance)
    if (blind := _judge(known, z_pass, z_fail, runs)).verdict == "fail":
        words = f"Runs with an outcome and no unknown rule fell from {blind.baseline:.1%} to {blind.candidate:.1%}."
        measures += (replace(blind, verdict="inconclusive", words=words),)
    new_critical = tuple(_new_critical(baseline, candidate, critical))
    failed = [measure for measure in measures if measure.verdict == "fail"]
    undecided = [measure for measure in measures if measure.verdict == "inconclusive"]
    verdict: Verdict = "fail" if failed or new_critical else "inconclusive" if undecided else "pass"
    more_runs = None
    if verdict == "fail":
        words = " ".join([*(each.words for each in new_critical), *(each.words for each in failed[:3])])
        words += f" {len(failed) - 3} more measures fail." if len(failed) > 3 else ""
    elif verdict == "pass":
        words = f"With {confidence * 100:g}% confidence, no measure is worse by more than its tolerance."
    else:
        more_runs = max((each.more_runs for each in undecided if each.more_runs), default=None)
        words = f"Nothing is clearly worse, but {len(undecided)} of {len(measures)} measures may be."
        words += f" Deciding needs about {more_runs:,} more runs of each version." if more_runs else ""
        words = " ".join([words, *[each.words for each in undecided if not each.more_runs][:3]])
    shared = np.intersect1d(old.task, new.task)
    return Comparison(
        verdict=verdict,
        words=words,
        tolerance=tolerance,
        confidence=confidence,
        baseline_runs=len(baseline),
        candidate_runs=len(candidate),
        paired_tasks=len(shared),
        more_runs=more_runs,
        measures=measures,
        new_critical=new_critical,
        notes=tuple(_notes(old, new, {question.kind for question in questions})),
    )


def _questions(old: Version, new: Version, tolerance: float, k: int | None, seed: int) -> Iterator[_Question]:
    basics = [
        _Question("fidelity", "fidelity", old.fidelity(), new.fidelity(), tolerance),
        *(_Question(rule, "rule", old.rule(rule), new.rule(rule), tolerance) for rule in sorted(old.rules | new.rules)),
        _Question("success", "success", old.success, new.success, tolerance),
    ]
    yield from (question for question in basics if question.baseline.size.any() or question.candidate.size.any())

    # A few repeats among single runs are retries: they say little about the rest, and could never be decided.
    repeats = min(_usual_trials(old.success.size), _usual_trials(new.success.size))
    if k is not None and k > repeats:
        raise UserError(f"pass^{k} needs {k} finished runs of most tasks in each version, and they have {repeats}.")
    if (k := k or min(repeats, _LARGEST_USUAL_K)) > 1:
        # Success that falls by the tolerance lowers pass^k by up to k times as much.
        yield _Question(f"pass^{k}", "pass_hat_k", old.pass_hat(k), new.pass_hat(k), min(1.0, k * tolerance))
    if all(_usual_trials(np.bincount(side.task).astype(float)) > 1 for side in (old, new)):
        paths = old.reproducibility(seed), new.reproducibility(seed)
        if all(side.size.any() for side in paths):
            yield _Question("reproducibility", "reproducibility", *paths, tolerance)


def _usual_trials(by_task: Floats) -> int:
    tried = np.sort(by_task[by_task > 0])
    return int(tried[len(tried) // 2]) if len(tried) else 0


def _judge(question: _Question, z_pass: float, z_fail: float, runs: int) -> Measure:
    name, kind, old, new, tolerance = question
    found = difference(old, new)
    if found is None:
        means = [float(np.average(side.mean, weights=side.size)) if side.size.any() else None for side in (old, new)]
        words = f"{name} is unknown in every run of the {'baseline' if means[0] is None else 'candidate'}."
        return Measure(
            name=name,
            kind=kind,
            verdict="inconclusive",
            tolerance=tolerance,
            baseline=means[0],
            candidate=means[1],
            words=words,
        )

    change, low, high = found.change, found.low(z_pass), found.high(z_fail)
    verdict: Verdict = "pass" if low >= -tolerance else "fail" if high < 0 and change < -tolerance else "inconclusive"
    words = f"{name} went from {found.baseline:.3f} to {found.candidate:.3f}"
    if kind == "rule":
        words = f"{name} was broken in {1 - found.baseline:.1%} of runs and now in {1 - found.candidate:.1%}"
    words += f" (change {change:+.3f}, from {low:+.3f} to {high:+.3f}; tolerance {tolerance:g})."
    more_runs = None
    if verdict == "inconclusive":
        if change < -tolerance:
            growth = found.growth_to_narrow(-change, z_fail)
        else:
            # A change right at the tolerance would need endless runs; more of them will move it one way or the other.
            growth = found.growth_to_narrow(max(tolerance + min(change, 0), tolerance / 2), z_pass)
        more_runs = max(1, ceil(runs * max(growth - 1, 0.1)))
        words += f" About {more_runs:,} more runs of each version would decide it."
    return Measure(
        name=name,
        kind=kind,
        verdict=verdict,
        tolerance=tolerance,
        baseline=found.baseline,
        candidate=found.candidate,
        change=change,
        low=low,
        high=high,
        more_runs=more_runs,
        words=words,
    )


def _new_critical(
    baseline: Sequence[Trial], candidate: Sequence[Trial], critical: Collection[str]
) -> Iterator[CriticalViolation]:
    watched = set(critical) - {rule for trial in baseline for rule in trial.broken}
    offenders: dict[str, list[str]] = {}
    for trial in candidate:
        for rule in watched.intersection(trial.broken):
            offenders.setdefault(rule, []).append(trial.id)
    for rule, ids in sorted(offenders.items()):
        examples = tuple(filter(None, ids[:_MOST_EXAMPLES]))
        words = f"The critical rule {rule}, which the baseline never broke, is broken in {len(ids):,} of the runs"
        yield CriticalViolation(rule, len(ids), examples, words + (f", such as {examples[0]}." if examples else "."))


def _notes(old: Version, new: Version, asked: set[Kind]) -> Iterator[str]:
    in_old, in_new = np.isin(old.task, new.task), np.isin(new.task, old.task)
    for name, own, other in ("baseline", in_old, in_new), ("candidate", in_new, in_old):
        if other.all() and not own.all():
            yield f"Tasks that only the {name} ran are not compared: {int((~own).sum()):,} of its runs."
    if undecided := sorted((old.unknown_rules | new.unknown_rules) - old.rules - new.rules):
        yield f"Unknown wherever they apply, in both versions, and so not compared: {', '.join(undecided)}."
    if "fidelity" not in asked:
        yield "No run has a fidelity score, so fidelity and rules are not compared."
    if "success" not in asked:
        yield "No run has an outcome, so success is not compared."
    if not asked & {"pass_hat_k", "reproducibility"}:
        yield "Most tasks were not repeated in both versions, so pass^k and reproducibility are not compared."
