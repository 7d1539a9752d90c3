"""JSON Schema on captured text, where a cut or masked value is neither valid nor invalid."""

from collections.abc import Iterator, Mapping
from typing import Any

import jsonschema_rs
import orjson

from truepath.wire import CUT, MASKED
from truepath_analytics.fidelity.content import (
    MARK,
    NOT_CAPTURED,
    TOO_DEEP,
    WAS_CUT,
    Gap,
    Labels,
    Texts,
    is_cut,
    mark_in,
    parsed,
)
from truepath_analytics.fidelity.language import suggest

_HOLD_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
_HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "allOf", "anyOf", "oneOf", "not"),
    *("if", "then", "else"),
}
_KEYWORDS = {
    *_HOLD_SCHEMAS_BY_NAME,
    *_HOLD_SCHEMAS,
    *("type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "pattern", "format"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains", "contentEncoding", "contentMediaType"),
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly", "discriminator"),
}
_SHAPE_KEYWORDS = ("required", "additionalProperties", "type", "minItems", "maxItems")


class Schema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        """Raises ValueError with the cause. A `$ref` is never fetched."""
        try:
            self._validator = jsonschema_rs.validator_for(dict(schema), validate_formats=True, offline=True)
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"not a valid JSON Schema: {error.message}") from None
        _check_keywords(schema)

    def probe(self, slot: int, arguments: Texts, results: Texts, labels: Labels) -> bool | Gap:
        text, is_valid = arguments[slot], self._validator.is_valid
        if type(value := parsed(text)) is not dict:
            try:
                value = orjson.loads(text)
            except orjson.JSONDecodeError as error:
                ends_early = text.startswith(("{", "[")) and error.pos >= len(text)
                return NOT_CAPTURED if not text else mark_in(text) or (WAS_CUT if ends_early else False)
        if MARK not in text or not (gap := mark_in(text)):
            return is_valid(value) or mark_in(value) or False
        if mark_in(value) is TOO_DEEP:
            return TOO_DEEP
        if self._certain_error(value):
            return False
        return (is_valid(value) and not self._looks_at_hidden(value)) or gap

    def fault(self, text: str) -> tuple[str, dict[str, object]]:
        """What is wrong with an invalid text, and the value at fault by its place."""
        try:
            error = self._certain_error(orjson.loads(text))
        except orjson.JSONDecodeError:
            error = None
        if error is None:
            return "it is not JSON", {}
        place = ".".join(map(str, error.instance_path))
        message = error.message if len(error.message) <= 200 else f"{error.message[:80]}…{error.message[-119:]}"
        return (f"{place}: {message}", {place: error.instance}) if place else (message, {})

    def _looks_at_hidden(self, value: Any) -> bool:
        hidden = dict(_hidden(value))
        entered = set()  # a place's first unit only enters its subschema; the others are that subschema's keywords
        for unit in self._validator.evaluate(value).list().get("details", ()):
            place = unit["instanceLocation"]
            if place in entered and not (hidden[place] and unit["evaluationPath"].endswith("/type")):
                return True
            if place in hidden:
                entered.add(place)
        return False

    def _certain_error(self, value: Any) -> jsonschema_rs.ValidationError | None:
        for error in self._validator.iter_errors(value):
            instance = error.instance
            whole = isinstance(instance, dict | list) and not is_cut(instance)
            if not mark_in(instance) or (whole and error.kind.name in _SHAPE_KEYWORDS):
                return error
        return None


def _hidden(value: Any, place: str = "") -> Iterator[tuple[str, bool]]:
    """The JSON pointer of each cut or masked value, and whether its type is still known."""
    if is_cut(value):
        yield place, True
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _hidden(item, f"{place}/{str(key).replace('~', '~0').replace('/', '~1')}")
    elif mark_in(value):
        yield place, value not in (CUT, MASKED)


def _check_keywords(schema: Any) -> None:
    """JSON Schema ignores a keyword that it does not know, so a misspelt one would check nothing."""
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _HOLD_SCHEMAS_BY_NAME and isinstance(value, dict):
            inner = list(value.values())
        elif key in _HOLD_SCHEMAS:
            inner = value if isinstance(value, list) else [value]
        elif key in _KEYWORDS or key.startswith(("$", "x-")):
            continue
        else:
            hint = suggest(key, _KEYWORDS) or "; a field goes under 'properties'"
            raise ValueError(f"'{key}' is not a JSON Schema keyword{hint}")
        for each in inner:
            _check_keywords(each)
