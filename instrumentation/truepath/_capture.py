"""Turns any value into bounded JSON text, at once, without calling `repr` or consuming an iterator."""

import dataclasses
import inspect
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from math import isfinite
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

import orjson

from truepath.wire import CUT, MASKED

NO_RESULT: Any = object()

_CUT_JSON = f'"{CUT}"'
_SHORT = 200
# Read backwards from a cut: the word, and the groups of digits, that it split. Half a secret escapes its pattern.
_SPLIT_WORD = re.compile(r"\S{0,128}(?:[ \d]{0,24}\d)?")
# What agent frameworks pass to a tool besides the model's arguments.
_FRAMEWORK_CONTEXTS = frozenset({"RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime"})
_WRITTEN_AS_TEXT = frozenset({"ipaddress", "fractions", "pydantic.networks", "pydantic_core._pydantic_core"})


class Captured(NamedTuple):
    """A value that is bounded JSON text already."""

    text: str


def to_json(value: object, max_bytes: int, max_depth: int) -> str:
    """JSON text of at most `max_bytes`, in time that depends on the limit and not on the value."""
    if type(value) is Captured:
        return value.text
    budget = max_bytes
    while budget > 16:
        try:
            try:
                data = orjson.dumps(_Copier(budget, careful=False).copy(value, max_depth))
            except orjson.JSONEncodeError:  # half a surrogate pair, or an integer beyond 64 bits
                data = orjson.dumps(_Copier(budget, careful=True).copy(value, max_depth))
        except Exception:  # the stack is nearly full
            break
        if len(data) <= max_bytes:
            return data.decode()
        # The budget counts characters, and escapes and UTF-8 take more.
        budget = budget * max_bytes * 19 // (len(data) * 20)
    return _CUT_JSON


def to_text(text: str, max_bytes: int) -> str:
    """Plain text of at most `max_bytes` in UTF-8."""
    if len(text) <= max_bytes and text.isascii():
        return text
    data = text[: max_bytes + 1].encode(errors="replace")
    if len(data) <= max_bytes:
        return data.decode()
    return _cut(data[: max_bytes - len(CUT)].decode(errors="ignore"))


def _cut(head: str) -> str:
    split = _SPLIT_WORD.match(head[:-160:-1])
    return head[: len(head) - (split.end() if split else 0)] + CUT


class _Copier:
    """Copies a value as plain JSON types until about `left` characters are used."""

    __slots__ = ("careful", "left", "path")

    def __init__(self, left: int, *, careful: bool) -> None:
        self.left = left
        self.careful = careful
        self.path: list[int] = []

    def copy(self, value: Any, depth: int) -> object:
        kind = type(value)
        if kind is str:
            if len(value) > self.left:
                value = _cut(value[: max(0, self.left - 24)])
            self.left -= len(value) + 3
            return value.encode(errors="replace").decode() if self.careful else value
        self.left -= 2
        if kind is int:
            if self.careful and value.bit_length() > 63:
                return orjson.Fragment(str(value)) if value.bit_length() < 1024 else CUT
            return value
        if kind is float:
            return value if isfinite(value) else str(value)
        if value is None or kind is bool:
            return value
        if depth <= 0 or id(value) in self.path:
            self.left -= len(CUT)
            return CUT
        self.path.append(id(value))
        try:
            if kind is dict:
                return self._object(value.items(), len(value), depth - 1)
            return self._array(value, depth - 1) if kind is list else self._other(value, depth)
        except Exception:  # a broken property, or a container that another thread is changing
            return CUT
        finally:
            self.path.pop()

    def _object(self, items: Iterable[tuple[Any, Any]], size: int, depth: int) -> dict[str, object]:
        copied: dict[str, object] = {}
        for key, value in items:
            if self.left <= 0:
                copied[CUT] = CUT
                break
            if type(key) is not str or self.careful or len(key) > _SHORT:
                key = self.copy(key, 2)
                key = key if isinstance(key, str) else orjson.dumps(key).decode()
            self.left -= len(key) + 3
            size -= 1
            kind = type(value)
            if not self.careful and (kind is int or (kind is str and len(value) < _SHORT)):
                self.left -= 2 if kind is int else len(value) + 3
                copied[key] = value
                continue
            # A huge value must leave room for the small ones after it, which are what rules read.
            reserve = min(self.left // 4, size * 512)
            self.left -= reserve
            copied[key] = self.copy(value, depth)
            self.left = max(self.left, 0) + reserve
        return copied

    def _array(self, values: Iterable[Any], depth: int) -> list[object]:
        copied: list[object] = []
        for value in values:
            if self.left <= 0:
                copied.append(CUT)
                break
            copied.append(self.copy(value, depth))
        return copied

    def _other(self, value: Any, depth: int) -> object:
        # By its type alone: asking a lazy proxy for `__class__` or an attribute would run it.
        kind: Any = type(value)
        if hasattr(kind, "get_secret_value"):
            return MASKED
        if issubclass(kind, Enum):
            return self.copy(value.value, depth)
        if getattr(kind, "__pydantic_root_model__", False):
            return self.copy(value.root, depth)
        if issubclass(kind, Decimal):
            text = str(value)
            if not value.is_finite() or len(text) > _SHORT or abs(value.adjusted()) > _SHORT:
                return self.copy(text, depth)
            self.left -= len(text)
            return orjson.Fragment(text)
        if (plain := _scalar(value, kind, self.left)) is not None:
            return self.copy(plain, depth)
        if (fields := _fields(value, kind)) is not None:
            return self._object(fields.items(), len(fields), depth - 1)
        if issubclass(kind, list | tuple | set | frozenset | deque | range):
            return self._array(value, depth - 1)
        if kind.__module__ == "numpy" and hasattr(kind, "tolist"):
            return self._array(value, depth - 1) if value.ndim else self.copy(value.tolist(), depth - 1)
        return self.copy(f"<{kind.__qualname__}>{CUT}", depth)


def _scalar(value: Any, kind: Any, left: int) -> str | int | float | None:
    if issubclass(kind, str):
        return str.__str__(value)
    if issubclass(kind, int | float):
        return int(value) if issubclass(kind, int) else float(value)
    if issubclass(kind, date | time):
        return str(value.isoformat())
    if issubclass(kind, timedelta):
        return float(value.total_seconds())
    if issubclass(kind, UUID | PurePath | complex) or kind.__module__ in _WRITTEN_AS_TEXT:
        return str(value)
    if issubclass(kind, bytes | bytearray | memoryview):
        # Text can be masked. Binary data cannot, and base64 would only hide a secret in it from the masker.
        try:
            return bytes(value).decode() if len(value) <= left else f"<{len(value)} bytes>{CUT}"
        except UnicodeDecodeError:
            return f"<{len(value)} bytes>{CUT}"
    return None


def _fields(value: Any, kind: Any) -> Mapping[Any, Any] | None:
    """A record's fields. One that its class keeps out of `repr` or of dumps is taken for a secret."""
    if issubclass(kind, Mapping):
        return value  # type: ignore[no-any-return]
    if hasattr(kind, "__pydantic_root_model__"):
        shown = {name: field.repr and not field.exclude for name, field in kind.model_fields.items()}
        return _shown(value, shown) | (value.__pydantic_extra__ or {})
    if dataclasses.is_dataclass(kind):
        return _shown(value, {field.name: field.repr for field in dataclasses.fields(kind)})
    if hasattr(kind, "__attrs_attrs__"):
        return _shown(value, {field.name: field.repr for field in kind.__attrs_attrs__})
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return dict(zip(kind._fields, value, strict=True))
    return vars(value) if issubclass(kind, SimpleNamespace) else None


def _shown(value: object, shown: Mapping[str, object]) -> dict[str, object]:
    return {name: getattr(value, name, CUT) if show else MASKED for name, show in shown.items()}


class Parameters:
    """Names a call's arguments, defaults included, several times faster than `Signature.bind`."""

    def __init__(self, function: Callable[..., object]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # some built-in functions have no signature
            parameters = []
        self._positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
        self._defaults = [(p.name, p.default) for p in parameters if p.default is not p.empty]
        self._receiver = next((name for name in self._positional[:1] if name in ("self", "cls")), None)
        # A framework finds its context by the annotation, or else passes it first.
        self._contexts = [
            p.name
            for position, p in enumerate(parameters)
            if (position < 2 and p.annotation is p.empty) or any(c in str(p.annotation) for c in _FRAMEWORK_CONTEXTS)
        ]

    def name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named = dict(zip(self._positional, args))  # noqa: B905
        if len(args) > len(self._positional):
            named[self._rest] = args[len(self._positional) :]
        if kwargs:
            named.update(kwargs)
        for name, default in self._defaults:
            named.setdefault(name, default)
        if self._receiver:
            named.pop(self._receiver, None)
        for name in self._contexts:
            if type(named.get(name)).__name__ in _FRAMEWORK_CONTEXTS:
                del named[name]
        return named
