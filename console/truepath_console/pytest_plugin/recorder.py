"""What the `truepath_runs` fixture gives a test."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from truepath.testing import Capture, decode
from truepath_analytics.fidelity import Template
from truepath_console.pytest_plugin.runs import CapturedRun, Expected, fail
from truepath_console.pytest_plugin.workbench import Workbench

if TYPE_CHECKING:
    from truepath_console.pytest_plugin.trials import Trials

__tracebackhide__ = True

_NO_RUN = (
    "No run was captured. Put the code inside @truepath.workflow or truepath.run,"
    " or give the framework's instrumentation truepath.tracer_provider()."
)


class _IsAsync(TypeError):
    pass


@dataclass
class _Attempt:
    requests: list[bytes] = field(default_factory=list)
    error: Exception | None = None


class Recorder:
    """A sequence of the test's runs so far, in the order they began. Its assertions hold of every one."""

    def __init__(self, capture: Capture, workbench: Workbench, templates: Sequence[Template]) -> None:
        self._capture, self._workbench, self._templates = capture, workbench, templates
        self._start = self._read_to = 0
        self._runs: list[CapturedRun] = []

    @property
    def all(self) -> list[CapturedRun]:
        if len(requests := self._requests()) != self._read_to:
            self._runs, self._read_to = self._workbench.read(requests[self._start :], self._templates), len(requests)
        return list(self._runs)

    @property
    def one(self) -> CapturedRun:
        if len(runs := self._some()) > 1:
            fail(f"There are {len(runs)} runs, not one:", *(f"  {run!r}" for run in runs[:10]))
        return runs[0]

    def __iter__(self) -> Iterator[CapturedRun]:
        return iter(self.all)

    def __len__(self) -> int:
        return len(self.all)

    def __getitem__(self, index: int) -> CapturedRun:
        return self.all[index]

    def clear(self) -> None:
        """Forgets the runs so far, such as those of set-up."""
        self._start = self._read_to = len(self._requests())
        self._runs = []

    def assert_verdict(self, verdict: str = "pass") -> None:
        for run in self._some():
            run.assert_verdict(verdict)

    def assert_fidelity(self, at_least: float) -> None:
        for run in self._some():
            run.assert_fidelity(at_least)

    def assert_steps(self, expected: Expected) -> None:
        for run in self._some():
            run.assert_steps(expected)

    def repeat(self, case: Callable[[], object], times: int, *, workflow: str = "") -> "Trials":
        """Calls `case` that many times. Each call makes one run, or one of that `workflow`."""
        attempts = _attempts(times)
        for attempt in attempts:
            with self._trying(attempt):
                if inspect.iscoroutine(answer := case()):
                    answer.close()
                    raise _IsAsync("the case is async: use `await truepath_runs.repeat_async(...)`")
        return self._trials(attempts, workflow)

    async def repeat_async(self, case: Callable[[], Awaitable[object]], times: int, *, workflow: str = "") -> "Trials":
        attempts = _attempts(times)
        for attempt in attempts:
            with self._trying(attempt):
                await case()
        return self._trials(attempts, workflow)

    @contextmanager
    def _trying(self, attempt: _Attempt) -> Iterator[None]:
        before = len(self._requests())
        try:
            yield
        except _IsAsync:
            raise
        except Exception as error:
            attempt.error = error
        attempt.requests = self._requests()[before:]
        if not attempt.requests:
            raise attempt.error or AssertionError(_NO_RUN)

    def _trials(self, attempts: list[_Attempt], workflow: str) -> "Trials":
        from truepath_console.pytest_plugin.trials import Trial, Trials

        def read(*some: _Attempt) -> list[CapturedRun]:
            runs = self._workbench.read([request for each in some for request in each.requests], self._templates)
            return [run for run in runs if workflow in ("", run.workflow)]

        # Reading them all at once is far quicker, but it joins runs that share an id.
        runs = read(*attempts)
        if len(runs) != len(attempts) or not all(map(_made, attempts, runs)):
            runs = [_only(read(attempt), attempt, workflow) for attempt in attempts]
        if self._templates:
            runs[0].score  # noqa: B018 - It fails if no template is this workflow's, so that none passes unchecked.
        return Trials([Trial(run, attempt.error) for run, attempt in zip(runs, attempts, strict=True)])

    def _requests(self) -> list[bytes]:
        self._capture.settle()
        return self._capture.requests

    def _some(self) -> list[CapturedRun]:
        return self.all or fail(_NO_RUN)


def _attempts(times: int) -> list[_Attempt]:
    if times < 1:
        raise ValueError(f"times must be at least 1, not {times}")
    return [_Attempt() for _ in range(times)]


def _made(attempt: _Attempt, run: CapturedRun) -> bool:
    spans = [span for request in attempt.requests for span in decode(request)]
    return min(span.start for span in spans) <= run.run.start and run.run.end <= max(span.end for span in spans)


def _only(runs: list[CapturedRun], attempt: _Attempt, workflow: str) -> CapturedRun:
    if not runs:
        raise attempt.error or AssertionError(f"A trial made no run of {workflow!r}." if workflow else _NO_RUN)
    if len(runs) > 1:
        names = ", ".join(run.workflow for run in runs[:10])
        fail(f"A trial made {len(runs)} runs ({names}), not one. Choose with workflow=, or put them in one run.")
    return runs[0]
