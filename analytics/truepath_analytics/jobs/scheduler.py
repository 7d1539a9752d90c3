"""Runs each job in a thread of its own, so that a slow one delays no other."""

import logging
import threading
import time
from collections.abc import Callable

from truepath_collector.errors import StoreUnavailable

log = logging.getLogger("truepath")


class Scheduler:
    def __init__(self, leads: Callable[[], bool] = lambda: True) -> None:
        self.leads = leads  # whether this is the one process that runs the jobs of which there must be one
        self.failures: dict[str, str] = {}  # by job, for those whose last turn failed
        self._threads: list[threading.Thread] = []
        self._stopping = threading.Event()

    def every(
        self, seconds: float, name: str, job: Callable[[], object], *, when: Callable[[], bool] | None = None
    ) -> None:
        """`job` gets a turn that often, and again at once when it returns True. A failed turn is logged once.

        Turns come only while `when` holds, which by default is while this process leads.
        """
        arguments = (seconds, name, job, when or self.leads)
        self._threads.append(threading.Thread(target=self._repeat, args=arguments, name=name, daemon=True))

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Lets the turns under way finish."""
        self._stopping.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()

    def _repeat(self, seconds: float, name: str, job: Callable[[], object], when: Callable[[], bool]) -> None:
        while not self._stopping.is_set():
            if not when():
                self._stopping.wait(min(seconds, 0.5))
                continue
            began, more = time.monotonic(), False
            try:
                more = job() is True
                if self.failures.pop(name, None):
                    log.info("The %s job works again.", name)
            except Exception as error:
                if name not in self.failures:
                    expected = isinstance(error, StoreUnavailable)
                    log.error("The %s job failed, and will keep trying. %s", name, error, exc_info=not expected)
                self.failures[name] = type(error).__name__
            if not more:
                self._stopping.wait(max(seconds - (time.monotonic() - began), seconds / 10))
