"""A light span, and which one is current. Masking and encoding happen later, on the exporter's thread."""

import random
import time
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from truepath import _collection, _runtime, wire
from truepath._capture import to_text
from truepath._parts import Part
from truepath._problems import after_fork
from truepath.hooks import RunInfo, StepCall

# Our own generator: an application that seeds `random` must get neither repeated ids nor a shifted sequence.
_random = random.Random()
after_fork(_random.seed)

# The key under which OpenTelemetry keeps the current span is private, so ask for it.
(_SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())

# Exceptions with which frameworks steer, known by name so that none has to be imported.
_PAUSES = frozenset({"GraphInterrupt", "ApprovalRequired", "CallDeferred"})
_NOT_ERRORS = frozenset({"GeneratorExit", "ParentCommand", "StopIteration", "StopAsyncIteration"})
_MAX_ATTRIBUTES = 128


@dataclass(eq=False)
class RunState(RunInfo):
    paused: set[str] = field(default_factory=set)  # the steps that wait for a person; "" for the run itself
    unclaimed: dict[int, "Span"] = field(default_factory=dict)  # other libraries' open spans
    flush_at_end: bool = False


class Span(trace.NonRecordingSpan):
    """One of our spans. To other libraries it is an OpenTelemetry span, which they can nest under and annotate."""

    run: RunState | None = None
    part: Part | None = None
    heard: Mapping[str, int] = {}
    start_tick = end_tick = start_time = end_time = parent_id = 0
    agent = outcome = ""
    error: tuple[str, str] | None = None  # its type and message
    extra: dict[str, Any] | None = None  # attributes that others have set
    secrets: set[str] | None = None  # what its error message must not quote
    call: StepCall | None = None
    masked_input = masked_result = ""  # content that has been masked already, for the hook
    captures_result = False
    foreign: Any = None  # the other library's span that this one stands for
    opener: object = None
    _private_error = 0
    _presented: trace.SpanContext | None = None

    def __init__(self, operation: str, name: str, outer: "Span | None") -> None:
        """Places the span under `outer`, or under another library's span that has started since."""
        self.operation = operation
        self.name = name
        self.outer = outer
        self.content: dict[str, str] = {}  # attributes still to be masked
        self.span_id = _random.getrandbits(64) or 1
        self.context = otel_context.get_current()
        ambient: Any = self.context.get(_SPAN_KEY)
        self.ambient = ambient  # what OpenTelemetry calls current inside this span
        self.trace_id: int = 0
        self.sampled: bool = True
        if outer:
            self.run, self.part, self.agent, self.sampled = outer.run, outer.part, outer.agent, outer.sampled
            self.trace_id, self.parent_id = outer.trace_id, outer.span_id
            if ambient is outer.ambient:
                return
        if _is_valid(ambient):
            around = ambient.get_span_context()
            if around.trace_flags.sampled or not outer:  # One that is not sampled would be a gap in the run.
                self.parent_id = around.span_id
            self.trace_id = self.trace_id or around.trace_id
        if not outer:
            self.trace_id = self.trace_id or _random.getrandbits(128) or 1
            self.sampled = _runtime.get().keeps(self.trace_id)

    def begin(self) -> None:
        self.start_time = time.time_ns()
        if self.part:
            self.part, self.start_tick, self.heard = self.part.start()

    def enter(self) -> None:
        """Begins the span and makes it current."""
        _collection.touched = True
        self.before = self.context
        # Inside the application's own span, that one stays current, so its backend misses no parent. The bridge
        # puts the children under this span in our copy.
        ambient = self.ambient
        if self.sampled and not (_runtime.bridged and type(ambient) is not Span and _is_valid(ambient)):
            self.context = Context(self.context)
            dict.__setitem__(self.context, _SPAN_KEY, self)
            self.ambient = self
            otel_context.attach(self.context)
        self.previous = current.get()
        current.set(self)
        self.begin()

    def leave(self) -> None:
        """Makes current what was so before, unless the span is ending somewhere else, as in the garbage collector."""
        inner = current.get()
        while inner is not None and inner is not self:
            inner = inner.outer
        if inner is self:
            _collection.touched = True
            current.set(self.previous)
            if self.ambient is self:
                otel_context.attach(self.before)

    def finish(self, end_time: int = 0) -> None:
        self.end_time = end_time or max(time.time_ns(), self.start_time)
        if not self.start_time:  # A fault of ours kept it from beginning.
            return
        if self.ambient is self:  # Without these cycles it is freed as soon as it has been encoded.
            self.ambient, self.context = None, self.before
        part = self.part
        if part:
            if not part.is_ours:  # open when the process forked, so the parent sends it
                return
            self.end_tick = part.end()
        if self.sampled:
            _runtime.get().submit(self)
            if part and part.inherited and not part.open:
                # Forked workers are often killed, or leave by os._exit, as soon as they have answered.
                _runtime.get().flush(0.25)

    def fail(self, error: BaseException) -> None:
        """Records an exception that escaped, unless it is a pause or other control flow."""
        names = {kind.__name__ for kind in type(error).__mro__}
        if names & _PAUSES:
            self.outcome = wire.PAUSED
        elif not names & _NOT_ERRORS and not (isinstance(error, SystemExit) and not error.code):
            message = ""
            if self.captures_result and self._private_error != id(error):
                with suppress(Exception):
                    message = to_text(str(error), 4096)
            elif self.outer:  # What a step keeps to itself must not surface in the spans that the error goes on to.
                self.outer._private_error = id(error)
            self.error = (type(error).__qualname__, message)

    def closing_note(self) -> "Span":
        """A span to carry the count, for a part whose last span has left without it."""
        note = Span(wire.CLOSE, "", self)
        note.parent_id = self.span_id
        note.begin()
        note.end_time = note.start_time
        note.end_tick = note.part.end() if note.part else 0
        return note

    def get_span_context(self) -> trace.SpanContext:
        if self._presented is None:
            self._presented = trace.SpanContext(self.trace_id, self.span_id, False, self._flags())
        return self._presented

    def _flags(self) -> trace.TraceFlags:
        """What the application's sampler would say without us: its spans under ours follow this flag."""
        around = trace.get_current_span(self.before).get_span_context()
        if around.is_valid:
            return around.trace_flags
        sampler = getattr(trace.get_tracer_provider(), "sampler", None)
        keep = sampler is None or sampler.should_sample(Context(), self.trace_id, self.name).decision.is_sampled()
        return trace.TraceFlags(trace.TraceFlags.SAMPLED if keep else trace.TraceFlags.DEFAULT)

    def is_recording(self) -> bool:
        return not self.end_time

    def set_attribute(self, key: str, value: Any) -> None:
        if self.extra is None:
            self.extra = {}
        if not self.end_time and len(self.extra) < _MAX_ATTRIBUTES:
            self.extra[key] = tuple(value) if isinstance(value, list) else value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            self.set_attribute(key, value)

    def set_status(self, status: trace.Status | trace.StatusCode, description: str | None = None) -> None:
        if isinstance(status, trace.Status):
            description, status = status.description, status.status_code
        if status is trace.StatusCode.ERROR and not self.end_time:
            self.error = ("_OTHER", to_text(description or "", 4096))

    def __repr__(self) -> str:
        return f"<truepath span {self.operation} {self.name}>"


current: ContextVar[Span | None] = ContextVar("truepath_span", default=None)

Position = tuple[Span | None, Context]


def here() -> Position:
    return current.get(), otel_context.get_current()


def move_to(position: Position) -> Position:
    """Makes a span and an OpenTelemetry context current, and gives those that were.

    Tokens are no use here: a generator may be resumed in another task than the one that would hold them.
    """
    _collection.touched = True
    previous = here()
    current.set(position[0])
    otel_context.attach(position[1])
    return previous


def _is_valid(span: Any) -> bool:
    return span is not None and span.get_span_context().is_valid
