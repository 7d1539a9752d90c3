"""Reproducibility across tasks: group the runs, measure each task, and sum up."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import get_args

from truepath_analytics.consistency.attempts import Attempt, canonical, digest
from truepath_analytics.consistency.outputs import Embedder
from truepath_analytics.consistency.tasks import (
    DIAGNOSES,
    USUAL_WEIGHTS,
    Diagnosis,
    Level,
    TaskConsistency,
    Weights,
    diagnose,
    task_consistency,
)


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The measures are means over the repeated tasks, each counting once."""

    runs: int
    repeated_tasks: int
    ungrouped_runs: int  # with no task id, and no other run with the same input
    score: float | None
    sequence_similarity: float | None
    modal_share: float | None
    position_agreement: float | None
    argument_consistency: float | None
    output_exact: float | None
    output_rouge_l: float | None
    output_tfidf_cosine: float | None
    output_embedding_cosine: float | None
    success_rate: float | None
    success_variance: float | None
    distinct_sequences: dict[int, int]  # how many tasks have each number of them
    levels: dict[Level, int]
    diagnoses: dict[Diagnosis, int]
    diagnosis: Diagnosis | None


@dataclass(frozen=True)
class Consistency:
    summary: Summary
    tasks: tuple[TaskConsistency, ...]  # the least reproducible first
    words: str


def task_key(task_id: str, content: object) -> str:
    """What repeats share: the task id, or else a hash of the input. Empty when there is neither."""
    if task_id != "":
        return str(task_id)
    text = canonical(content)
    return "" if text is None else f"input:{digest(text)}"


def analyse_consistency(
    attempts: Iterable[Attempt], *, weights: Weights = USUAL_WEIGHTS, embed: Embedder | None = None, seed: int = 0
) -> Consistency:
    """Compare the runs of a workflow that share a task id, or else an input."""
    groups: dict[tuple[str, str], list[Attempt]] = {}
    runs = 0
    for attempt in attempts:
        runs += 1
        if key := task_key(attempt.task_id, attempt.input):
            groups.setdefault((attempt.workflow, key), []).append(attempt)
    tasks = [
        task_consistency(group, task_id=key, weights=weights, embed=embed, seed=seed)
        for (_, key), group in groups.items()
        if len(group) > 1 or group[0].task_id != ""
    ]
    tasks.sort(key=lambda task: 2 if task.score is None else task.score)
    repeated = [task for task in tasks if task.runs > 1]
    outputs = [task.output for task in repeated if task.output]
    similarity = _mean(task.sequence_similarity for task in repeated)
    success = _mean(task.success_rate for task in repeated)
    rouge_l, embedded = _mean(each.rouge_l for each in outputs), _mean(each.embedding_cosine for each in outputs)
    levels, diagnoses = Counter(task.level for task in repeated), Counter(task.diagnosis for task in repeated)

    diagnosis = None
    words = "No task was run twice, so there is nothing to compare. Give repeats the same task id, or the same input."
    if similarity is not None:
        diagnosis, words = diagnose(similarity, success, rouge_l if embedded is None else embedded)
        tally = ", ".join(f"{diagnoses[kind]:,} {name}" for kind, name in DIAGNOSES.items() if diagnoses[kind])
        words += f" By task: {tally}."
    summary = Summary(
        runs=runs,
        repeated_tasks=len(repeated),
        ungrouped_runs=runs - sum(task.runs for task in tasks),
        score=_mean(task.score for task in repeated),
        sequence_similarity=similarity,
        modal_share=_mean(task.modal_share for task in repeated),
        position_agreement=_mean(task.position_agreement for task in repeated),
        argument_consistency=_mean(task.argument_consistency for task in repeated),
        output_exact=_mean(each.exact for each in outputs),
        output_rouge_l=rouge_l,
        output_tfidf_cosine=_mean(each.tfidf_cosine for each in outputs),
        output_embedding_cosine=embedded,
        success_rate=success,
        success_variance=_mean(task.success_variance for task in repeated),
        distinct_sequences=dict(sorted(Counter(task.distinct_sequences for task in repeated).items())),
        levels={level: levels[level] for level in get_args(Level)},
        diagnoses={kind: diagnoses[kind] for kind in DIAGNOSES},
        diagnosis=diagnosis,
    )
    return Consistency(summary, tuple(tasks), words)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
