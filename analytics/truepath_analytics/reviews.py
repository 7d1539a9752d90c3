"""What people decided about runs. A review stands beside a score and never changes it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import TypeAdapter

from truepath_analytics.runs.listing import count_runs, list_runs
from truepath_analytics.runs.summary import RunSummary
from truepath_analytics.runs.table import Selection
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.sql import literal

REVIEW = "review"  # documents, keyed by run id
Decision = Literal["confirmed", "accepted"]  # a real violation; a harmless variant

_AT_ONCE = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Ruling:
    rule: str
    agent: str
    decision: Decision
    message: str  # the finding, as the reviewer saw it
    flagged: bool = True  # False where the evaluator model found nothing wrong
    model_labelled: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    run_id: str
    workflow: str
    template_version: str
    fidelity: float | None
    rulings: tuple[Ruling, ...]
    note: str
    reviewer: str
    at: str  # ISO 8601, UTC
    earlier: tuple["Review", ...] = ()  # those that this one replaced, oldest first


@dataclass(frozen=True, slots=True)
class RuleReviews:
    workflow: str
    rule: str
    confirmed: int
    accepted: int
    confirmed_share: float | None  # of the reviewed violations
    model_labelled: int  # reviewed findings of the evaluator model, whether it flagged the run or not
    model_agreement: float | None


REVIEWS = TypeAdapter(Review)


class ReviewBook:
    def __init__(self, database: Database) -> None:
        self._database, self._documents = database, Documents(database)

    def get(self, run_id: str) -> Review | None:
        body = self._documents.get(REVIEW, run_id)
        return REVIEWS.validate_python(body) if body else None

    def record(self, review: Review) -> Review:
        if before := self.get(review.run_id):
            review = replace(review, earlier=(*before.earlier, replace(before, earlier=())))
        self._documents.put({(REVIEW, review.run_id): review})
        return review

    def queue(self, selection: Selection, limit: int, after: str = "") -> list[RunSummary]:
        """Failed runs that nobody has reviewed, the lowest fidelity first."""
        return list_runs(self._database, _waiting(selection), "worst", limit, after)

    def count_waiting(self, selection: Selection) -> int:
        return count_runs(self._database, _waiting(selection))

    def latest(self, workflow: str, limit: int) -> list[Review]:
        rows = self._database.rows(f"SELECT body FROM {_reviews(workflow)} ORDER BY revision DESC LIMIT {limit:d}")
        return [REVIEWS.validate_json(body) for (body,) in rows]

    def all(self, workflow: str = "") -> Iterator[list[Review]]:
        """In chunks, by run id."""
        after = ""
        while rows := self._database.rows(
            f"SELECT key, body FROM {_reviews(workflow)} AND key > {literal(after)} ORDER BY key LIMIT {_AT_ONCE}"
        ):
            yield [REVIEWS.validate_json(body) for _, body in rows]
            after = rows[-1][0]

    def by_rule(self, workflow: str = "") -> list[RuleReviews]:
        """The most reviewed first."""
        ruling = "Array(Tuple(rule String, decision String, flagged Bool, model_labelled Bool))"
        rows = self._database.rows(f"""
            SELECT workflow, ruling.rule, countIf(ruling.flagged AND real), countIf(ruling.flagged AND NOT real),
                   countIf(ruling.model_labelled), countIf(ruling.model_labelled AND ruling.flagged = real)
            FROM (
                SELECT JSONExtractString(body, 'workflow') AS workflow, ruling.decision = 'confirmed' AS real,
                       arrayJoin(JSONExtract(body, 'rulings', '{ruling}')) AS ruling
                FROM {_reviews(workflow)}
            )
            GROUP BY 1, 2 ORDER BY count() DESC, 1, 2""")
        return [
            RuleReviews(name, rule, real, harmless, _share(real, real + harmless), judged, _share(agreed, judged))
            for name, rule, real, harmless, judged, agreed in rows
        ]


def _reviews(workflow: str) -> str:
    among = f" AND JSONExtractString(body, 'workflow') = {literal(workflow)}" if workflow else ""
    return f"documents FINAL WHERE kind = '{REVIEW}'{among}"


def _waiting(selection: Selection) -> str:
    return (
        f"{replace(selection, verdict='fail').sql()} AND state != 'open' AND id NOT IN (SELECT key FROM {_reviews('')})"
    )


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
