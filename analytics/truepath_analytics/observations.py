"""Stored runs as the plain values that the statistics take, and their results as JSON."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from sys import intern
from typing import Any, Literal, NamedTuple

import orjson

from truepath_analytics.compare import Comparison, Trial, compare_versions
from truepath_analytics.consistency import Attempt
from truepath_analytics.fidelity import Template
from truepath_analytics.reliability import Reliability, analyse_reliability, state_name
from truepath_analytics.reliability.corpus import Result
from truepath_analytics.runs.model import Run
from truepath_analytics.runs.summary import RunSummary
from truepath_collector.errors import UserError

Success = Literal["outcome", "fidelity", "both"]

_SUCCEEDED = {"success": True, "failure": False}


class ReliabilityInputs(NamedTuple):
    sequences: list[tuple[str, ...]]
    outcomes: list[Result]
    task_ids: list[str]
    segments: list[str]


def task_of(run: RunSummary) -> str:
    """What repeats share: the task id, or else the input. Empty when there is neither."""
    if run.task_id:
        return f"{run.workflow}\0{run.task_id}"
    return f"{run.workflow}\0\0{run.input_hash}" if run.input_hash else ""


def _result(run: RunSummary, success: Success) -> Result:
    if run.state in ("open", "unfinished"):
        return "censored"
    if run.state == "too_large":
        return "unknown"
    if success == "outcome":
        return run.outcome
    # A run that lacks either half is left out even if the other half failed: keeping only those would bias the rate.
    if run.verdict not in ("pass", "fail") or (success == "both" and run.outcome == "unknown"):
        return "unknown"
    return run.verdict == "pass" and (success == "fidelity" or run.outcome == "success")


@lru_cache(maxsize=256)
def _segment(workflow: str, version: str, model: str) -> str:
    return " ".join(filter(None, (workflow, version, model)))


def reliability_inputs(runs: Sequence[RunSummary], success: Success = "outcome") -> ReliabilityInputs:
    if success != "outcome" and runs and not any(run.verdict in ("pass", "fail") for run in runs):
        raise UserError(
            "No run has a fidelity verdict of pass or fail. Give the template to hold them to (--template)."
        )
    return ReliabilityInputs(
        [tuple(run.steps if all(run.step_ok) else map(state_name, run.steps, run.step_ok)) for run in runs],
        [_result(run, success) for run in runs],
        # Not by input: live runs that happen to share one are still independent.
        [run.task_id and task_of(run) for run in runs],
        [_segment(run.workflow, run.version, run.model) for run in runs],
    )


def reliability_of(runs: Sequence[RunSummary]) -> Reliability:
    inputs = reliability_inputs(runs)
    return analyse_reliability(
        inputs.sequences, inputs.outcomes, inputs.task_ids, segments=inputs.segments, ks=range(1, 9)
    )


def attempt_of(run: Run) -> Attempt:
    # Repeats say much the same, and a report holds them all, so equal texts are kept once.
    steps = run.steps
    return Attempt(
        steps=tuple(intern(step.name) for step in steps),
        arguments=tuple(intern(step.arguments) for step in steps),
        output=intern(run.output),
        success=_SUCCEEDED.get(run.outcome),
        task_id=run.task_id,
        input=intern(run.input),
        id=run.id,
        workflow=run.workflow,
    )


def attempts_of(runs: Iterable[Run]) -> list[Attempt]:
    """Only whole runs: one that is still going, or that lost spans, would look like a different path."""
    return [attempt_of(run) for run in runs if run.state == "closed" and not run.lost]


def comparison_of(
    baseline: Sequence[RunSummary], candidate: Sequence[RunSummary], template: Template | None, **options: Any
) -> Comparison:
    """Both sides must have been scored by `template`. Advisory rules decide no verdict, here or anywhere."""
    if len({run.template_version for side in (baseline, candidate) for run in side} - {""}) > 1:
        raise UserError("These runs were scored by different templates. Give one to score them all (--template).")
    severities = {rule.id: rule.severity for rule in template.rules} if template else {}
    advisory = {rule for rule, severity in severities.items() if severity == "advisory"}

    @lru_cache(maxsize=4096)
    def counted(*rules: str) -> frozenset[str]:
        return frozenset(rules) - advisory

    def trial(run: RunSummary) -> Trial:
        ended = run.state == "closed"
        return Trial(
            steps=run.steps if ended else None,
            success=_SUCCEEDED.get(run.outcome) if ended else None,
            fidelity=run.fidelity,
            broken=counted(*run.broken_rules),
            unknown=counted(*run.unknown),
            kept=counted(*run.kept),
            # The two sides are one workflow, though two files may give it different names.
            task_id=task_of(run).removeprefix(run.workflow),
            id=run.id,
        )

    old, new = ([trial(run) for run in side if run.state != "open"] for side in (baseline, candidate))
    critical = [rule for rule, severity in severities.items() if severity == "critical"]
    return compare_versions(old, new, critical=critical, **options)


def as_json(result: object) -> dict[str, Any]:
    return dict(orjson.loads(orjson.dumps(result, option=orjson.OPT_NON_STR_KEYS)))
