"""What an edit to a template would do to runs that are already scored."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from truepath_analytics.fidelity.scorer import Scorer
from truepath_analytics.runs.model import Run


class Standing(NamedTuple):
    """A run under the template in force. The verdict is empty if none covers it."""

    verdict: str
    broken: Collection[str]  # the rules that fail it
    unknown: Collection[str]


class Change(NamedTuple):
    id: str
    before: str
    after: str
    rules: list[str]  # those that it would newly break, or no longer break, or leave unknown
    message: str


@dataclass
class Preview:
    runs: int = 0
    newly_failing: list[Change] = field(default_factory=list)
    newly_passing: list[Change] = field(default_factory=list)
    newly_unknown: list[Change] = field(default_factory=list)


def standing(scorer: Scorer, run: Run) -> Standing:
    score = scorer.score(run)
    return Standing(score.verdict, [v.rule for v in score.violations if v.counts], [u.rule for u in score.unknown])


def preview(edited: Scorer, runs: Iterable[tuple[Run, Standing]]) -> Preview:
    """No evaluator model is asked, so what one found stands for as long as its rule does."""
    result = Preview()
    judged = {rule.id for rule in edited.judged if rule.severity != "advisory"}
    for run, before in runs:
        result.runs += 1
        score = edited.score(run)
        faults = [violation for violation in score.violations if violation.counts]
        if not faults and judged.intersection(before.broken):
            continue
        in_doubt = score.verdict == "pass" and judged.intersection(before.unknown)
        if (after := "unknown" if in_doubt else score.verdict) == (before.verdict or "pass"):
            continue
        if faults:
            rules = list(dict.fromkeys(fault.rule for fault in faults))
            result.newly_failing.append(Change(run.id, before.verdict, after, rules, faults[0].message))
        elif after == "pass":
            rules = list(dict.fromkeys(before.broken or before.unknown))
            result.newly_passing.append(Change(run.id, before.verdict, after, rules, ""))
        else:
            reason = score.unknown[0].reason if score.unknown else ""
            rules = [each.rule for each in score.unknown]
            result.newly_unknown.append(Change(run.id, before.verdict, after, rules, reason))
    return result
