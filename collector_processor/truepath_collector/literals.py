"""Python's spelling of data, which pandas and several agent frameworks write where JSON is meant."""

import ast
import json

_MAX_CHARACTERS = 2**16


def python_as_json(text: str) -> str:
    """JSON for the repr of a dictionary or a list of plain values. Any other text is returned as it is."""
    if text.startswith(("{'", "['", "[{'")) and len(text) <= _MAX_CHARACTERS:
        try:
            return json.dumps(ast.literal_eval(text), allow_nan=False)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            pass
    return text
