"""JSON Schema on captured text, where a cut or masked value is neither valid nor invalid."""

from collections.abc import Mapping
from typing import Any

import jsonschema_rs
import orjson

from truepath.wire import CUT, MASKED
from truepath_analytics.fidelity.content import MARK, NOT_CAPTURED, WAS_CUT, Gap, Labels, Probe, Texts, is_cut, mark_in

# If a value stays valid with each of these in its hidden places, the schema does not look there.
_STAND_INS = ((None, ""), ({"": []}, "\0?" * 40_000))
_SHAPE_KEYWORDS = ("required", "additionalProperties", "type", "minItems", "maxItems")


class Schema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        """Raises ValueError with the cause. A `$ref` is never fetched."""
        try:
            self._validator = jsonschema_rs.validator_for(dict(schema), validate_formats=True, offline=True)
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"not a valid JSON Schema: {error.message}") from None

    def probe(self, slot: int) -> Probe[bool | Gap]:
        is_valid = self._validator.is_valid

        def probe(arguments: Texts, results: Texts, labels: Labels) -> bool | Gap:
            text = arguments[slot]
            try:
                value = orjson.loads(text)
            except orjson.JSONDecodeError as error:
                ends_early = text.startswith(("{", "[")) and error.pos >= len(text)
                return NOT_CAPTURED if not text else mark_in(text) or (WAS_CUT if ends_early else False)
            if MARK not in text or not (gap := mark_in(text)):
                return is_valid(value)
            if self._certain_error(value):
                return False
            return all(is_valid(_fill(value, *stand_ins)) for stand_ins in _STAND_INS) or gap

        return probe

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

    def _certain_error(self, value: Any) -> jsonschema_rs.ValidationError | None:
        for error in self._validator.iter_errors(value):
            instance = error.instance
            whole = isinstance(instance, dict | list) and not is_cut(instance)
            if not mark_in(instance) or (whole and error.kind.name in _SHAPE_KEYWORDS):
                return error
        return None


def _fill(value: Any, anything: Any, text: str) -> Any:
    if value in (CUT, MASKED) or is_cut(value):
        return anything
    if isinstance(value, dict):
        return {key: _fill(item, anything, text) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, anything, text) for item in value]
    return text if mark_in(value) else value
