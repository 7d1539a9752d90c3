"""Each convention's spans, made by hand, through the real decoder and run assembly."""

import json

import pytest

from tests.support import Trace, request_of
from truepath import wire
from truepath_analytics.runs.model import Kind
from truepath_analytics.runs.reading import Detail
from truepath_collector.conventions import load_conventions
from truepath_collector.errors import InputError
from truepath_console.sources import EVERYTHING, open_source

OP, OI, TL, LF = "gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "langfuse.observation."
LANGCHAIN = "openinference.instrumentation.langchain"
ARGUMENTS, RESULT = '{"amount": 5}', '{"ok": true}'
ASKED = [{"role": "system", "content": "Be good"}, {"role": "user", "content": "Pay"}]
USAGE = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 7, "gen_ai.usage.output_tokens": 3}


def parts(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


GENAI_AGENT = ("invoke_agent ledger", {OP: "invoke_agent", "gen_ai.agent.name": "ledger", **USAGE})
GENAI_SAID = {"gen_ai.input.messages": parts("user", "Pay"), "gen_ai.output.messages": parts("assistant", "Paid")}
GENAI_MODEL = ("chat m", {OP: "chat", **USAGE, **GENAI_SAID})
GENAI_TOOL = {OP: "execute_tool", "gen_ai.tool.name": "debit"}

# The agent's span, the model call's and the tool's, each as (name, attributes).
ROWS = {
    "genai": (
        GENAI_AGENT,
        GENAI_MODEL,
        ("execute_tool debit", {**GENAI_TOOL, wire.TOOL_ARGUMENTS: {"amount": 5}, wire.TOOL_RESULT: RESULT}),
    ),
    "genai-names-only": (
        ("invoke_agent ledger", {OP: "invoke_agent"}),
        GENAI_MODEL,
        ("execute_tool debit", {OP: "execute_tool", wire.TOOL_ARGUMENTS: ARGUMENTS, wire.TOOL_RESULT: RESULT}),
    ),
    "openinference": (
        ("Ledger._execute_core", {OI: "AGENT", "graph.node.id": "ledger"}),
        ("llm", {OI: "LLM", "llm.model_name": "m", "llm.token_count.prompt": 7, "llm.token_count.completion": 3,
                 "llm.input_messages.2.message.role": "system", "llm.input_messages.2.message.content": "Be good",
                 "llm.input_messages.10.message.role": "user", "llm.input_messages.10.message.content": "Pay",
                 "llm.output_messages.0.message.contents.0.message_content.text": "Paid"}),
        ("x", {OI: "TOOL", "tool.name": "debit", "tool.parameters": '{"type": "object"}', "input.value": ARGUMENTS,
               "output.value": "{'ok': True}"}),
    ),
    "traceloop": (
        ("ledger.agent", {TL: "agent", "traceloop.entity.name": "ledger"}),
        ("openai.chat", {"gen_ai.request.model": "m", "gen_ai.usage.prompt_tokens": 7,
                         "gen_ai.usage.completion_tokens": 3, "gen_ai.prompt.0.role": "user",
                         "gen_ai.prompt.0.content": "Pay", "gen_ai.completion.0.content": "Paid"}),
        ("debit.tool", {TL: "tool", "traceloop.entity.name": "debit", "traceloop.entity.output": RESULT,
                        "traceloop.entity.input": f'{{"args": [], "kwargs": {ARGUMENTS}}}'}),
    ),
    "langfuse": (
        ("ledger", {LF + "type": "agent"}),
        ("gen", {LF + "type": "generation", LF + "model.name": "m", LF + "input": json.dumps(ASKED),
                 LF + "output": "Paid", LF + "usage_details": '{"cache_input": 1, "input": 7, "output": 3}'}),
        ("debit", {LF + "type": "tool", LF + "input": f'{{"args": [], "kwargs": {ARGUMENTS}}}', LF + "output": RESULT,
                   LF + "level": "WARNING"}),
    ),
    "vercel-6": (
        ("ai.generateText", {"ai.operationId": "ai.generateText", "ai.telemetry.functionId": "ledger",
                             "ai.model.id": "m", "ai.usage.promptTokens": 7}),
        ("x", {"ai.operationId": "ai.generateText.doGenerate", "ai.model.id": "m", "ai.usage.promptTokens": 7,
               "ai.usage.completionTokens": 3, "ai.prompt.messages": json.dumps(ASKED), "ai.response.text": "Paid"}),
        ("ai.toolCall", {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "debit", "ai.toolCall.args": ARGUMENTS,
                         "ai.toolCall.result": RESULT}),
    ),
    "vercel-7": (
        ("invoke_agent m", GENAI_AGENT[1]),
        GENAI_MODEL,
        ("x", {**GENAI_TOOL, wire.TOOL_ARGUMENTS: ARGUMENTS, wire.TOOL_RESULT: RESULT}),
    ),
    "pydantic-ai-2": (
        ("agent run", {"agent_name": "ledger"}),
        GENAI_MODEL,
        ("running tool", {"gen_ai.tool.name": "debit", "tool_arguments": ARGUMENTS, "tool_response": RESULT}),
    ),
    "adk-1": (
        GENAI_AGENT,
        ("call_llm", {**USAGE,
                      "gcp.vertex.agent.llm_request": '{"contents": [{"role": "user", "parts": [{"text": "Pay"}]}]}',
                      "gcp.vertex.agent.llm_response": '{"content": {"role": "model", "parts": [{"text": "Paid"}]}}'}),
        ("x", {**GENAI_TOOL, "gcp.vertex.agent.tool_call_args": ARGUMENTS, "gcp.vertex.agent.tool_response": RESULT}),
    ),
    "mlflow": (
        ("ledger", {"mlflow.spanType": '"AGENT"'}),
        ("x", {"mlflow.spanType": '"CHAT_MODEL"', "mlflow.llm.model": '"m"',
               "mlflow.chat.tokenUsage": '{"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}',
               "mlflow.spanInputs": json.dumps({"messages": ASKED}),
               "mlflow.spanOutputs": '{"choices": [{"message": {"role": "assistant", "content": "Paid"}}]}'}),
        ("debit", {"mlflow.spanType": '"TOOL"', "mlflow.spanInputs": ARGUMENTS, "mlflow.spanOutputs": RESULT}),
    ),
    "langsmith": (
        GENAI_AGENT,
        ("x", {"langsmith.span.kind": "llm", **USAGE, "gen_ai.prompt": json.dumps({"messages": ASKED}),
               "gen_ai.completion": "Paid"}),
        ("debit", {"langsmith.span.kind": "tool", **GENAI_TOOL, "gen_ai.prompt": ARGUMENTS,
                   "gen_ai.completion": RESULT}),
    ),
}  # fmt: skip


def under(agent, *children, scope="test"):
    trace = Trace()
    inside = [trace.span(name, at, at + 0.5, marks, scope=scope) for at, (name, marks) in enumerate(children, 1)]
    return [trace.span(agent[0], 0, 100, agent[1], parent=None, scope=scope), *inside]


def graph(name, *nodes):
    """A LangGraph whose nodes each call one tool, named after the node."""
    trace = Trace()
    spans = [trace.span(name, 0, 100, {OI: "CHAIN", "metadata": "{}"}, parent=None, scope=LANGCHAIN)]
    for at, node in enumerate(nodes, 1):
        marks = {OI: "AGENT" if "agent" in node else "CHAIN", "metadata": json.dumps({"langgraph_node": node})}
        spans.append(trace.span(node, at, at + 0.9, marks, scope=LANGCHAIN))
        marks = marks | {OI: "TOOL", "tool.name": f"in_{node}"}
        spans.append(trace.span("x", at + 0.1, at + 0.2, marks, parent=spans[-1], scope=LANGCHAIN))
    return spans


def with_events(spans, **events):
    spans[-1]["events"] = []
    for name, (key, value) in events.items():
        event = {"name": name, "attributes": [{"key": key, "value": {"string_value": value}}]}
        spans[-1]["events"].append(event)
    return spans


def tool(name, attributes=None):
    return (name, {**GENAI_TOOL, "gen_ai.tool.name": name, **(attributes or {})})


CASES = {
    **{name: under(*row) for name, row in ROWS.items()},
    "strands": with_events(
        under(GENAI_AGENT, ("cycle", {OP: "execute_event_loop_cycle"}), GENAI_MODEL, tool("debit")),
        **{"gen_ai.tool.message": ("content", ARGUMENTS), "gen_ai.choice": ("message", json.dumps([{"text": RESULT}]))},
    ),
    "not-steps": under(
        GENAI_AGENT,
        ("execute_tool (merged)", tool("(merged tools)")[1]),
        ("template", {"langsmith.span.kind": "prompt", OP: "chat"}),
        ("swarm", {OP: "invoke_swarm"}),
        ("GET", {"http.method": "GET"}),
        ("search", {OI: "RETRIEVER"}),
    ),
    "errors": under(
        GENAI_AGENT,
        tool("type", {"error.type": "Timeout"}),
        tool("status", {"gen_ai.tool.status": "error"}),
        tool("level", {LF + "level": "ERROR"}),
        tool("mcp", {wire.TOOL_RESULT: '{"content": [], "isError": true}'}),
        tool("fine", {"gen_ai.tool.status": "success", wire.TOOL_RESULT: '{"status": "error"}'}),
    ),
    "handoffs": under(
        GENAI_AGENT,
        tool("transfer_to_agent", {"gcp.vertex.agent.tool_call_args": '{"agent_name": "adk"}'}),
        tool("handoff_to_agent", {wire.TOOL_ARGUMENTS: '{"agent_name": "strands", "message": "Go"}'}),
        ("handoff to openai", {OI: "TOOL", "input.value": "ledger", "output.value": "openai"}),
        ("x", {TL: "handoff", "gen_ai.handoff.from_agent": "ledger", "gen_ai.handoff.to_agent": "traceloop"}),
        tool("transfer_to_savings", {wire.TOOL_RESULT: RESULT}),
        ("x", {OI: "AGENT", "tool.name": "call_agent_desk"}),
    ),
    "positional": under(GENAI_AGENT, ("debit", {TL: "tool", "traceloop.entity.input": '{"args": [5], "kwargs": {}}'})),
    "approval": under(GENAI_AGENT, GENAI_MODEL, tool("debit", {"pydantic_ai.tool.deferral.name": "ApprovalRequired"})),
    "interrupt": with_events(graph("shop", "tools"), exception=("exception.type", "langgraph.errors.GraphInterrupt")),
    "one-agent-graph": graph("shop", "agent", "tools"),
    "graph-of-nodes": graph("shop", "intake", "risk_agent"),
    "retried-prompt": under(
        GENAI_AGENT, ("x", {OP: "chat", "gen_ai.input.messages": parts("user", "Pay")}), GENAI_MODEL
    ),
}
CONVERSATIONS = {
    "gen_ai.conversation.id": "c1",
    "session.id": '"c2"',
    "gcp.vertex.agent.session_id": "c3",
    "traceloop.association.properties.session_id": "c4",
    "langsmith.metadata.thread_id": "c5",
}


def read_runs(folder, spans, **options):
    (folder / "spans.pb").write_bytes(request_of(spans).SerializeToString())
    with open_source([folder / "spans.pb"], **options) as source:
        return {run.id: run for run in source.runs(EVERYTHING, Detail.MESSAGES)}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    spans = [span for case in CASES.values() for span in case]
    for key, value in [*CONVERSATIONS.items()] * 2:
        spans += under(GENAI_AGENT, tool("debit", {key: value}))
    found = read_runs(tmp_path_factory.mktemp("conventions"), spans)
    return found | {name: found[case[0]["trace_id"].hex()] for name, case in CASES.items()}


def calls(run, kind):
    return [call for call in run.calls if call.kind is kind]


@pytest.mark.parametrize("name", [*ROWS, "strands"])
def test_every_convention_gives_the_same_run(runs, name):
    run = runs[name]
    [step] = run.steps
    assert (step.name, step.agent, step.ok) == ("debit", "ledger", True)
    assert (json.loads(step.arguments), json.loads(step.result)) == ({"amount": 5}, {"ok": True})
    assert (run.model, sum(c.input_tokens for c in run.calls), sum(c.output_tokens for c in run.calls)) == ("m", 7, 3)
    assert [(call.name, call.arguments) for call in calls(run, Kind.MESSAGE)] == [
        ("user", "Pay"),
        ("assistant", "Paid"),
    ]


def test_plumbing_and_unknown_kinds_are_no_calls(runs):
    assert [call.kind for call in runs["not-steps"].calls] == [Kind.AGENT]


def test_each_way_to_say_that_a_step_failed(runs):
    assert [step.name for step in runs["errors"].steps if step.ok] == ["fine"]


def test_content_that_was_not_captured_is_empty(runs):
    assert (runs["errors"].steps[0].arguments, runs["errors"].steps[0].result) == ("", "")


def test_handoffs_are_not_steps_and_lookalikes_are(runs):
    handoffs = [(call.agent, call.name) for call in calls(runs["handoffs"], Kind.HANDOFF)]
    assert handoffs == [("ledger", name) for name in ("adk", "strands", "openai", "traceloop")]
    assert [step.name for step in runs["handoffs"].steps] == ["transfer_to_savings", "call_agent_desk"]


def test_arguments_without_names_are_marked_as_incomplete(runs):
    assert json.loads(runs["positional"].steps[0].arguments) == {"args": [5], wire.CUT: wire.CUT}


@pytest.mark.parametrize("name", ["approval", "interrupt"])
def test_a_wait_for_a_person_is_no_call_and_leaves_the_run_pending(runs, name):
    assert (runs[name].steps, runs[name].pending, runs[name].outcome) == ([], True, "unknown")


def test_a_graph_is_one_agent_unless_its_nodes_are(runs):
    assert [step.agent for step in runs["one-agent-graph"].steps] == ["shop", "shop"]
    assert [step.agent for step in runs["graph-of-nodes"].steps] == ["intake", "risk_agent"]
    assert runs["graph-of-nodes"].workflow == "shop"


def test_a_retried_prompt_was_said_once(runs):
    assert [call.arguments for call in calls(runs["retried-prompt"], Kind.MESSAGE)] == ["Pay", "Paid"]


def test_a_conversation_joins_its_traces(runs):
    assert [len(runs[f"c{number}"].steps) for number in range(1, 6)] == [2] * 5


def test_users_can_add_a_convention(tmp_path):
    path = tmp_path / "acme.yaml"
    path.write_text(
        "name: acme\ntool: [acme.action]\nagent: [acme.bot]\nresult: [acme.out]\nfailed_results: ['^ERR']\n"
    )
    spans = under(("job", {"acme.bot": "ledger"}), ("x", {"acme.action": "debit", "acme.out": "ERR 5"}))
    [run] = read_runs(tmp_path, spans, conventions=load_conventions([path])).values()
    assert [(step.name, step.agent, step.ok) for step in run.steps] == [("debit", "ledger", False)]


@pytest.mark.parametrize(("text", "cause"), [("tools: [a]", "tools"), ("failed_results: ['(']", "regular expression")])
def test_a_broken_convention_names_its_fault(tmp_path, text, cause):
    (tmp_path / "acme.yaml").write_text(f"name: acme\n{text}\n")
    with pytest.raises(InputError, match=cause):
        load_conventions([tmp_path / "acme.yaml"])
