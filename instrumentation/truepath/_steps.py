"""`step` and `agent`."""

from collections.abc import Mapping
from typing import Any, Literal, overload

from truepath import _bridge, _runtime, hooks, wire
from truepath._capture import NO_RESULT, Parameters
from truepath._problems import harmless, nothing
from truepath._spans import Span, current
from truepath._wrappers import F, Scope

Capture = bool | Literal["arguments", "result"]


class Step:
    """A step in a `with` statement."""

    def __init__(self, span: Span | None) -> None:
        self._span = span

    @harmless(nothing)
    def set_result(self, result: object) -> None:
        if self._span and not self._span.end_time:
            _set_result(self._span, result)


class StepScope(Scope[Step]):
    def __init__(self, name: str, capture: Capture | None, arguments: Mapping[str, object] | None) -> None:
        super().__init__(name)
        self._capture = checked_capture(capture)
        self._arguments = arguments

    def prepare(self, name: str, parameters: Parameters | None, args: Any, kwargs: Any) -> Span:
        span = Span(wire.EXECUTE_TOOL, name or "step", current.get())
        runtime = _runtime.get()
        if span.sampled or hooks.installed:
            capture = runtime.settings.capture if self._capture is None else self._capture
            span.captures_result = capture is True or capture == "result"
            if capture is True or capture == "arguments":
                arguments = parameters.name(args, kwargs) if parameters else self._arguments
                if arguments is not None:
                    span.content[wire.TOOL_ARGUMENTS] = runtime.json(arguments)
        if span.run and span.run.unclaimed:
            _bridge.claim(span)
        return span

    def started(self, span: Span) -> None:
        if hook := hooks.installed:
            runtime = _runtime.get()
            span.masked_input = arguments = runtime.masker.mask(span.content.get(wire.TOOL_ARGUMENTS, ""))
            try:
                if span.run:
                    span.call = hooks.StepCall(span.run, span.agent, span.name, arguments)
                    hook.before_step(span.call)
                else:
                    hook.outside_run(hooks.StepCall(hooks.RunInfo("", ""), span.agent, span.name, arguments))
            except hooks.Blocked as blocked:
                span.call, span.outcome = None, wire.PREVENTED
                rules = [{"rule": rule, "message": message} for rule, message in blocked.violations]
                span.content[wire.TOOL_RESULT] = runtime.json(rules)
                raise

    def ending(self, span: Span, result: Any) -> None:
        if result is not NO_RESULT and not span.error:
            _set_result(span, result)
        if span.run and span.outcome == wire.PAUSED:
            span.run.paused.add(span.name)
        elif span.run and span.run.paused:
            span.run.paused.discard(span.name)

    def ended(self, span: Span) -> None:
        if (call := span.call) and (hook := hooks.installed):
            span.call = None  # The span may wait a while to be sent.
            call.paused = span.outcome == wire.PAUSED
            call.ok = not span.error and not call.paused
            call.result = span.masked_result = _runtime.get().masker.mask(span.content.get(wire.TOOL_RESULT, ""))
            hook.after_step(call)

    def handle(self, span: Span | None) -> Step:
        return Step(span)


class AgentScope(Scope[None]):
    def prepare(self, name: str, parameters: Parameters | None, args: Any, kwargs: Any) -> Span:
        runtime = _runtime.get()
        span = Span(wire.INVOKE_AGENT, name or "agent", current.get())
        span.agent = runtime.name(span.name)
        span.captures_result = runtime.settings.capture
        return span

    def handle(self, span: Span | None) -> None:
        return None


def checked_capture(capture: Capture | None) -> Capture | None:
    if capture not in (None, True, False, "arguments", "result"):
        raise ValueError(f"capture must be True, False, 'arguments' or 'result', not {capture!r}")
    return capture


def _set_result(span: Span, result: object) -> None:
    if span.captures_result:
        runtime = _runtime.get()
        # Tools often answer a model with JSON in a string, and rules should see its fields.
        as_is = type(result) is str and result[:1] in ("{", "[")
        span.content[wire.TOOL_RESULT] = runtime.text(result) if as_is else runtime.json(result)


@overload
def step(name: F, /) -> F: ...
@overload
def step(
    name: str = "", *, capture: Capture | None = None, arguments: Mapping[str, object] | None = None
) -> StepScope: ...
def step(name: Any = "", *, capture: Capture | None = None, arguments: Mapping[str, object] | None = None) -> Any:
    """Marks a function, or a `with` block, as a step. Its name is the function's unless you give one.

    `capture` chooses what is recorded of this step. `arguments` gives a `with` block's arguments.
    """
    return StepScope(name, capture, arguments) if isinstance(name, str) else StepScope("", capture, None)(name)


@overload
def agent(name: F, /) -> F: ...
@overload
def agent(name: str = "") -> AgentScope: ...
def agent(name: Any = "") -> Any:
    """Marks a function, or a `with` block, as an agent: the steps inside belong to it."""
    return AgentScope(name) if isinstance(name, str) else AgentScope("")(name)
