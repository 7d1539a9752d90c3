"""Rules written in Python. A template can only name one: the code is imported because the user asked for it."""

import hashlib
import importlib
import inspect
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from truepath_analytics.runs.model import Call, Run
from truepath_collector.errors import InputError

Check = Callable[[Call, Run], bool | str | None]
AnyCheck = TypeVar("AnyCheck", bound=Check)


class PythonRule(NamedTuple):
    name: str
    check: Check
    digest: str  # of its source, so that an edit changes the version of the templates that use it


registered: dict[str, PythonRule] = {}


def python_rule(check: AnyCheck) -> AnyCheck:
    """Offers a function to templates as `python: NAME`.

    It gets each call of the step and the whole run. It returns True if the rule was kept, False or a message if it was
    broken, and None if it cannot tell.
    """
    try:
        source = inspect.getsource(inspect.getmodule(check) or check)
    except (OSError, TypeError):
        source = check.__code__.co_code.hex()
    registered[check.__name__] = PythonRule(check.__name__, check, hashlib.sha256(source.encode()).hexdigest())
    return check


def load_python_rules(module: str) -> None:
    """Runs a `.py` file, or imports a module by name, for the rules that it registers."""
    try:
        if module.endswith(".py"):
            runpy.run_path(module, run_name=Path(module).stem)
        else:
            importlib.import_module(module)
    except Exception as error:
        raise InputError(module, None, f"cannot load Python rules: {type(error).__name__}: {error}") from error
