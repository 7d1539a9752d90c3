"""YAML as plain data that remembers its lines."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

from truepath_collector.errors import InputError

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 64

Place = Sequence[str | int]

# YAML 1.2's reading. In 1.1, which the library follows, NO is false, 012 is 10 and 2024-05-15 is not text.
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"[-+]?(?:(0|[1-9][\d_]{0,30})|(?:0|[1-9][\d_]*)?(?:\.\d+|(?<=\d))(?:[eE][-+]?\d+)?)")


class Document:
    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self._lines: dict[tuple[str | int, ...], int] = {}
        self._values = self._characters = 0
        if len(text.encode(errors="replace")) > MAX_BYTES:
            raise InputError(source, None, "a template may be at most 1 MiB")
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            raise InputError(source, *_syntax_error(error, text)) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise InputError(source, line, f"the control character {error.character:#04x} is not allowed") from None
        except RecursionError:
            raise InputError(source, None, f"it is nested more than {MAX_DEPTH} deep") from None
        self.data = None if root is None else self._read(root, ())

    def error(self, place: Place, cause: str) -> InputError:
        """An error on the line of that place, or of the nearest one around it."""
        known = (tuple(place[:length]) for length in range(len(place), -1, -1))
        return InputError(self.source, next((self._lines[each] for each in known if each in self._lines), 1), cause)

    def _read(self, node: yaml.Node, place: tuple[str | int, ...]) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        self._values += 1
        self._characters += len(node.value)
        if self._values > MAX_VALUES or self._characters > 4 * MAX_BYTES:
            raise self.error(place, f"with its aliases expanded it is too large (over {MAX_VALUES:,} values or 4 MiB)")
        if len(place) > MAX_DEPTH:
            raise self.error(place, f"it is nested more than {MAX_DEPTH} deep, or an alias contains itself")
        if node.tag.startswith("!") or "python/" in node.tag:
            raise self.error(place, f"YAML reads '{node.tag}' as a tag; put an expression that starts with ! in quotes")
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if getattr(node, "style", None) or place == ("workflow_template", "version"):  # version 1.10 is not 1.1
            return node.value
        if node.value and (number := _NUMBER.fullmatch(node.value)):
            digits = node.value.replace("_", "")
            return int(digits) if number[1] else float(digits)
        return _WORDS.get(node.value.lower(), node.value)

    def _mapping(self, node: yaml.MappingNode, place: tuple[str | int, ...]) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(self.source, line, "a key must be plain text")
            if key.value in own:
                first = self._lines[(*place, key.value)]
                raise InputError(self.source, line, f"'{key.value}' is given twice (first on line {first})")
            self._lines[(*place, key.value)] = line
            own[key.value] = self._read(value, (*place, key.value))
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self.error((*place, "<<"), "<< merges only mappings")
            own = other | own
        return own


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> tuple[int | None, str]:
    # An unclosed bracket or quote is noticed only later: the line that helps is where it opened.
    unclosed = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
    mark = (error.context_mark if unclosed else error.problem_mark) or error.problem_mark
    cause = f"not valid YAML: {', '.join(filter(None, (error.context, error.problem)))}"
    if "'\\t'" in cause:
        cause = "not valid YAML: it has a tab; indent with spaces"
    elif mark and (blank := text.find("\xa0")) >= 0 and text.count("\n", 0, blank) <= mark.line:
        return text.count("\n", 0, blank) + 1, "not valid YAML: it has a no-break space; use a plain one"
    elif "mapping values are not allowed" in cause:
        cause += "; check the indentation, and put text that holds ': ' in quotes"
    return (min(mark.line + 1, len(text.splitlines())) if mark else None), cause
