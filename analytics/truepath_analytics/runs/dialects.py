"""What a table of keys cannot say about a framework: who its agents are, its pauses, and its wrapped content."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from truepath import wire
from truepath_analytics.runs.span import Span
from truepath_collector.conventions import DELEGATING_TOOLS, GRAPH_NODE
from truepath_collector.literals import python_as_json

_OPENAI_AGENTS = "openinference.instrumentation.openai_agents"
_LANGCHAIN = "openinference.instrumentation.langchain"
_PLACEHOLDERS = ("OpenAI Agent", "Agent workflow", "LangGraph")
_DECORATION = re.compile(r"^invoke_agent |\.(?:agent|_execute_core)$")
# The nodes that make up one agent's loop, as LangGraph's prebuilt agents and its tutorials name them.
_LOOP_NODE = re.compile(
    r"agent|model|llm|chatbot|action|call_(?:model|llm|tools?)|llm_call|tools?(?:_node)?|.*[._]hook|.*\..*"
)
# Pydantic AI's deferrals. After an approval the tool runs again; a deferred call is finished elsewhere.
_APPROVAL, _DEFERRED = "ApprovalRequired", "CallDeferred"


def loads(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def implied_agent(span: Span) -> str:
    """The agent of a span that names none. Its parent already has its own."""
    if span.kind == "agent":
        return _DECORATION.sub("", span.label)
    if not (parent := span.parent):
        return ""
    receiver = parent.label if parent.kind == "handoff" else transfer(parent)[1] if is_delegation(parent) else ""
    return receiver or parent.agent


def settle(top_down: Sequence[Span]) -> None:
    """Mends kinds, agents and pauses in place. The spans have their parents, and parents come first."""
    foreign = [span for span in top_down if span.scope != wire.SCOPE]
    _name_graph_agents(top_down)
    for span in foreign:
        if span.agent in _PLACEHOLDERS:
            span.agent = ""
        if span.kind != "agent" or span.agent:
            continue
        if span.label in _PLACEHOLDERS:
            span.kind = "other"
        elif span.scope == _OPENAI_AGENTS and not (span.parent and span.parent.scope == span.scope):
            span.kind = "workflow"
    _mark_pauses(foreign)


def _name_graph_agents(top_down: Sequence[Span]) -> None:
    """In LangGraph an agent is a graph of its own, or else a node of the outermost one."""
    nodes = {span.key: span.agent.removeprefix(GRAPH_NODE) for span in top_down if span.agent.startswith(GRAPH_NODE)}
    for span in top_down:
        if span.key not in nodes:
            continue
        node, graph = nodes[span.key], span.parent
        span.agent = ""
        # The instrumentation calls any runnable an agent if its name holds that word.
        if node and span.kind == "agent" and span.scope == _LANGCHAIN:
            span.kind = "other"
        if not node or span.kind != "other" or span.label != node:
            continue
        if graph and graph.label == node == nodes.get(graph.key):
            continue
        if not _LOOP_NODE.fullmatch(node) and not (graph and nodes.get(graph.key)):
            span.kind, span.agent = "agent", node
            if graph and graph.key in nodes and graph.label not in _PLACEHOLDERS:
                graph.kind, graph.agent = "workflow", ""
        elif (
            graph
            and graph.key in nodes
            and graph.kind != "workflow"
            and graph.label not in (*_PLACEHOLDERS, nodes[graph.key])
        ):
            graph.kind, graph.agent = "agent", graph.label


def _mark_pauses(top_down: Sequence[Span]) -> None:
    """A framework marks only the span that stopped, so its root is marked here, unless the work went on."""
    stopped = [span for span in top_down if span.outcome in (wire.PAUSED, _APPROVAL, _DEFERRED) and not span.clock]
    if not stopped:
        return
    last_thought = max((span.start for span in top_down if span.kind == "model"), default=0)
    for span in stopped:
        span.outcome = "" if span.outcome == _DEFERRED else wire.PAUSED
        root = span
        while root.parent and root.kind != "workflow":
            root = root.parent
        if last_thought <= span.end and not root.clock:
            root.outcome = root.outcome or wire.PAUSED


def _dumps(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _unnamed(named: dict[str, Any], positional: list[Any]) -> str:
    """Arguments whose names were not recorded are marked as cut, so that a rule that needs one is unknown."""
    return _dumps({**named, "args": positional, wire.CUT: wire.CUT} if positional else named)


def _arguments(text: str) -> str:
    match loads(text):
        case {"args": list(positional), "kwargs": dict(named), **rest} if not rest:
            return _unnamed(named, positional)
        case {"input_str": _, "inputs": dict(named)}:
            return _dumps(named)
        case {"tool_string": _, "calling": str(calling)}:
            return python_as_json(calling.partition(" arguments=")[2])
    return python_as_json(text)


def _result(text: str) -> str:
    value = loads(text)
    match value:
        case {"output": output, "kwargs": dict(), **rest} if not rest:
            value, text = output, _dumps(output)
    match value:
        case {"type": "tool", "data": {"content": content}} | {"kwargs": {"type": "tool", "content": content}}:
            text = _dumps(content)
        case {"type": "tool", "tool_call_id": _, "content": content}:
            text = _dumps(content)
    return python_as_json(text)


def _unwrap(arguments: str, result: str) -> tuple[str, str]:
    return _arguments(arguments), _result(result)


def _unwrap_openinference(arguments: str, result: str) -> tuple[str, str]:
    arguments, result = _unwrap(arguments, result)
    # For LangChain it records a tool's only argument without its name.
    if arguments and not isinstance(loads(arguments), dict):
        arguments = _unnamed({}, [arguments])
    return arguments, result


def _unwrap_events(arguments: str, result: str) -> tuple[str, str]:
    match loads(result):
        case [{"text": content, **rest}] | [{"json": content, **rest}] if not rest:
            result = python_as_json(_dumps(content))
    return arguments, result


# By convention. Each takes a step's stored arguments and result, and gives what the tool itself saw and returned.
# Content that came from span events, as Strands sends it, has no convention.
UNWRAP: dict[str, Callable[[str, str], tuple[str, str]]] = {
    **dict.fromkeys(("traceloop", "langfuse", "mlflow", "langsmith"), _unwrap),
    "openinference": _unwrap_openinference,
    "": _unwrap_events,
}


def is_delegation(span: Span) -> bool:
    """A hand-off that is a step as well: the tool waits, and returns the other agent's answer."""
    return span.kind == "transfer" and span.label in DELEGATING_TOOLS


def transfer(span: Span) -> tuple[str, str, str]:
    """The sender (empty for the span's own agent), the receiver and the message of a hand-off made by a tool.

    A transfer is the only kind of span whose content may decide the structure of its run.
    """
    if span.label.startswith("handoff to "):
        return span.arguments, span.label.removeprefix("handoff to "), ""
    message = _arguments(span.arguments)
    match loads(span.result):
        case {"goto": str(receiver) | [str(receiver), *_] | [{"node": str(receiver)}, *_] | {"node": str(receiver)}}:
            return "", receiver, _unwrap_openinference(span.arguments, "")[0]
    match loads(message):
        case {"agent_name": str(receiver)} | {"coworker": str(receiver)}:
            return "", receiver, message
    return "", "", message
