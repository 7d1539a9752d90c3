"""How each agent framework marks its spans, as one table of data that users can extend."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import re2
import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from truepath import wire
from truepath_collector.errors import InputError

# A "transfer" is a tool call that hands the run to another agent. "other" is plumbing.
SpanKind = Literal[
    "other", "workflow", "agent", "step", "model", "transfer", "handoff", "resume", "message", "reason", "read", "write"
]
Keys = tuple[str, ...]


class Convention(BaseModel):
    """The attribute keys that hold each fact. Earlier conventions, and earlier keys, win."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    kind: Keys = ()
    kinds: dict[str, SpanKind] = {}  # by the value of a `kind` attribute, in any case, with or without quotes
    span_names: dict[str, SpanKind] = {}  # by the start of the span's name; these overrule `kinds`
    tool_names: dict[str, SpanKind] = {}  # by the whole name of a tool that is no ordinary step
    tool: Keys = ()  # a span that has one of these is a step, unless its kind says otherwise
    label: Keys = ()  # names a span that is no tool; the default is the span's own name
    agent: Keys = ()
    arguments: Keys = ()
    result: Keys = ()
    argument_events: dict[str, str] = {}  # the event's name, then the attribute of it that holds the content
    result_events: dict[str, str] = {}
    error: Keys = ()  # a span failed if one of these holds anything but an ordinary level or status
    # Regular expressions (RE2) for results that mean a failed step, and a hand-off by a tool named like one.
    failed_results: Keys = ()
    transfer_results: Keys = ()
    pause_exceptions: Keys = ()  # a span that recorded one of these is waiting for a person
    graph_metadata: Keys = ()  # JSON that may name a LangGraph node
    model: Keys = ()
    input_tokens: Keys = ()
    output_tokens: Keys = ()
    usage: Keys = ()  # JSON that holds both counts
    workflow: Keys = ()
    run_id: Keys = ()
    root_conversation: Keys = ()
    conversation: Keys = ()
    task_id: Keys = ()
    version: Keys = ()
    outcome: Keys = ()

    @field_validator("failed_results", "transfer_results")
    @classmethod
    def _compiles(cls, patterns: Keys) -> Keys:
        options = re2.Options()
        options.log_errors = False
        for pattern in patterns:
            try:
                re2.compile(pattern, options)
            except re2.error:
                raise ValueError(f"{pattern!r} is not a regular expression that RE2 accepts") from None
        return patterns


NOT_ERRORS = ("", "success", "ok", "default", "debug", "warning", "false")
DELEGATING_TOOLS = ("Delegate work to coworker", "Ask question to coworker")
# Stands before a node's name where a span has graph metadata and no agent. Assembly works the agent out from it.
GRAPH_NODE = "\x1f"

BUILT_IN = (
    Convention(
        name="truepath",
        kinds={
            wire.HANDOFF: "handoff",
            wire.RESUME: "resume",
            wire.MESSAGE: "message",
            wire.REASON: "reason",
            wire.READ: "read",
            wire.WRITE: "write",
        },
        label=(wire.NAME,),
        arguments=(wire.INPUT,),
        result=(wire.OUTPUT,),
        run_id=(wire.RUN_ID,),
        task_id=(wire.TASK_ID,),
        version=(wire.VERSION,),
        outcome=(wire.OUTCOME,),
    ),
    # LangSmith also sets gen_ai.operation.name, but calls a prompt "chat": its own kind must come first.
    Convention(name="langsmith-kind", kind=("langsmith.span.kind",)),
    Convention(
        name="genai",
        kind=(wire.OPERATION,),
        kinds={
            wire.INVOKE_WORKFLOW: "workflow",
            wire.INVOKE_AGENT: "agent",
            wire.EXECUTE_TOOL: "step",
            "chat": "model",
            "generate_content": "model",
            "text_completion": "model",
            "agent_handoff": "handoff",
        },
        tool=(wire.TOOL_NAME,),
        label=("gen_ai.transfer.target.name", "gen_ai.agent.handoff.target.name"),
        agent=("gen_ai.agent.handoff.source.name", "gen_ai.handoff.from_agent", "gen_ai.agent.name", wire.AGENT),
        arguments=(wire.TOOL_ARGUMENTS,),
        result=(wire.TOOL_RESULT,),
        error=("error.type",),
        model=("gen_ai.request.model", "gen_ai.response.model"),
        input_tokens=("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        output_tokens=("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        workflow=(wire.WORKFLOW,),
        conversation=("gen_ai.conversation.id",),
    ),
    Convention(
        name="openinference",
        kind=("openinference.span.kind",),
        kinds={"agent": "agent", "tool": "step", "llm": "model"},
        span_names={"handoff to ": "transfer"},
        tool=("tool.name",),
        label=("graph.node.name", "graph.node.id"),
        agent=("agent.name",),
        arguments=("input.value",),
        result=("output.value",),
        model=("llm.model_name", "llm.request.model_name", "llm.response.model_name"),
        input_tokens=("llm.token_count.prompt",),
        output_tokens=("llm.token_count.completion",),
        conversation=("session.id",),
    ),
    Convention(
        name="traceloop",
        kind=("traceloop.span.kind",),
        kinds={"workflow": "workflow", "handoff": "handoff"},
        label=("gen_ai.handoff.to_agent", "traceloop.entity.name"),
        arguments=("traceloop.entity.input",),
        result=("traceloop.entity.output",),
        workflow=("traceloop.workflow.name",),
        conversation=("traceloop.association.properties.session_id", "traceloop.association.properties.thread_id"),
    ),
    Convention(
        name="langfuse",
        kind=("langfuse.observation.type",),
        kinds={"generation": "model"},
        arguments=("langfuse.observation.input",),
        result=("langfuse.observation.output",),
        error=("langfuse.observation.level",),
        model=("langfuse.observation.model.name",),
        usage=("langfuse.observation.usage_details",),
        version=("langfuse.release", "langfuse.version"),
    ),
    Convention(
        name="vercel",
        kind=("ai.operationId",),
        kinds={
            "ai.toolCall": "step",
            "ai.generateText": "agent",
            "ai.streamText": "agent",
            "ai.generateObject": "agent",
            "ai.streamObject": "agent",
            "ai.generateObject.doGenerate": "model",
            "ai.streamObject.doStream": "model",
            "ai.generateText.doGenerate": "model",
            "ai.streamText.doStream": "model",
        },
        tool=("ai.toolCall.name",),
        agent=("ai.telemetry.functionId",),
        arguments=("ai.toolCall.args",),
        result=("ai.toolCall.result",),
        model=("ai.model.id", "ai.response.model"),
        input_tokens=("ai.usage.promptTokens", "ai.usage.inputTokens"),
        output_tokens=("ai.usage.completionTokens", "ai.usage.outputTokens"),
    ),
    Convention(
        name="pydantic-ai",
        span_names={"agent run": "agent"},
        agent=("agent_name",),
        arguments=("tool_arguments",),
        result=("tool_response", "final_result"),
        error=("pydantic_ai.tool.failure_stage",),
        root_conversation=("pydantic_ai.root_conversation_id",),
        outcome=("pydantic_ai.tool.deferral.name",),
    ),
    Convention(
        name="adk",
        span_names={"call_llm": "model"},
        tool_names={"(merged tools)": "other", "transfer_to_agent": "transfer"},
        arguments=("gcp.vertex.agent.tool_call_args",),
        result=("gcp.vertex.agent.tool_response",),
        conversation=("gcp.vertex.agent.session_id",),
    ),
    Convention(
        name="strands",
        tool_names={"handoff_to_agent": "transfer"},
        argument_events={"gen_ai.tool.message": "content"},
        result_events={"gen_ai.choice": "message"},
        error=("gen_ai.tool.status",),
    ),
    Convention(
        name="mlflow",
        kind=("mlflow.spanType",),
        kinds={"chat_model": "model"},
        arguments=("mlflow.spanInputs",),
        result=("mlflow.spanOutputs",),
        model=("mlflow.llm.model",),
        usage=("mlflow.chat.tokenUsage",),
    ),
    Convention(
        name="langgraph",
        failed_results=(r'^\{"(?:type": "tool", "data|output)": \{.*"status": "error"\}\}(?:$|, "kwargs")',),
        transfer_results=(r'^\{"graph": "__parent__"',),
        pause_exceptions=("langgraph.errors.GraphInterrupt",),
        graph_metadata=("metadata",),
    ),
    Convention(name="crewai", tool_names=dict.fromkeys(DELEGATING_TOOLS, "transfer")),
    Convention(name="mcp", failed_results=(r'^\{"content": ?\[.*"isError": ?true\}$',)),
    Convention(
        name="langsmith",
        arguments=("gen_ai.prompt",),
        result=("gen_ai.completion",),
        conversation=("langsmith.metadata.session_id", "langsmith.metadata.thread_id"),
    ),
)


def load_conventions(paths: Iterable[Path]) -> tuple[Convention, ...]:
    """The built-in table, behind the user's own conventions: one YAML mapping to a file."""
    return (*map(_load, paths), *BUILT_IN)


def _load(path: Path) -> Convention:
    try:
        return Convention.model_validate(yaml.safe_load(path.read_bytes()))
    except OSError as error:
        raise InputError(path, None, error.strerror or str(error)) from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(path, mark and mark.line + 1, getattr(error, "problem", None) or str(error)) from None
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(path, None, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
