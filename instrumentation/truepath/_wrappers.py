"""Wraps each kind of callable, and the `with` form, around the spans of a `Scope`."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from types import CoroutineType, TracebackType
from typing import Any, Generic, TypeVar, cast

from truepath._capture import NO_RESULT, Parameters
from truepath._problems import fault
from truepath._spans import Span, current
from truepath._streams import GeneratorFunction, finish_later
from truepath.hooks import Blocked

# A callable's own type, not a ParamSpec: that also keeps overloads, generics and descriptors.
F = TypeVar("F", bound="Callable[..., Any] | classmethod[Any, ..., Any] | property")
Handle = TypeVar("Handle")


class Scope(Generic[Handle]):
    """What `step`, `agent`, `workflow`, `run` and `resume` give: a decorator and a context manager."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._open: list[Span] = []

    def prepare(self, name: str, parameters: Parameters | None, args: Any, kwargs: Any) -> Span | None:
        """Makes the span and captures the arguments. `parameters` is None in a `with` statement."""
        raise NotImplementedError

    def started(self, span: Span) -> None:
        """The span has become current. May raise `Blocked`."""

    def ending(self, span: Span, result: Any) -> None:
        """The span is about to end."""

    def ended(self, span: Span) -> None:
        """The span has been handed to the exporter."""

    def handle(self, span: Span | None) -> Handle:
        raise NotImplementedError

    def open(self, name: str, parameters: Parameters | None, args: Any, kwargs: Any) -> Span | None:
        try:
            span = self.prepare(name, parameters, args, kwargs)
        except Exception as error:
            fault(error)
            return None
        return self.enter(span)

    def enter(self, span: Span | None) -> Span | None:
        try:
            if span:
                span.enter()
                self.started(span)
        except Blocked as blocked:
            self.close(span, NO_RESULT, blocked)
            raise
        except Exception as error:
            fault(error)
        return span

    def close(self, span: Span | None, result: Any, error: BaseException | None) -> None:
        if span is None or span.end_time:
            return
        try:
            try:
                span.leave()
                if error is not None:
                    span.fail(error)
                self.ending(span, result)
            finally:
                span.finish()
            self.ended(span)
        except Exception as ours:
            fault(ours)

    def __enter__(self) -> Handle:
        span = self.open(self.name, None, (), {})
        if span:
            span.opener = self
            self._open.append(span)
        return self.handle(span)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        # One scope may be open in several threads or tasks at once.
        span = current.get()
        while span and not (span.opener is self and not span.end_time):
            span = span.outer
        if span := span or (self._open[-1] if self._open else None):
            self._open.remove(span)
            self.close(span, NO_RESULT, error)

    async def __aenter__(self) -> Handle:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        return cast(F, self._decorate(function))

    def _decorate(self, function: Any) -> Any:
        if isinstance(function, classmethod | staticmethod):
            return type(function)(self._decorate(function.__func__))
        if isinstance(function, property) and function.fget:
            return function.getter(self._decorate(function.fget))
        if isinstance(function, type) or not callable(function):
            raise TypeError(
                f"Truepath decorates functions and methods, not {type(function).__name__} objects. "
                "Put it directly above the def, below a framework's tool decorator."
            )
        name, parameters = self.name or _name_of(function), Parameters(function)
        body = function if inspect.isroutine(function) or isinstance(function, partial) else function.__call__
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            return GeneratorFunction(self, name, parameters, function, body)
        wrap = _wrap_coroutine_function if inspect.iscoroutinefunction(body) else _wrap_function
        return wraps(function)(wrap(self, name, parameters, function))


def _name_of(function: Any) -> str:
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _wrap_function(scope: Scope[Any], name: str, parameters: Parameters, function: Callable[..., Any]) -> Any:
    def traced(*args: Any, **kwargs: Any) -> Any:
        span = scope.open(name, parameters, args, kwargs)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            scope.close(span, NO_RESULT, error)
            raise
        if type(result) is CoroutineType and span:  # An async function under a plain decorator: the work is to come.
            return finish_later(scope, span, result)
        scope.close(span, result, None)
        return result

    return traced


def _wrap_coroutine_function(scope: Scope[Any], name: str, parameters: Parameters, function: Callable[..., Any]) -> Any:
    async def traced(*args: Any, **kwargs: Any) -> Any:
        span = scope.open(name, parameters, args, kwargs)
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            scope.close(span, NO_RESULT, error)
            raise
        scope.close(span, result, None)
        return result

    return traced
