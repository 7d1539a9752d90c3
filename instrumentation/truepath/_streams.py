"""Spans around generators, which run in pieces, perhaps long after the call and in other tasks."""

import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from truepath import _runtime, wire
from truepath._capture import NO_RESULT, Captured, Parameters
from truepath._parts import Hold
from truepath._problems import fault, harmless, nothing
from truepath._spans import Span, here, move_to

if TYPE_CHECKING:
    from truepath._wrappers import Scope

_unfinished: WeakSet["_Stream"] = WeakSet()


class GeneratorFunction:
    """A decorated generator function of either kind.

    A real one would run nothing until its first item is asked for, when the caller's run may be out of reach. This
    one notes the run at the call, and shows `inspect` the original's code so that frameworks see the same kind.
    """

    def __init__(self, scope: "Scope[Any]", name: str, parameters: Parameters, function: Any, body: Any) -> None:
        update_wrapper(self, function)
        self._traced = scope, name, parameters, function
        self._drive = _drive_async if inspect.isasyncgenfunction(body) else _drive
        while hasattr(body, "func"):
            body = body.func
        for attribute in ("__name__", "__code__", "__defaults__", "__kwdefaults__", "__globals__"):
            self.__dict__.setdefault(attribute, getattr(body, attribute, None))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope, name, parameters, function = self._traced
        generator = function(*args, **kwargs)
        try:
            span = scope.prepare(name, parameters, args, kwargs)
            if span is None:
                return generator
            driven: Any = self._drive(_Stream(scope, span), generator)
            driven.__name__, driven.__qualname__ = generator.__name__, generator.__qualname__
        except Exception as error:
            fault(error)
            return generator
        return driven

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return str(self.__dict__["__qualname__"])


class _Stream:
    """As a context manager, one piece of the work: the span is current inside it and nowhere else."""

    def __init__(self, scope: "Scope[Any]", span: Span, *, must_finish: bool = False) -> None:
        self._started = False
        self._scope, self._span, self._must_finish = scope, span, must_finish
        self._inside = here()
        self._hold = Hold(span.part) if span.part else None
        self._items: list[str] = []
        self._room = _runtime.get().settings.max_value_bytes - 32 if span.captures_result else -1

    def __enter__(self) -> None:
        self._outside = move_to(self._inside)

    def __exit__(self, *_: object) -> None:
        self._inside = move_to(self._outside)

    def start(self) -> None:
        try:
            with self:
                self._scope.enter(self._span)
        finally:
            self._hold = None
        self.started()

    def started(self) -> None:
        self._started, self._hold = True, None
        _unfinished.add(self)

    @harmless(nothing)
    def record(self, item: object) -> None:
        if self._room >= 0:
            text = _runtime.get().json(item)
            self._room -= len(text.encode()) + 1
            self._items.append(text if self._room >= 0 else f'"{wire.CUT}"')

    def close(self, result: object, error: BaseException | None) -> None:
        """Ends the span. Its result is what the generator returned, or else the items it gave."""
        if self._started:
            self._started = False
            self._scope.close(self._span, Captured(f"[{','.join(self._items)}]") if result is None else result, error)

    def abandon(self) -> None:
        # A consumer may walk away from a generator, but a coroutine that nobody awaited has not done its work.
        self.close(None, NeverAwaited() if self._must_finish else None)

    __del__ = abandon


class NeverAwaited(Exception):
    """Recorded for a coroutine that was made and dropped."""


def _drive(stream: _Stream, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    stream.start()
    resume: Callable[[Any], Any] = generator.send
    value = None
    try:
        while True:
            try:
                with stream:
                    item = resume(value)
            except StopIteration as stop:
                stream.close(stop.value, None)
                return stop.value
            stream.record(item)
            try:
                resume, value = generator.send, (yield item)
            except BaseException as thrown:  # GeneratorExit too, so the generator cleans up inside its span.
                resume, value = generator.throw, thrown
    except BaseException as error:
        stream.close(None, error)
        raise
    finally:
        value = None  # An exception refers to this frame, and the cycle would delay the caller's clean-up.


async def _drive_async(stream: _Stream, generator: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
    stream.start()
    # Hidden from the event loop, which would otherwise close it and this wrapper at once when it shuts down.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    piece: Any = generator.asend(None)
    sys.set_asyncgen_hooks(*hooks)
    try:
        while True:
            try:
                item = await _Piece(stream, piece)
            except StopAsyncIteration:
                stream.close(None, None)
                return
            stream.record(item)
            try:
                piece = generator.asend((yield item))
            except BaseException as thrown:
                piece = generator.athrow(thrown)
    except BaseException as error:
        stream.close(None, error)
        raise
    finally:
        piece = None


class _Piece:
    """Awaits in the caller's own task, so its timeouts and cancellation work, with the span current only meanwhile."""

    def __init__(self, stream: _Stream, awaitable: Any) -> None:
        self._stream, self._awaitable = stream, awaitable

    def __await__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: object) -> Any:
        with self._stream:
            return self._awaitable.send(value)

    def throw(self, *error: Any) -> Any:
        with self._stream:
            return self._awaitable.throw(*error)

    def close(self) -> None:
        with self._stream:
            self._awaitable.close()


def finish_later(scope: "Scope[Any]", span: Span, coroutine: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
    """Keeps an open span going until the coroutine that its function returned has finished."""

    async def finish() -> Any:
        try:
            result = await _Piece(stream, coroutine)
        except BaseException as error:
            stream.close(NO_RESULT, error)
            raise
        stream.close(Captured("null") if result is None else result, None)
        return result

    stream = _Stream(scope, span, must_finish=True)
    stream.started()
    span.leave()
    return finish()


def _close_unfinished() -> None:
    for stream in list(_unfinished):
        stream.abandon()


_runtime.before_exit.append(_close_unfinished)
