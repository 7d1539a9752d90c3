"""What the pages work out, without a server."""

import random
from types import SimpleNamespace

import pytest
from starlette.background import BackgroundTasks

from tests.support import PAYMENT_TEMPLATE
from truepath_analytics.fidelity import Judgement, Scorer, parse_template
from truepath_analytics.reviews import ReviewBook
from truepath_analytics.runs.model import Call, Kind, Run
from truepath_console import recent
from truepath_console.explaining import Explained
from truepath_console.pages import formats
from truepath_console.pages.drawing.timeline import timeline
from truepath_console.pages.story import tell
from truepath_console.reviewing import review_of


def run_of(names, rng=None):
    calls = [
        Call(Kind.STEP, name, "agent", ok=not rng or rng.random() > 0.2, start=10 * n, end=10 * n + 5, result='"pass"')
        for n, name in enumerate(names)
    ]
    return Run("run", "standard_payment", calls, "success")


def test_any_story_shows_every_step_and_violation_and_both_sequences_whole():
    scorer, rng = Scorer(parse_template(PAYMENT_TEMPLATE)), random.Random(0)
    for _ in range(300):
        run = run_of(rng.choices(["auth", "risk_check", "debit", "other"], k=rng.randrange(8)), rng)
        story = tell(run, scorer, score := scorer.score(run))
        assert [row.call for row in story.rows if row.call] == run.calls
        assert [violation for violation, _ in story.findings] == list(score.violations)
        assert all(row.step == violation.step for violation, row in story.findings)
        assert tuple(column.expected for column in story.columns if column.expected) == story.alignment.expected
        if line := timeline(story):
            assert sum(bar.calls for lane in line.lanes for bar in lane.bars) == len(story.rows)


def test_the_evaluators_agreement_counts_what_it_passed_as_well_as_what_it_flagged(store):
    scorer = Scorer(parse_template("workflow_template: {name: w, steps: [{id: debit, judge: It is justified}]}"))
    book, run = ReviewBook(store), run_of(["debit"])
    for n, (rating, decision) in enumerate([(1, "confirmed"), (1, "accepted"), (5, "accepted"), (5, "accepted")]):
        score = scorer.score(run, {question.key: Judgement(rating, "because") for question in scorer.questions(run)})
        summary = SimpleNamespace(id=str(n), workflow="w", template_version="1", fidelity=score.fidelity)
        book.record(review_of(Explained(summary, None, scorer, score), {"judge:debit": decision}, "", ""))
    (rule,) = book.by_rule("w")
    assert (rule.confirmed_share, rule.model_labelled, rule.model_agreement) == (0.5, 4, 0.75)


def test_a_slow_answer_is_served_while_it_is_renewed_but_never_for_long(monkeypatch):
    now = SimpleNamespace(time=0, changes=0)
    monkeypatch.setattr(recent, "time", SimpleNamespace(time=lambda: now.time))

    def work():
        now.time += 1
        return now.changes

    def read():
        value = answers.get("key", work, afterwards := BackgroundTasks()).value
        for task in afterwards.tasks:
            task.func(*task.args)
        return value

    answers = recent.Recent(lambda: now.changes)
    assert read() == 0
    now.changes, now.time = 1, 60
    assert (read(), read()) == (0, 1)
    now.changes, now.time = 2, 3600
    assert read() == 2


@pytest.mark.parametrize("text", ['{"amount": 12345678901234567890123}', '{"amount": 1.10}', '{"a": 1, "a": 2}'])
def test_content_is_never_shown_other_than_it_was_sent(text):
    assert formats.content(text) == text


def test_a_flaw_never_rounds_up_to_perfect():
    assert (formats.score(0.99996), formats.percent(0.99996), formats.percent(1e-5)) == ("0.999", ">99.9%", "<0.1%")
