"""Keeps Python's cycle collector from going over a long run's history again and again while it is in use."""

import gc
from collections.abc import Callable
from typing import TypeVar

from truepath_analytics.runs.model import Run

T = TypeVar("T")

_MANY_CALLS = 1000


def uncollected(run: Run, work: Callable[[], T]) -> T:
    """What the work makes is freed at its end, so collecting meanwhile only adds a quarter to its time."""
    if len(run.calls) < _MANY_CALLS or not gc.isenabled():
        return work()
    gc.disable()
    try:
        return work()
    finally:
        gc.enable()
