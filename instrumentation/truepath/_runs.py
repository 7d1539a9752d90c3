"""`workflow`, `run`, `resume` and `flush`."""

import os
from collections.abc import Callable
from typing import Any, Literal, overload

from truepath import _bridge, _notes, _runtime, _tasks, hooks, wire
from truepath._capture import NO_RESULT, Parameters
from truepath._carrier import Carrier, Headers
from truepath._parts import Part
from truepath._problems import harmless, nothing, say_once
from truepath._spans import RunState, Span, current
from truepath._steps import Capture, checked_capture
from truepath._wrappers import F, Scope


class Run:
    """A run, or a resumed part of one, in a `with` statement."""

    def __init__(self, span: Span | None) -> None:
        self._span = span

    @property
    def id(self) -> str:
        """The run's id; empty if `resume` found no carrier."""
        return self._span.run.id if self._span and self._span.run else ""

    @harmless(nothing)
    def set_output(self, output: object) -> None:
        if self._span and not self._span.end_time:
            _set_output(self._span, output)

    def set_outcome(self, outcome: Literal["success", "failure"]) -> None:
        """Overrides the default: success, or failure when an exception escapes."""
        if outcome not in (wire.SUCCESS, wire.FAILURE):
            say_once("outcome", "set_outcome takes 'success' or 'failure'; another value was ignored.")
        elif self._span and not self._span.end_time:
            self._span.outcome = outcome

    @harmless(dict)
    def pause(self) -> dict[str, str]:
        """Leaves the run waiting, as for a person's approval. Keep the carrier, and `resume` with it later."""
        if not self._span or not self._span.run:
            return {}
        self._span.run.paused.add("")
        return _notes.hand_off(self._span, "", NO_RESULT, pause=True)

    @harmless(dict)
    def reply(self) -> dict[str, str]:
        """Like `truepath.reply`, but it also works after the block has ended."""
        return _notes.carrier_of(self._span).headers() if self._span else {}


class _PartScope(Scope[Run]):
    settles = True  # whether the way the block ends is the run's outcome

    def ending(self, span: Span, result: Any) -> None:
        if result is not NO_RESULT and not span.error:
            _set_output(span, result)
        if span.outcome:
            return
        if span.run and span.run.paused and not span.error:
            span.outcome = wire.PAUSED
        elif self.settles:
            span.outcome = wire.FAILURE if span.error else wire.SUCCESS

    def ended(self, span: Span) -> None:
        runtime = _runtime.get()
        if span.run and span.sampled and (span.run.flush_at_end or runtime.settings.flush_each_run):
            runtime.flush(_runtime.AUTOMATIC_FLUSH_SECONDS)
        if (hook := hooks.installed) and span.run:
            hook.ended(span.run, span.outcome == wire.PAUSED)

    def handle(self, span: Span | None) -> Run:
        return Run(span)


class RunScope(_PartScope):
    def __init__(self, name: str, capture: Capture | None, given: object, labels: dict[str, object]) -> None:
        super().__init__(name)
        self._capture = checked_capture(capture)
        self._input = given
        self._labels = labels

    def prepare(self, name: str, parameters: Parameters | None, args: Any, kwargs: Any) -> Span:
        runtime = _attach()
        span = Span(wire.INVOKE_WORKFLOW, name or "workflow", current.get())
        for key, label in self._labels.items():
            if label is not None and (text := _label(label, args, kwargs)):
                span.content[key] = text
        run_id = span.content.pop(wire.RUN_ID, "") or os.urandom(16).hex()
        if span.run:  # A run inside another has its own trace, because a span without a run id takes its trace's.
            span.trace_id, span.parent_id = int.from_bytes(os.urandom(16)), 0
        span.sampled = runtime.keeps(run_id)
        span.run = RunState(run_id, runtime.name(span.name))
        span.part = Part({})
        if runtime.settings.version:
            span.content.setdefault(wire.VERSION, runtime.name(runtime.settings.version))
        span.run.task_id, span.run.version = span.content.get(wire.TASK_ID, ""), span.content.get(wire.VERSION, "")
        capture = runtime.settings.capture if self._capture is None else self._capture
        if span.sampled or hooks.installed:
            span.captures_result = capture in (True, "result")
            given = parameters.name(args, kwargs) if parameters else self._input
            if capture in (True, "arguments") and given is not None:
                span.content[wire.INPUT] = runtime.json(given)
                span.run.input = runtime.masker.mask(span.content[wire.INPUT]) if hooks.installed else ""
        return span


class ResumeScope(_PartScope):
    def __init__(self, carrier: Carrier | None, part_id: str = "") -> None:
        super().__init__("")
        self._carrier, self._part_id = carrier, part_id
        # An agent that fails after a hand-off has not failed the run: its caller may recover.
        self.settles = bool(carrier and carrier.paused)

    def prepare(self, name: str, parameters: Parameters | None, args: Any, kwargs: Any) -> Span | None:
        if (carrier := self._carrier) is None:
            return None
        runtime = _attach()
        span = Span(wire.RESUME, "", current.get())
        span.trace_id, span.parent_id = carrier.trace_id, carrier.span_id
        span.sampled = carrier.sampled
        span.run = RunState(runtime.identifier(carrier.run), runtime.name(carrier.workflow), resumed=True)
        span.agent = runtime.name(carrier.agent)
        span.part = Part(carrier.vector, self._part_id)
        span.captures_result = runtime.settings.capture
        return span

    def started(self, span: Span) -> None:
        if (hook := hooks.installed) and span.run and self._carrier:
            hook.receive(span.run, self._carrier.carried)


def _attach() -> _runtime.Runtime:
    """Looks at each run's start for a tracer provider or an event loop that has appeared since the last."""
    runtime = _runtime.get()
    if runtime.settings.enabled:
        _bridge.watch_global_provider()
    if runtime.settings.follow_tasks and (runtime.settings.enabled or hooks.installed):
        _tasks.follow()
    return runtime


@harmless(str)
def _label(label: object, args: Any, kwargs: Any) -> str:
    value = label(*args, **kwargs) if callable(label) else label
    return "" if value is None else _runtime.get().identifier(value)


def _set_output(span: Span, output: object) -> None:
    if span.captures_result:
        span.content[wire.OUTPUT] = _runtime.get().json(output)
    if span.run and isinstance(output, dict) and output.get("__interrupt__"):  # LangGraph's state at a pause
        span.run.paused.add("")


Label = str | int | Callable[..., object] | None


@overload
def workflow(name: F, /) -> F: ...
@overload
def workflow(
    name: str = "", *, id: Label = None, task_id: Label = None, version: Label = None, capture: Capture | None = None
) -> RunScope: ...
def workflow(
    name: Any = "", *, id: Label = None, task_id: Label = None, version: Label = None, capture: Capture | None = None
) -> Any:
    """Makes each call of a function one run, with its arguments as the input and its result as the output.

    `id`, `task_id` and `version` may be functions, which get the call's arguments.
    """
    labels: dict[str, object] = {wire.RUN_ID: id, wire.TASK_ID: task_id, wire.VERSION: version}
    return RunScope(name, capture, None, labels) if isinstance(name, str) else RunScope("", capture, None, labels)(name)


def run(
    workflow: str,
    *,
    input: object = None,
    id: object = None,
    task_id: object = None,
    version: object = None,
    capture: Capture | None = None,
) -> RunScope:
    """Makes a `with` block one run. `id` names one attempt and is generated unless given; retries share a `task_id`."""
    return RunScope(workflow, capture, input, {wire.RUN_ID: id, wire.TASK_ID: task_id, wire.VERSION: version})


def resume(carrier: Headers) -> ResumeScope:
    """Continues a run in a `with` block, given the headers that hold its carrier. Without one, the block just runs."""
    return ResumeScope(_notes.received(carrier))


@harmless(bool)
def flush(timeout: float = 5.0) -> bool:
    """Sends the spans that have ended, and tells whether the collector took them all within `timeout` seconds.

    Inside a run, it also has the run flushed again when it ends, so a serverless handler loses nothing.
    """
    if (span := current.get()) and span.run:
        span.run.flush_at_end = True
    return _runtime.get().flush(max(0.0, min(timeout, 86400.0)))
