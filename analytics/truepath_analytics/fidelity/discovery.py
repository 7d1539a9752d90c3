"""Drafts a template from what agents did."""

import glob
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import yaml

from truepath_analytics.fidelity.loading import parse_template
from truepath_analytics.fidelity.mining import PLAUSIBLE, Candidate, candidates
from truepath_analytics.fidelity.scorer import Scorer
from truepath_analytics.runs.model import Run
from truepath_collector.errors import UserError

NOISE = 0.05
_MIN_RUNS = 10  # fewer than this say little about a rule


class Support(NamedTuple):
    kept: int = 0
    broken: int = 0

    def __str__(self) -> str:
        total = self.kept + self.broken
        share = math.floor(1000 * self.kept / total) / 10 if total else 0
        return f"kept in {self.kept:,} of {total:,} runs ({share:g}%)"

    def holds(self, noise: float) -> bool:
        """Whether noise could explain its violations: they lie within two standard errors of that share."""
        total = self.kept + self.broken
        allowed = noise * total + 2 * math.sqrt(total * noise * (1 - noise))
        return total > 0 and self.broken <= min(allowed, 2 * noise * total)


def discover(runs: Iterable[Run], name: str = "", noise: float = NOISE) -> str:
    """A commented template that the successful runs follow. `noise` is the share of them that may break a true rule."""
    whole = [run for run in runs if not run.pending and not run.lost and run.outcome != "failure"]
    chosen = [run for run in whole if run.outcome == "success"] or whole
    name = name or next((run.workflow for run in chosen if run.workflow), "workflow")
    steps = candidates(chosen, min_runs=min(_MIN_RUNS, max(len(chosen) // 2, 1)))
    if not steps:
        raise UserError(
            "There is nothing to learn from: "
            + ("no step is common to several runs." if chosen else "no run is both complete and not a failure.")
        )
    # Rules bear on each other (a precondition excuses a step), so measure again after leaving some out.
    left_out: dict[str, Support] = {}
    every_edge = {step.id: dict(step.follows) for step in steps}
    while True:
        for step in steps:
            step.follows = dict(every_edge[step.id])
        _drop_implied_order(steps, left_out)
        supports, passed = _measure("".join(_lines(name, steps, {}, left_out)), chosen)
        weak = {rule: support for rule, support in supports.items() if not support.holds(noise)}
        if not weak:
            break
        for step in steps:
            for earlier, same in every_edge[step.id].items():
                if same and (rule := f"order:{step.id}:{earlier}") in weak:
                    del weak[rule]
                    same.pop()  # the order may hold without its least telling field
        left_out |= weak
    kind = "successful runs" if chosen[0].outcome == "success" else "runs (none says whether it succeeded)"
    header = (
        f"# A draft from {len(chosen):,} {kind}, of which {passed:,} pass it.\n"
        "# This is what the agents did, not what they should do. Review every rule against your process:\n"
        "# a habit is not a requirement, and a step that they always skip is not here at all.\n"
    )
    if any(support.kept >= PLAUSIBLE * sum(support) > 0 for support in left_out.values()):
        header += "# Rules in comments were broken too often to be sure of.\n"
    return header + "".join(_lines(name, steps, supports, left_out))


def _measure(text: str, runs: Sequence[Run]) -> tuple[dict[str, Support], int]:
    scorer = Scorer(parse_template(text, "draft"))
    counts: Counter[tuple[str, str]] = Counter()
    passed = 0
    for run in runs:
        score = scorer.score(run)
        counts.update(score.statuses.items())
        passed += score.verdict == "pass"
    return {r.id: Support(counts[r.id, "kept"], counts[r.id, "broken"]) for r in scorer.template.rules}, passed


def _drop_implied_order(steps: Sequence[Candidate], left_out: Mapping[str, Support]) -> None:
    """Removes each edge that a longer path implies, with its fields."""
    edges = {
        s.id: {p: set(same) for p, same in s.follows.items() if f"order:{s.id}:{p}" not in left_out} for s in steps
    }
    for step in steps:
        for earlier, same in edges[step.id].items():
            reached = [other for other, fields in edges[step.id].items() if other != earlier and same <= fields]
            seen = set(reached)
            for each in reached:
                if earlier in seen:
                    del step.follows[earlier]
                    break
                fresh = [other for other, fields in edges[each].items() if other not in seen and same <= fields]
                seen.update(fresh)
                reached += fresh


def _lines(
    name: str, steps: Sequence[Candidate], supports: Mapping[str, Support], left_out: Mapping[str, Support]
) -> Iterator[str]:
    def line(rule: str, text: str, indent: int = 6) -> list[str]:
        if rule not in left_out:
            return [f"{' ' * indent}{text}  # {supports.get(rule, '')}\n"]
        support = left_out[rule]
        return [f"{' ' * indent}# {text}  # {support}\n"] if support.kept >= PLAUSIBLE * sum(support) > 0 else []

    def block(key: str, members: Mapping[str, str]) -> list[str]:
        lines = [each for rule, text in members.items() for each in line(rule, text, 8)]
        return [f"      {'# ' * (members.keys() <= left_out.keys())}{key}:\n", *lines] if lines else []

    yield f"workflow_template:\n  name: {_scalar(name)}\n  steps:\n"
    for step in steps:
        id = step.id
        yield f"    - id: {_scalar(id)}  # called in {step.runs:,} run{'s' * (step.runs != 1)}\n"
        if step.name != id:
            yield f"      match: {_scalar(glob.escape(step.name))}\n"
        if step.mandatory:
            yield from line(f"missing:{id}", "mandatory: true")
        if step.agent:
            yield from line(f"agent:{id}", f"agent: {_scalar(glob.escape(step.agent))}")
        if step.once:
            yield from line(f"repeat:{id}", "max_count: 1")
        yield from block("must_follow", {f"order:{id}:{p}": _follow(p, same) for p, same in step.follows.items()})
        conditions = step.preconditions.items()
        if len(conditions) == 1:
            yield from (
                each for _, cel in conditions for each in line(f"precondition:{id}", f"precondition: {_cel(cel)}")
            )
        else:
            yield from block("precondition", {f"precondition:{id}:{p}": f"{p}: {_cel(cel)}" for p, cel in conditions})


def _follow(step: str, same: Sequence[str]) -> str:
    return f"- {{step: {_scalar(step)}, same: [{', '.join(map(_scalar, same))}]}}" if same else f"- {_scalar(step)}"


def _cel(source: str) -> str:
    return source if re.fullmatch(r"[\w.' =-]+", source) else _scalar(source)


def _scalar(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_][\w.-]*", text) and text.lower() not in ("true", "false", "null"):
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()
