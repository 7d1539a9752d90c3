"""What a table of keys cannot say about a framework: wrapped content, hand-offs made by tools, and messages."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import orjson

from truepath_analytics.runs.span import Span


def _loads(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def _unwrap_traceloop(arguments: str, result: str) -> tuple[str, str]:
    match _loads(arguments):
        case {"args": [], "kwargs": dict(named)} | {"inputs": dict(named)}:
            arguments = orjson.dumps(named).decode()
    return arguments, result


# By convention. Each takes a step's stored arguments and result, and gives what the tool itself saw and returned.
UNWRAP: dict[str, Callable[[str, str], tuple[str, str]]] = {"traceloop": _unwrap_traceloop}


def transfer(span: Span) -> tuple[str, str, str]:
    """The sender (empty for the span's own agent), the receiver and the message of a hand-off made by a tool.

    A transfer is the only kind of span whose content may decide the structure of its run.
    """
    if span.label.startswith("handoff to "):
        return span.arguments, span.result or span.label.removeprefix("handoff to "), ""
    match _loads(span.arguments):
        case {"agent_name": str(receiver)}:
            return "", receiver, span.arguments
    return "", "", span.arguments


def messages(model_spans: Sequence[Span]) -> Iterator[tuple[Span, str, str]]:
    """What was said, once each, as (the model call, role, text). The spans are in order and have their attributes."""
    for span in model_spans:
        for key, role in (("gen_ai.input.messages", "user"), ("gen_ai.output.messages", "assistant")):
            said = span.attributes.get(key)
            match _loads(said) if isinstance(said, str) else said:
                case [*_, {"role": last_role, "parts": list(parts)}] if last_role == role:
                    texts = [
                        part.get("content") for part in parts if isinstance(part, dict) and part.get("type") == "text"
                    ]
                    if texts:
                        yield span, role, "\n".join(map(str, texts))
