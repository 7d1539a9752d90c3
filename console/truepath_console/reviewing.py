"""What a person is asked about a run, and how the answers become a review."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from truepath_analytics.reviews import Decision, Review, Ruling
from truepath_collector.errors import UserError
from truepath_console.explaining import Explained

LONGEST_NOTE = 10_000
LONGEST_NAME = 200


@dataclass(frozen=True)
class Question:
    rule: str
    agent: str
    message: str
    flagged: bool
    model_labelled: bool


def questions(found: Explained) -> list[Question]:
    """One for each broken rule, and for each rule that the evaluator model passed, since it may have missed a fault."""
    if not found.score or not found.scorer:
        return []
    asked: dict[str, Question] = {}
    for each in found.score.violations:
        if each.cause == "agent":
            asked.setdefault(each.rule, Question(each.rule, each.agent, each.message, True, each.model_labelled))
    for rule in found.scorer.judged:
        if found.score.statuses[rule.id] == "kept":
            asked[rule.id] = Question(
                rule.id, "", f"The evaluator model found nothing wrong: {rule.rubric}", False, True
            )
    return list(asked.values())


def review_of(found: Explained, decisions: Mapping[str, Decision], note: str, reviewer: str) -> Review:
    """`decisions` is by rule id."""
    asked = {question.rule: question for question in questions(found)}
    if not asked:
        raise UserError("This run broke no rule, so there is nothing to review.")
    if strange := [rule for rule in decisions if rule not in asked]:
        raise UserError(f"This run's score has no finding for {strange[0]!r}. It has: {', '.join(asked)}.")
    if not decisions:
        raise UserError("Confirm or accept at least one finding.")
    if len(note) > LONGEST_NOTE or len(reviewer) > LONGEST_NAME:
        raise UserError(f"A note holds {LONGEST_NOTE:,} characters at most, and a name {LONGEST_NAME}.")
    return Review(
        run_id=found.summary.id,
        workflow=found.summary.workflow,
        template_version=found.summary.template_version,
        fidelity=found.summary.fidelity,
        rulings=tuple(Ruling(**vars(asked[rule]), decision=decisions[rule]) for rule in asked if rule in decisions),
        note=note.strip(),
        reviewer=reviewer.strip(),
        at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
