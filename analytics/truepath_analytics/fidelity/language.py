"""CEL as templates speak it: the standard extensions, and arithmetic that suits money."""

import operator
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any

import orjson
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_strings
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import StringValue

from truepath_analytics.fidelity.idioms import Comparison, find_idioms
from truepath_analytics.fidelity.patterns import matches
from truepath_analytics.fidelity.syntax import ARITHMETIC, MATCHES, Path, Tree, rewrite

NUL_IN_JSON = b"\\u0000"
_OPERATORS = (operator.add, operator.sub, operator.mul, operator.truediv, operator.mod)


def suggest(name: str, known: Collection[str]) -> str:
    """The end of a message about an unknown name."""
    folded = {each.casefold(): each for each in known}
    if nearest := get_close_matches(name.casefold(), folded, n=1):
        return f"; did you mean '{folded[nearest[0]]}'?"
    return f"; expected one of: {', '.join(sorted(known))}" if 0 < len(known) <= 20 else ""


def compile_expression(source: str, roots: Collection[str]) -> tuple[cel.Expression, list[Path], list[Comparison]]:
    """A program over the paths that the source reads. Raises ValueError with the cause."""
    environment = _environment(frozenset())
    try:
        parsed = environment.compile(source, disable_check=True)
    except RuntimeError as error:
        raise ValueError(_problems(error)[0]) from None
    tree = Tree(parsed.serialize())
    paths = rewrite(tree, roots)
    try:
        kind = _environment(frozenset(path.root for path in paths)).compile(source).return_type()
        if kind not in (cel.Type.BOOL, cel.Type.DYN):
            raise ValueError(f"it gives {kind.name().lower()}, not true or false")
    except RuntimeError as error:
        for problem in _problems(error):
            if unknown := re.match(r"undeclared reference to '(\w+)", problem):
                name = unknown[1]
                if re.search(rf"\b{name}\s*\(", source):
                    raise ValueError(f"there is no function '{name}'") from None
                if dashed := [root for root in roots if root.startswith(f"{name}-") and root in source]:
                    raise ValueError(
                        f"'{dashed[0]}' cannot be named in an expression; give it an id like a_b"
                    ) from None
                raise ValueError(f"'{name}' is not a step or a name known here{suggest(name, roots)}") from None
            # The checker keeps whole numbers and decimals apart; the program does not.
            if "double" not in problem or not re.search(r"'\((?:(?:bool|int|uint|double|dyn)(?:, )?)+\)'", problem):
                raise ValueError(problem) from None
    return environment.deserialize(tree.serialised(tree.root)), paths, find_idioms(tree, paths)


def compile_part(serialised: bytes) -> cel.Expression:
    return _environment(frozenset()).deserialize(serialised)


def intact(value: Any) -> Any:
    """The library cuts a Python string off at a NUL, so that "pass\\0ed" would equal 'pass'. Protobuf's it keeps."""
    if type(value) is str:
        return StringValue(value=value) if "\0" in value else value
    if type(value) is not dict and type(value) is not list:
        return value
    with suppress(orjson.JSONEncodeError):
        if NUL_IN_JSON not in orjson.dumps(value):
            return value
    if isinstance(value, list):
        return [intact(item) for item in value]
    return {key.replace("\0", "\N{SYMBOL FOR NULL}"): intact(item) for key, item in value.items()}


def _problems(error: RuntimeError) -> list[str]:
    return re.findall(r"ERROR: <input>:-?\d+:-?\d+: (.*)", str(error)) or [str(error)]


def _arithmetic(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Works in decimal, as a person would: 0.1 + 0.2 is 0.3, and 7 / 2 is 3.5 however the 7 was written."""

    def calculate(left: Any, right: Any) -> Any:
        if type(left) in (int, float) and type(right) in (int, float):
            if right == 0 and apply in (operator.truediv, operator.mod):
                raise ValueError("division by zero")
            exact = apply(Decimal(repr(left)), Decimal(repr(right)))
            return int(exact) if type(left) is type(right) is int and apply is not operator.truediv else float(exact)
        if apply not in (operator.add, operator.sub) or isinstance(left, bool) or isinstance(right, bool):
            raise TypeError(f"cannot calculate with {type(left).__name__} and {type(right).__name__}")
        return _for_cel(apply(left, right))

    return calculate


def _for_cel(value: Any) -> Any:
    """The library gives times as Python's types, but takes them back only as protobuf's."""
    if isinstance(value, datetime):
        (moment := Timestamp()).FromDatetime(value)
        return moment
    if isinstance(value, timedelta):
        (duration := Duration()).FromTimedelta(value)
        return duration
    return value


@cache
def _extensions() -> list[Any]:
    functions = [
        cel.FunctionDecl(name, [cel.Overload(name, cel.Type.DYN, [cel.Type.DYN] * 2, impl=_arithmetic(apply))])
        for name, apply in zip(ARITHMETIC.values(), _OPERATORS, strict=True)
    ]
    text = cel.Type.STRING
    overload = cel.Overload(MATCHES, cel.Type.BOOL, [text, text], is_member=True, impl=matches)
    functions.append(cel.FunctionDecl(MATCHES, [overload]))
    standard = [ext_bindings.ExtBindings(), ext_lists.ExtLists(), ext_math.ExtMath(), ext_strings.ExtStrings()]
    return [*standard, cel.CelExtension("arithmetic", functions)]


@lru_cache(maxsize=64)
def _environment(variables: frozenset[str]) -> cel.Env:
    return cel.NewEnv(variables=dict.fromkeys(variables, cel.Type.DYN), extensions=_extensions())
