"""The error for a blocked step, in the form that the application's framework shows to its model."""

import sys
from functools import cache
from typing import Any

from truepath.hooks import Blocked


def blocked(message: str, violations: list[tuple[str, str]]) -> Blocked:
    """Pydantic AI ends a run at any error but its own, so where it is in use this is one of those as well."""
    exceptions = sys.modules.get("pydantic_ai.exceptions")
    # Unlike ModelRetry, which older releases make do with, ToolFailed does not end the run at the second block.
    theirs = getattr(exceptions, "ToolFailed", None) or getattr(exceptions, "ModelRetry", None)
    return (_also(theirs) if theirs else Blocked)(message, violations)


@cache
def _also(theirs: type[Exception]) -> type[Blocked]:
    def reduce(error: Blocked) -> tuple[Any, ...]:
        return blocked, (str(error), list(error.violations))

    return type("Blocked", (Blocked, theirs), {"__module__": Blocked.__module__, "__reduce__": reduce})
