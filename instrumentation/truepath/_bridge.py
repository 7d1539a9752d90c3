"""Takes other libraries' spans into the run that they start in. Spans outside a run are left alone."""

import threading
from functools import cache
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

from opentelemetry import trace

from truepath import _runtime, wire
from truepath._parts import Hold
from truepath._problems import harmless, nothing
from truepath._spans import Span, current

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

# Each lives as long as the span that it stands for, so one that never ends leaks nothing.
_open: WeakValueDictionary[int, "_Shadow"] = WeakValueDictionary()
_watched: object = None


class _Shadow(Span):
    """Another library's span as we send it: with our trace, parent, run and clock."""

    hold: Hold | None = None
    thread = 0
    ticked = False


class _Processor:
    """An SDK span processor in all but its base class, which is slow to import."""

    def __init__(self, *, ours: bool) -> None:
        self._ours = ours  # On our own provider, every span is meant for us.

    @harmless(nothing)
    def on_start(self, span: Any, parent_context: object = None) -> None:
        ids, outer = span.get_span_context(), current.get()
        parent = _open.get(span.parent.span_id) if span.parent else None
        if parent and not (outer and outer.run):  # Started from a callback, outside the run's context.
            outer = parent
        if ids.span_id in _open or not (self._ours or (outer and outer.run)):
            return
        shadow = _Shadow("", span.name, outer)
        shadow.span_id, shadow.parent_id = ids.span_id, span.parent.span_id if span.parent else 0
        if outer is None:
            shadow.trace_id, shadow.sampled = ids.trace_id, _runtime.get().keeps(ids.trace_id)
        elif outer is not parent and shadow.parent_id in (0, _span_id(outer.ambient)):
            shadow.parent_id = outer.span_id
        shadow.ambient, shadow.context = None, {}  # type: ignore[assignment]
        if not shadow.sampled:
            return
        if shadow.run and shadow.part:
            span.set_attributes({wire.RUN_ID: shadow.run.id, wire.WORKFLOW: shadow.run.workflow})
            if shadow.agent and wire.AGENT not in span.attributes:
                span.set_attribute(wire.AGENT, shadow.agent)
            shadow.hold = Hold(shadow.part)
            if not (self._ours or _runtime.get().settings.other_spans):
                shadow.sampled = False
            else:
                shadow.part, shadow.start_tick, shadow.heard = shadow.part.start(counted=False)
            shadow.thread = threading.get_ident()
            shadow.run.unclaimed[shadow.span_id] = shadow
        span._truepath_shadow = _open[ids.span_id] = shadow

    @harmless(nothing)
    def _on_ending(self, span: Any) -> None:
        """Puts the clock on the span itself, so that the count holds if the application sends us its copy too."""
        from truepath._encoding import place

        if (shadow := _open.get(span.context.span_id)) and _tick(shadow) and shadow.end_tick:
            attributes = place(shadow)
            span.set_attributes({key: attributes[key] for key in (wire.PARTS, wire.CLOCK)})

    @harmless(nothing)
    def on_end(self, span: Any) -> None:
        if shadow := _open.pop(span.context.span_id, None):
            _tick(shadow)
            if shadow.run:
                shadow.run.unclaimed.pop(shadow.span_id, None)
            if shadow.sampled and (shadow.part is None or shadow.part.is_ours):
                shadow.foreign, shadow.start_time, shadow.end_time = span, span.start_time, span.end_time
                _runtime.get().submit(shadow)
            shadow.hold = None

    def shutdown(self) -> None:
        pass

    @harmless(bool)
    def force_flush(self, timeout_millis: int = 30000) -> bool:
        # The application's own flush must not fail, or wait, because of our collector.
        return _runtime.get().flush(timeout_millis / 1000) if self._ours else True


def _tick(shadow: _Shadow) -> bool:
    if shadow.ticked or not (shadow.sampled and shadow.part and shadow.part.is_ours):
        return False
    shadow.ticked, shadow.end_tick = True, shadow.part.end(counted=False)
    return True


def _span_id(span: Any) -> int:
    return span.get_span_context().span_id if span is not None else 0


def claim(step: Span) -> None:
    """Puts a step under the framework's span for the same call, if that span was not made current.

    Instrumentations built on callbacks, such as LangChain's, only start and end their spans.
    """
    assert step.run
    unclaimed = step.run.unclaimed
    named = [cast(_Shadow, span) for span in list(unclaimed.values()) if span.name.rpartition(" ")[2] == step.name]
    # The innermost: a graph's node may share its tool's name.
    parents = {span.parent_id for span in named}
    thread = threading.get_ident()
    candidates = [span for span in named if span.span_id not in parents]
    candidates.sort(key=lambda span: (span.span_id != step.parent_id, span.thread != thread))
    if candidates:
        step.parent_id = claimed = candidates[0].span_id
        while claimed in unclaimed and unclaimed[claimed] in named:
            claimed = unclaimed.pop(claimed).parent_id


@harmless(nothing)
def watch_global_provider() -> None:
    global _watched
    provider = trace.get_tracer_provider()
    if provider is not _watched:
        _watched = provider
        if hasattr(provider, "add_span_processor"):
            provider.add_span_processor(span_processor())
            _runtime.bridged = True


def span_processor() -> "SpanProcessor":
    """Add this to a tracer provider that is not the global one, and its spans inside runs join them."""
    return cast("SpanProcessor", _Processor(ours=False))


@cache
def tracer_provider() -> "TracerProvider":
    """A provider to hand to a framework's instrumentation. All its spans go to Truepath, masked, and nowhere else."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON

    provider = TracerProvider(sampler=ALWAYS_ON, shutdown_on_exit=False)
    provider.add_span_processor(cast("SpanProcessor", _Processor(ours=True)))
    return provider
