"""Our own troubles: never raised into the application, always counted, and said once."""

import logging
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger("truepath")
_said: set[str] = set()
_dropped: Counter[str] = Counter()


def say_once(topic: str, message: str) -> None:
    if topic not in _said:
        _said.add(topic)
        with suppress(Exception):
            log.warning("Truepath: %s", message)


def fault(error: BaseException) -> None:
    """Reports a failure of the tracing itself. Its text may quote an unmasked value, so only debug logs show it."""
    with suppress(Exception):
        kind = type(error).__name__
        say_once(f"fault {kind}", f"tracing failed with {kind}; your code is unaffected. Debug logging shows where.")
        log.debug("Truepath: tracing failed", exc_info=error)


def harmless(fallback: Callable[[], Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes a function give `fallback()` instead of raising."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                fault(error)
                return cast(R, fallback())

        return guarded

    return decorate


def nothing() -> None:
    return None


def drop(spans: int, cause: str, why: str) -> None:
    _dropped[cause] += spans
    say_once(f"drop {cause}", f"dropped {spans} span(s): {why}. truepath.dropped() counts any further ones.")


def dropped() -> dict[str, int]:
    """How many spans this process has had to drop, by cause."""
    return dict(_dropped)


def forget() -> None:
    _said.clear()
    _dropped.clear()


def after_fork(reset: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


after_fork(_dropped.clear)
