"""Rules written in Python. A template can only name one: the code is imported because the user asked for it."""

import hashlib
import importlib
import os
import runpy
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from truepath_analytics.runs.model import Call, Run
from truepath_collector.errors import InputError

Check = Callable[[Call, Run], bool | str | None]
AnyCheck = TypeVar("AnyCheck", bound=Check)


class PythonRule(NamedTuple):
    name: str
    check: Check
    digest: str  # of its file, so that an edit changes the version of the templates that use it


registered: dict[str, PythonRule] = {}


def python_rule(check: AnyCheck) -> AnyCheck:
    """Offers a function to templates as `python: NAME`.

    It gets each call of the step and the whole run. It returns True if the rule was kept, False or a message if it was
    broken, and None if it cannot tell.
    """
    try:
        source = Path(check.__code__.co_filename).read_bytes()
    except OSError:
        source = check.__code__.co_code
    registered[check.__name__] = PythonRule(check.__name__, check, hashlib.sha256(source).hexdigest())
    return check


def available() -> Mapping[str, PythonRule]:
    """The registered rules, with those of the modules that the user named in TRUEPATH_RULES."""
    _load_named(os.environ.get("TRUEPATH_RULES", ""))
    return registered


@cache
def _load_named(modules: str) -> None:
    for module in filter(None, map(str.strip, modules.split(","))):
        load_python_rules(module)


def load_python_rules(module: str) -> None:
    """Runs a `.py` file, or imports a module by name, for the rules that it registers."""
    try:
        if module.endswith(".py"):
            runpy.run_path(module, run_name=Path(module).stem)
        else:
            importlib.import_module(module)
    except Exception as error:
        raise InputError(module, None, f"cannot load Python rules: {type(error).__name__}: {error}") from error
