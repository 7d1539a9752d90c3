"""What the user and the assistant said, read from the model calls of any convention."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from truepath_analytics.runs.dialects import loads
from truepath_analytics.runs.span import Span

# By role: the attributes that hold messages as JSON, and the prefixes under which they are numbered instead.
_WHOLE = {
    "user": "gen_ai.input.messages ai.prompt.messages langfuse.observation.input mlflow.spanInputs gen_ai.prompt",
    "assistant": "gen_ai.output.messages ai.response.text langfuse.observation.output mlflow.spanOutputs "
    "gen_ai.completion",
}
_NUMBERED = {
    "user": re.compile(r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d{1,9})\.(?:message\.)?(.+)"),
    "assistant": re.compile(r"(?:llm\.output_messages|gen_ai\.completion)\.(\d{1,9})\.(?:message\.)?(.+)"),
}
_ADK = {"user": "gcp.vertex.agent.llm_request", "assistant": "gcp.vertex.agent.llm_response"}
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant"}
_TEXT_FIELD = re.compile(r"content|contents\.\d+\.message_content\.text")


def messages(model_spans: Sequence[Span]) -> Iterator[tuple[Span, str, str]]:
    """What was said, once each, as (the model call, role, text). The spans are in order and have their attributes."""
    # An agent that another calls as a tool talks to that agent: its prompt must not pass for the user's consent.
    outermost = [span for span in model_spans if not _inside_step(span)] or model_spans
    asked = None
    for span in outermost:
        for role in ("user", "assistant"):
            history = _history(span.attributes, role)
            if not history or not (text := _text(history[-1], role)):
                continue
            # A retried call repeats its prompt.
            if role == "assistant" or asked != (len(history), text):
                yield span, role, text
            asked = (len(history), text) if role == "user" else None


def _inside_step(span: Span) -> bool:
    above = span.parent
    while above and above.kind not in ("step", "transfer"):
        above = above.parent
    return above is not None


def _history(attributes: Mapping[str, Any], role: str) -> list[Any]:
    for key in (*_WHOLE[role].split(), _ADK[role]):
        if not (value := attributes.get(key)):
            continue
        if isinstance(value, str) and key != "ai.response.text":
            value = loads(value) or value
        match value:
            case {"messages": list(found)} | {"contents": list(found)} | list(found):
                return found
            case {"choices": [{"message": one}, *_]} | {"content": dict(one)} | ({"role": _} as one):
                return [one]
            case str() if value != "{}":
                return [{"role": role, "content": value}]
    numbered: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if field := _NUMBERED[role].fullmatch(key):
            message = numbered.setdefault(int(field[1]), {"role": role, "content": []})
            if field[2] == "role":
                message["role"] = value
            elif _TEXT_FIELD.fullmatch(field[2]):
                message["content"].append(value)
    return [numbered[number] for number in sorted(numbered)]


def _text(message: Any, role: str) -> str:
    if not isinstance(message, dict) or _ROLES.get(said_by := str(message.get("role")), said_by) != role:
        return ""
    parts = message.get("parts") or message.get("content")
    texts = [
        (part.get("text") or part.get("content")) if isinstance(part, dict) else part
        for part in (parts if isinstance(parts, list) else [parts])
        if not isinstance(part, dict) or (part.get("type", "text") == "text" and not part.get("thought"))
    ]
    return "\n".join(text for text in texts if text and isinstance(text, str))
