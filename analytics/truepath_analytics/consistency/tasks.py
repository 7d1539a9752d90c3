"""The reproducibility of one task: its measures, their weighted score, the level reached and a diagnosis."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from math import isfinite
from typing import Literal

from truepath_analytics.consistency.attempts import (
    Attempt,
    Divergence,
    calls_of,
    canonical,
    digest,
    first_divergence,
)
from truepath_analytics.consistency.outputs import Embedder, OutputSimilarity, output_similarity
from truepath_analytics.consistency.paths import Choice, argument_consistency, sequence_consistency
from truepath_collector.errors import UserError

Level = Literal["exact", "same_path", "equivalent", "same_output", "none"]
Diagnosis = Literal["stable", "many_valid_paths", "same_path_bad_results", "erratic"]

SAME_PATH = 0.8  # sequence similarity
GOOD_SUCCESS = 0.9
SAME_OUTPUT = 0.8
_MOST_VARIANTS = 10

DIAGNOSES: dict[Diagnosis, str] = {
    "stable": "stable",
    "many_valid_paths": "many valid paths",
    "same_path_bad_results": "same path with bad results",
    "erratic": "erratic",
}
_ADVICE: dict[Diagnosis, str] = {
    "stable": "",
    "many_valid_paths": " The variety does no harm unless the process prescribes one path.",
    "same_path_bad_results": " Look at arguments, tools and data, not at planning.",
    "erratic": " Look at the first step at which runs part.",
}


@dataclass(frozen=True)
class Weights:
    """The parts of the score. Those that cannot be measured are left out, and the rest rescaled."""

    sequence: float = 0.3
    position: float = 0.3
    arguments: float = 0.2
    output: float = 0.2

    def __post_init__(self) -> None:
        if not all(isfinite(weight) and weight >= 0 for weight in astuple(self)) or not any(astuple(self)):
            raise UserError("weights are numbers of 0 or more, and at least one is above 0")


USUAL_WEIGHTS = Weights()


@dataclass(frozen=True)
class Variant:
    fingerprint: str
    steps: tuple[str, ...]
    runs: int
    successes: int
    example: str  # a run's id


@dataclass(frozen=True, kw_only=True)
class TaskConsistency:
    """Every measure of agreement is None below two runs."""

    task_id: str
    workflow: str
    runs: int
    distinct_sequences: int
    success_rate: float | None
    success_variance: float | None
    variants: tuple[Variant, ...]  # the commonest first
    sequence_similarity: float | None = None
    edit_distance: float | None = None
    modal_share: float | None = None
    position_agreement: float | None = None
    choices: tuple[Choice, ...] = ()
    argument_consistency: float | None = None
    output: OutputSimilarity | None = None
    score: float | None = None
    level: Level | None = None
    diagnosis: Diagnosis | None = None
    mean_divergence: float | None = None
    divergence: Divergence | None = None  # of the most telling pair: a success and a failure, if there are both
    words: str = "One run: nothing to compare it with."


def task_consistency(
    attempts: Sequence[Attempt],
    *,
    task_id: str | None = None,
    weights: Weights = USUAL_WEIGHTS,
    embed: Embedder | None = None,
    seed: int = 0,
) -> TaskConsistency:
    """How alike some runs of one task are."""
    if not attempts:
        raise UserError("There are no runs.")
    by_path: dict[tuple[str, ...], list[Attempt]] = {}
    for attempt in attempts:
        if attempt.arguments is not None and len(attempt.arguments) != len(attempt.steps):
            raise UserError(f"a run has {len(attempt.steps)} steps but arguments for {len(attempt.arguments)}")
        by_path.setdefault(tuple(attempt.steps), []).append(attempt)
    ranked = sorted(by_path.items(), key=lambda item: -len(item[1]))
    variants = tuple(
        Variant(digest(path), path, len(runs), sum(bool(run.success) for run in runs), runs[0].id)
        for path, runs in ranked[:_MOST_VARIANTS]
    )
    outcomes = [attempt.success for attempt in attempts if attempt.success is not None]
    rate = sum(map(bool, outcomes)) / len(outcomes) if outcomes else None
    alone = TaskConsistency(
        task_id=attempts[0].task_id if task_id is None else task_id,
        workflow=attempts[0].workflow,
        runs=len(attempts),
        distinct_sequences=len(by_path),
        success_rate=rate,
        success_variance=None if rate is None else rate * (1 - rate),
        variants=variants,
    )
    paths = sequence_consistency((attempt.steps for attempt in attempts), seed=seed)
    if paths is None:
        return alone

    calls = [called for called in map(calls_of, attempts) if called is not None]
    texts = [text for attempt in attempts if (text := canonical(attempt.output)) is not None]
    arguments = argument_consistency(calls, seed=seed)
    output = output_similarity(texts, embed=embed, seed=seed)
    alike = None if output is None else output.rouge_l if output.embedding_cosine is None else output.embedding_cosine
    parts = paths.modal_share, paths.position_agreement, arguments, None if alike is None else max(alike, 0.0)
    weighted = [
        (weight, part)
        for weight, part in zip(vars(weights).values(), parts, strict=True)
        if weight and part is not None
    ]
    same_output = len(texts) == len(attempts) and len(set(texts)) == 1
    level: Level = "same_output" if same_output else "none"
    if len(set(outcomes)) <= 1 and len(set(map(frozenset, by_path))) == 1:
        level = "equivalent"
    if len(by_path) == 1:
        same_calls = len(calls) == len(attempts) and len(set(calls)) == 1
        level = "exact" if same_calls and (same_output or not texts) and len(set(outcomes)) <= 1 else "same_path"
    diagnosis, words = diagnose(paths.similarity, rate, alike)
    return replace(
        alone,
        sequence_similarity=paths.similarity,
        edit_distance=paths.edit_distance,
        modal_share=paths.modal_share,
        position_agreement=paths.position_agreement,
        choices=paths.choices,
        argument_consistency=arguments,
        output=output,
        score=sum(w * part for w, part in weighted) / sum(w for w, _ in weighted) if weighted else None,
        level=level,
        diagnosis=diagnosis,
        mean_divergence=paths.mean_divergence,
        divergence=None if level == "exact" else _telling_divergence([run for _, runs in ranked for run in runs]),
        words=words,
    )


def diagnose(similarity: float, success_rate: float | None, output: float | None) -> tuple[Diagnosis, str]:
    """Results are judged by outcomes, else by how alike the outputs are. With neither, only the path counts."""
    same_path = similarity >= SAME_PATH
    if success_rate is not None:
        good, results = success_rate >= GOOD_SUCCESS, f"{success_rate:.0%} of runs succeed"
    elif output is not None:
        good, results = output >= SAME_OUTPUT, f"outputs are {output:.0%} alike"
    else:
        good, results = same_path, "no outcome or output was recorded"
    diagnosis: Diagnosis = "many_valid_paths" if good else "erratic"
    if same_path:
        diagnosis = "stable" if good else "same_path_bad_results"
    name = DIAGNOSES[diagnosis].capitalize()
    return diagnosis, f"{name}: paths are {similarity:.0%} alike and {results}.{_ADVICE[diagnosis]}"


def _telling_divergence(commonest_first: list[Attempt]) -> Divergence | None:
    usual = next((run for run in commonest_first if run.success), commonest_first[0])
    others = sorted(commonest_first, key=lambda run: (run.success == usual.success, run.steps == usual.steps))
    return next(filter(None, (first_divergence(usual, run) for run in others if run is not usual)), None)
