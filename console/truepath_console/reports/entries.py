"""A run as JSON: an entry of `runs --json` and `check --json`, and the answer to GET /api/runs/{id}."""

from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

from truepath_analytics.fidelity import DIMENSIONS, Score, Violation
from truepath_analytics.runs.model import Kind, Run
from truepath_analytics.runs.summary import RunSummary

_VIOLATION_FIELDS = [field.name for field in fields(Violation)]


def run_entry(summary: RunSummary, run: Run | None) -> dict[str, Any]:
    calls = run.calls if run else []
    stored = zip(summary.steps, summary.step_agents, summary.step_ok, strict=True)
    steps = [(step.name, step.agent, step.ok) for step in run.steps] if run else stored
    return {
        "id": summary.id,
        "workflow": summary.workflow or None,
        "task_id": summary.task_id or None,
        "version": summary.version or None,
        "model": summary.model or None,
        "outcome": summary.outcome,
        "state": summary.state,
        "start": moment(summary.start_ns).isoformat(),
        "seconds": (summary.end_ns - summary.start_ns) / 1e9,
        "spans": summary.spans,
        "agents": list(summary.agents),
        "steps": [{"name": name, "agent": agent or None, "ok": ok} for name, agent, ok in steps],
        "handoffs": [
            {"from": call.agent or None, "to": call.name or None} for call in calls if call.kind is Kind.HANDOFF
        ],
        "tokens": {
            "input": sum(call.input_tokens for call in calls),
            "output": sum(call.output_tokens for call in calls),
        },
    }


def score_entry(run: Run | None, score: Score | None) -> dict[str, Any]:
    if not run or not score:
        nothing = dict.fromkeys(("verdict", "fidelity", "template_version", "first_wrong_step"))
        lists: dict[str, Any] = {name: [] for name in ("violations", "unknown", "excused", "prevented")}
        return nothing | {"dimensions": dict.fromkeys(DIMENSIONS)} | lists
    numbers = step_numbers(run) if score.violations else {}
    return {
        "verdict": score.verdict,
        "fidelity": score.fidelity,
        "template_version": score.template_version,
        "first_wrong_step": score.first_wrong_step,
        "dimensions": dict(score.dimensions),
        "violations": [_violation(run, numbers, violation) for violation in score.violations],
        "unknown": [each._asdict() for each in score.unknown],
        "excused": [each._asdict() for each in score.excused],
        "prevented": [{"rule": each.rule, "agent": each.agent, "message": each.message} for each in score.prevented],
    }


def step_numbers(run: Run) -> dict[int, int]:
    """By position in `run.calls`: each step's number among the steps, from 1."""
    positions = (position for position, call in enumerate(run.calls) if call.kind is Kind.STEP)
    return {position: number for number, position in enumerate(positions, start=1)}


def moment(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // 1000 / 1e6, UTC)


def _violation(run: Run, numbers: dict[int, int], violation: Violation) -> dict[str, Any]:
    entry = {name: getattr(violation, name) for name in _VIOLATION_FIELDS} | {"agent": violation.agent or None}
    if violation.call is not None:
        call = run.calls[violation.call]
        entry["call"] = {
            "name": call.name,
            "kind": call.kind,
            "step_number": numbers.get(violation.call),
            "span_id": call.span_id,
            "arguments": call.arguments,
        }
    return entry
