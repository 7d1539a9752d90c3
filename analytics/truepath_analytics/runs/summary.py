"""What the table of runs holds about each run: enough for lists, totals and statistics, without its spans."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import orjson
import pyarrow as pa

from truepath_analytics.fidelity import DIMENSIONS, Grade
from truepath_analytics.runs.model import Outcome, Run, State


@dataclass(slots=True)  # Frozen, it would take six times as long to make.
class RunSummary:
    """Its fields are the table's columns. A run that no template covers has an empty `verdict`."""

    id: str
    start_ns: int
    end_ns: int
    spans: int
    imported: bool
    task_id: str
    version: str
    input_hash: int  # 0 when no input was recorded
    workflow: str
    model: str
    outcome: Outcome
    state: State
    steps: Sequence[str]
    step_ok: Sequence[bool]
    step_agents: Sequence[str]
    agents: Sequence[str]
    template_version: str = ""
    verdict: str = ""
    fidelity: float | None = None
    completeness_score: float | None = None
    order_score: float | None = None
    decisions_score: float | None = None
    state_score: float | None = None
    kept: Sequence[str] = ()
    unknown: Sequence[str] = ()
    broken_rules: Sequence[str] = ()  # the root cause first; a rule repeats for each agent that broke it
    broken_agents: Sequence[str] = ()
    broken_losses: Sequence[float] = ()  # 0 for an advisory rule
    external: Sequence[str] = ()  # rules broken by a race

    @property
    def dimensions(self) -> dict[str, float | None]:
        return {name: getattr(self, f"{name}_score") for name in DIMENSIONS}

    @property
    def broken(self) -> list[tuple[str, str, float]]:
        """(rule, agent, loss)"""
        return list(zip(self.broken_rules, self.broken_agents, self.broken_losses, strict=True))


# Mixed into `score_hash`, so that the hash of a run that closes with the same score follows from the one it had.
STATE_CODES = {state: code for code, state in enumerate(get_args(State))}
# Lists that are long, and that no query looks into. As JSON text, each takes one small code in a row.
PACKED = ("steps", "step_agents", "kept")
# The columns that runs of one shape, state and grade share.
RESULT_SCHEMA = pa.schema(
    {"spans": pa.uint32(), "step_ok": pa.list_(pa.bool_()), "broken_losses": pa.list_(pa.float64())}
    | dict.fromkeys(("score_hash", "path_hash"), pa.uint64())
    | dict.fromkeys(("workflow", "model", "outcome", "state", "template_version", "verdict", *PACKED), pa.string())
    | dict.fromkeys(("fidelity", *(f"{name}_score" for name in DIMENSIONS)), pa.float64())
    | dict.fromkeys(("agents", "unknown", "broken_rules", "broken_agents", "external"), pa.list_(pa.string()))
)


def result_columns(run: Run, grade: Grade | None, template_version: str) -> dict[str, Any]:
    steps = run.steps
    path = {
        "steps": [step.name for step in steps],
        "step_ok": [step.ok for step in steps],
        "step_agents": [step.agent for step in steps],
    }
    score = {
        "workflow": run.workflow,
        "model": run.model,
        "outcome": run.outcome,
        "agents": run.agents,
        **(grade_columns(grade, template_version) if grade else {}),
    }
    hashes = {"path_hash": _hash(path), "score_hash": _hash(score) ^ STATE_CODES[run.state]}
    row = {"spans": run.spans, "state": run.state, **hashes, **path, **score}
    return row | {name: orjson.dumps(row.get(name, ())).decode() for name in PACKED}


def grade_columns(grade: Grade, template_version: str) -> dict[str, Any]:
    marked = list(zip(grade.broken, grade.kinds, strict=True))
    blamed = [broken for broken, kind in marked if kind != "external"]
    external = [broken.rule for broken, kind in marked if kind == "external"]
    return {
        "template_version": template_version,
        "verdict": grade.verdict,
        "fidelity": grade.fidelity,
        **{f"{name}_score": score for name, score in grade.dimensions.items()},
        "kept": [rule for rule in grade.kept if rule not in external],
        "unknown": list(grade.unknown),
        "broken_rules": [broken.rule for broken in blamed],
        "broken_agents": [broken.agent for broken in blamed],
        "broken_losses": [broken.loss for broken in blamed],
        "external": external,
    }


def regraded(summary: RunSummary, grade: Grade, template_version: str) -> RunSummary:
    return replace(summary, **grade_columns(grade, template_version))


def _hash(columns: dict[str, Any]) -> int:
    return int.from_bytes(hashlib.blake2b(orjson.dumps(columns), digest_size=8).digest())
