"""Makes it safe to change the current span from a finalizer on Python 3.11.

There the garbage collector can start in the middle of anyone's `ContextVar.set`. If it closes a traced generator, we
set a variable too, which frees the mapping that the first `set` is still reading, and corrupts memory. Later versions
collect only between bytecodes. So the mapping from before each such collection is kept alive a little longer.
"""

import gc
import sys
from collections import deque
from contextvars import Context, copy_context

touched = False  # set by whatever changes the context and may run in a finalizer
_before: list[Context] = []
_kept: deque[Context] = deque(maxlen=8)


def _around_collection(phase: str, _details: object) -> None:
    global touched
    if phase == "start":
        touched = False
        _before.append(copy_context())
    else:
        _kept.extend(_before if touched else ())
        _before.clear()


if sys.version_info < (3, 12):
    gc.callbacks.append(_around_collection)
