"""Answers that take long to work out, kept for the next reader."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from starlette.background import BackgroundTasks

from truepath_collector.errors import UserError

T = TypeVar("T")

QUICK_SECONDS = 0.1
OLDEST_SECONDS = 600
_REST = 20  # seconds for each second of work
_MOST_KEPT = 32


@dataclass
class Answer(Generic[T]):
    value: T
    changes: int
    at: float
    cost: float
    renewing: threading.Lock = field(default_factory=threading.Lock)


class Recent(Generic[T]):
    """A quick answer is always current. A slow one is served as it stands, and renewed after the response."""

    def __init__(self, changes: Callable[[], int]) -> None:
        self._changes = changes
        self._answers: dict[Hashable, Answer[T]] = {}

    def get(self, key: Hashable, work: Callable[[], T], afterwards: BackgroundTasks) -> Answer[T]:
        answer = self._answers.get(key)
        if answer and answer.changes == self._changes():
            return answer
        if not answer or answer.cost < QUICK_SECONDS or (age := time.time() - answer.at) > OLDEST_SECONDS:
            return self._renew(key, work)
        if age > _REST * answer.cost and answer.renewing.acquire(blocking=False):
            afterwards.add_task(self._renew_quietly, key, work)
        return answer

    def _renew(self, key: Hashable, work: Callable[[], T]) -> Answer[T]:
        changes, began = self._changes(), time.time()
        answer = Answer(work(), changes, began, time.time() - began)
        self._answers = dict([*self._answers.items(), (key, answer)][-_MOST_KEPT:])
        return answer

    def _renew_quietly(self, key: Hashable, work: Callable[[], T]) -> None:
        try:
            self._renew(key, work)
        except UserError:
            self._answers.pop(key, None)  # the next reader then meets the error
