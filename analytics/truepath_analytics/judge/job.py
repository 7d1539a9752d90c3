"""Has the evaluator rate chosen runs after they are scored, then scores them again with its ratings.

It has a thread of its own and holds no lock while it waits for the model, so it delays no other score.
"""

import hashlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

import orjson

from truepath_analytics.fidelity import Judgement, Judgements, Question
from truepath_analytics.judge.client import Evaluator, TryAgain
from truepath_analytics.judge.prompt import Chat, chat_for
from truepath_analytics.judge.settings import JudgeSettings
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.model import Run
from truepath_analytics.runs.reading import Detail
from truepath_analytics.runs.table import RunTable
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents

MAX_WAITING = 1000  # runs; past it the oldest go unrated
MAX_QUESTIONS = 50  # for one run, so that a loop cannot spend the day's budget
TRIES = 4
_CACHED = 10_000
_IDS_A_QUERY = 5000

log = logging.getLogger("truepath")


def stored_judgements(documents: Documents, run_ids: Sequence[str]) -> dict[str, Judgements]:
    return {
        run_id: {key: Judgement(**each) for key, each in body.items()}
        for start in range(0, len(run_ids), _IDS_A_QUERY)
        for run_id, body in documents.all("judgement", run_ids[start : start + _IDS_A_QUERY]).items()
    }


@dataclass
class _Case:
    """The run that is being rated."""

    run: Run
    questions: list[Question]
    answers: dict[str, Judgement] = field(default_factory=dict)
    tries: int = 0
    asked: Future[Judgement | TryAgain] | None = None


def status(documents: Documents) -> dict[str, object]:
    state = documents.get("judge", "state") or {}
    return {
        "waiting": len(state.get("waiting", ())),
        "requests_today": state["spent"] if state.get("day") == _today() else 0,
        "last_failure": state.get("last_failure", ""),
    }


class JudgeJob:
    """`changes` differs whenever runs may have changed, and `rescore` has runs scored again."""

    def __init__(
        self,
        settings: JudgeSettings,
        database: Database,
        library: Library,
        changes: Callable[[], int],
        rescore: Callable[[Sequence[str]], None],
    ) -> None:
        self._settings, self._evaluator = settings, Evaluator(settings)
        self._documents, self._table, self._library = Documents(database), RunTable(database), library
        self._changes, self._rescore = changes, rescore
        self._cursor: dict[str, int] | None = None  # read at the first turn, as another process may work until then
        self._waiting: deque[str] = deque(maxlen=MAX_WAITING)
        self._day = self._spent = 0
        self._cache: dict[bytes, Judgement] = {}
        self._case: _Case | None = None
        self._seen_changes = -1
        self._paused_until = self._next_look = 0.0
        self._last_failure = ""

    def run(self) -> bool:
        """One short turn. Returns whether there is more to do at once."""
        self._choose_runs(self._resume() if self._cursor is None else self._cursor)
        if self._case is None and self._waiting:
            self._case = self._open(self._waiting[0])
            self._waiting.popleft()
            if not self._case and not self._waiting:
                self._save()
            return True
        if (case := self._case) is None:
            return False
        if case.questions:
            return self._advance(case)
        if self._table.summary(case.run.id):  # unless it was erased meanwhile
            self._documents.put({("judgement", case.run.id): case.answers})
            self._rescore([case.run.id])
        self._case = None
        self._save()
        return True

    def _resume(self) -> dict[str, int]:
        if state := self._documents.get("judge", "state"):
            self._waiting.extend(state["waiting"])
            self._cursor, self._day, self._spent = state["cursor"], state["day"], state["spent"]
        else:  # runs that closed before the evaluator was first set up are not sent to it
            self._cursor = dict(self._table.database.rows("SELECT toString(worker), max(settled) FROM runs GROUP BY 1"))
            self._save()
        return self._cursor or {}

    def _choose_runs(self, since: dict[str, int]) -> None:
        changes = self._changes()
        if changes == self._seen_changes or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + 0.5
        summaries, cursor = self._table.settled(since)
        if cursor == since:
            self._seen_changes = changes
            return
        self._cursor, scorers = cursor, self._library.scorers
        chosen = [
            each.id
            for each in summaries
            if each.workflow in scorers
            and scorers[each.workflow].judged
            and self._settings.chooses(each.id, flagged=bool(each.broken_rules))
        ]
        self._waiting.extend(chosen)
        self._save()

    def _open(self, run_id: str) -> _Case | None:
        summary = self._table.summary(run_id)
        scorer = self._library.scorers.get(summary.workflow) if summary else None
        run = next(self._table.runs([summary], Detail.MESSAGES), None) if summary and scorer else None
        if not scorer or not run or not (questions := scorer.questions(run)):
            return None
        too_many = self._evaluator.failure(f"it rates at most {MAX_QUESTIONS} decisions in a run")
        return _Case(run, questions[:MAX_QUESTIONS], {question.key: too_many for question in questions[MAX_QUESTIONS:]})

    def _advance(self, case: _Case) -> bool:
        if case.asked and not wait([case.asked], timeout=0.2).done:
            return True
        if self._day != _today():
            self._day, self._spent = _today(), 0
        if not case.asked and (time.monotonic() < self._paused_until or self._spent >= self._settings.daily_requests):
            return False
        question = case.questions[0]
        chat = chat_for(question, case.run)
        digest = hashlib.sha256(orjson.dumps(chat)).digest()
        if case.asked:
            asked, case.asked = case.asked, None
            if (answer := self._settle(case, asked.result())) is None:
                return True
        elif not case.run.calls[question.call].arguments:
            answer = self._evaluator.failure("the decision's content was not captured")
        elif (answer := self._cache.get(digest)) is None:
            self._send(case, chat)
            return True
        if answer.rating is not None:
            self._cache[digest] = answer
            if len(self._cache) > _CACHED:
                del self._cache[next(iter(self._cache))]
        case.answers[case.questions.pop(0).key], case.tries = answer, 0
        return True

    def _send(self, case: _Case, chat: Chat) -> None:
        self._spent += 1
        self._save()  # before the request, so that no restart can overspend
        if self._spent == self._settings.daily_requests:
            log.warning("The evaluator model has had its %d requests for today (UTC).", self._spent)
        asked: Future[Judgement | TryAgain] = Future()

        def ask() -> None:
            try:
                asked.set_result(self._evaluator.ask(chat))
            except Exception as error:
                asked.set_result(self._evaluator.failure(f"asking it raised {type(error).__name__}"))

        # A daemon thread, unlike a pool's, lets the server stop while a slow model is still thinking.
        threading.Thread(target=ask, name="evaluator", daemon=True).start()
        case.asked = asked
        case.tries += 1

    def _settle(self, case: _Case, answer: Judgement | TryAgain) -> Judgement | None:
        """The question's final answer, or None if it will be asked again."""
        if isinstance(answer, TryAgain):
            pause = 0.25 * 2**case.tries if answer.after is None else answer.after
            self._paused_until = time.monotonic() + pause
            if case.tries < TRIES:
                return None
            answer = self._evaluator.failure(answer.reason)
        failure = answer.reason if answer.rating is None else ""
        if failure and failure != self._last_failure:
            log.warning("The evaluator model gave no rating: %s.", failure)
        self._last_failure = failure
        return answer

    def _save(self) -> None:
        waiting = [self._case.run.id, *self._waiting] if self._case else list(self._waiting)
        state = {"cursor": self._cursor, "waiting": waiting, "day": self._day, "spent": self._spent}
        self._documents.put({("judge", "state"): state | {"last_failure": self._last_failure}})


def _today() -> int:
    return int(time.time() // 86_400)
