"""Follows a run into threads, pools and asyncio tasks, and keeps it open while they are outstanding.

Python has no hook for these, so the methods that start them are wrapped. Outside a run they behave as before.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from importlib import import_module
from math import inf
from typing import Any

from truepath import _notes, _runtime
from truepath._carrier import Carrier
from truepath._parts import DAEMON_PATIENCE_SECONDS, Hold, Part, new_part_id
from truepath._problems import harmless, nothing
from truepath._settings import Settings
from truepath._spans import Position, Span, current, here, move_to

Wrapper = Callable[..., Any]


def _call_inside(position: Position, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    outside = move_to(position)
    try:
        return function(*args, **kwargs)
    finally:
        move_to(outside)


def _call_outside(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A pool starts its workers on demand, and they must not belong to the run that happened to need them first."""
    token = current.set(None)
    try:
        return function(*args, **kwargs)
    finally:
        current.reset(token)


def _start_thread(span: Span, part: Part, start: Wrapper, thread: Any) -> Any:
    # A daemon is most often a library's worker, started on demand and there for good.
    hold = Hold(part, DAEMON_PATIENCE_SECONDS if thread.daemon else None)
    position, run, own = here(), thread.run, vars(thread).get("run")

    def run_inside() -> None:
        try:
            _call_inside(position, run)
        finally:
            hold.release()
            restore()

    def restore() -> None:
        vars(thread).pop("run", None)
        if own:
            thread.run = own

    thread.run = run_inside
    try:
        return start(thread)
    except BaseException:
        hold.release()
        restore()
        raise


def _submit_to_threads(span: Span, part: Part, submit: Wrapper, pool: Any, task: Any, /, *args: Any, **kw: Any) -> Any:
    hold, position = Hold(part, inf), here()

    def run_inside(*args: Any, **kwargs: Any) -> Any:
        try:
            return _call_inside(position, task, *args, **kwargs)
        finally:
            hold.release()  # Before the future wakes whoever waits for it.

    future = _call_outside(submit, pool, run_inside, *args, **kw)
    future.add_done_callback(hold.release)
    return future


def _submit_to_processes(
    span: Span, part: Part, submit: Wrapper, pool: Any, task: Any, /, *args: Any, **kwargs: Any
) -> Any:
    hold, part_id = Hold(part, inf), new_part_id()

    def done(future: Any) -> None:
        if not future.cancelled():
            part.live().hear({part_id: 0})  # The run now waits for the worker's spans.
        hold.release()

    runtime = _runtime.get()
    settings = replace(runtime.settings, enabled=False) if runtime.sink else runtime.settings
    resumed = partial(_run_in_worker, settings, _notes.carrier_of(span, handoff=True), part_id, task)
    future = _call_outside(submit, pool, resumed, *args, **kwargs)
    future.add_done_callback(done)
    return future


def _run_in_worker(settings: Settings, carrier: Carrier, part_id: str, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    from truepath._runs import ResumeScope

    if not _runtime.is_configured():
        _runtime.swap(_runtime.Runtime(settings))
    with ResumeScope(carrier, part_id):
        return task(*args, **kwargs)


def _create_task(span: Span, part: Part, create: Wrapper, /, *args: Any, **kwargs: Any) -> Any:
    task = create(*args, **kwargs)
    task.add_done_callback(Hold(part).release)
    return task


_unwrapped: dict[str, tuple[str, str, Wrapper]] = {
    "threading": ("Thread", "start", _start_thread),
    "concurrent.futures.thread": ("ThreadPoolExecutor", "submit", _submit_to_threads),
    "concurrent.futures.process": ("ProcessPoolExecutor", "submit", _submit_to_processes),
    "asyncio.base_events": ("BaseEventLoop", "create_task", _create_task),
    "uvloop": ("Loop", "create_task", _create_task),
}


@harmless(nothing)
def follow() -> None:
    """Wraps what has been imported by now. The pools load lazily, perhaps in mid-run, so they are loaded here."""
    for module in [name for name in tuple(_unwrapped) if name in sys.modules or name.startswith("concurrent")]:
        if wrapping := _unwrapped.pop(module, None):
            owner, method, wrapper = getattr(import_module(module), wrapping[0]), *wrapping[1:]
            setattr(owner, method, _inside_runs(getattr(owner, method), wrapper))


def _inside_runs(original: Wrapper, wrapper: Wrapper) -> Wrapper:
    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        span = current.get()
        if span is None or span.part is None or not _runtime.get().settings.follow_tasks:
            return original(*args, **kwargs)
        return wrapper(span, span.part, original, *args, **kwargs)

    return method
