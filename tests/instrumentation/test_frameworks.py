"""A decorated function is still a tool, and is one step when its framework traces it too."""

from __future__ import annotations

import asyncio
import uuid
from typing import TypedDict

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import BaseModel

import truepath
from tests.instrumentation.support import adds_up, arguments
from truepath import wire
from truepath.testing import capture


class Order(BaseModel):
    id: str


@truepath.step
def auth(order: Order) -> bool:
    """Verifies the customer.

    Args:
        order: What to pay for.
    """
    return order.id == "o-1"


@truepath.step
async def risk_check(order_id: str) -> str:
    """Screens the payment."""
    await asyncio.sleep(0)
    return "pass"


@truepath.step
def debit(order_id: str, amount: float = 5) -> str:
    """Moves the money."""
    return "paid"


TOOLS = (auth, risk_check, debit)
# Each turn's calls run side by side.
TURNS = [
    [("auth", {"order": {"id": "o-1"}})],
    [("risk_check", {"order_id": "o-1"}), ("risk_check", {"order_id": "o-2"})],
    [("debit", {"order_id": "o-1"}), ("debit", {"order_id": "o-2"})],
]


@pytest.fixture
def sent(server):
    with capture(sink=lambda body: server.post(body).raise_for_status()) as captured:
        yield captured


def assert_each_call_is_one_step(server, sent, run_id, *, traced_twice=True):
    names = [name for turn in TURNS for name, _ in turn]
    assert sent.steps == names and adds_up(sent.spans)
    assert sum(span.scope != wire.SCOPE and span.name.split()[-1] in names for span in sent.spans) == 5 * traced_twice
    run = server.run(run_id, until=lambda run: run["state"] == "closed" and len(run["steps"]) >= 5)
    assert [(step["name"], step["ok"]) for step in run["steps"]] == [(name, True) for name in names]
    assert (run["verdict"], run["fidelity"], run["outcome"]) == ("pass", 1, "success")
    return run


def pydantic_agent(provider, tools=TOOLS):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.instrumented import InstrumentationSettings

    turns = iter(TURNS)

    def model(messages, info):
        schema = info.function_tools[0].parameters_json_schema
        assert info.function_tools[0].description.startswith("Verifies") and "id" in str(schema)
        calls = [ToolCallPart(name, values) for name, values in next(turns, [])]
        return ModelResponse(
            parts=[ToolCallPart("auth", {"id": "o-1"})] if "auth" in str(calls) else calls or [TextPart("ok")]
        )

    tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    return Agent(FunctionModel(model), name="teller", tools=tools, capabilities=[tracing])


def test_pydantic_ai(server, sent):
    with truepath.run("standard_payment") as run:
        assert asyncio.run(pydantic_agent(truepath.tracer_provider()).run("Pay")).output == "ok"
    stored = assert_each_call_is_one_step(server, sent, run.id)
    assert {step["agent"] for step in stored["steps"]} == {"teller"}
    chats = [span for span in sent.spans if span.attributes.get(wire.OPERATION) == "chat"]
    assert [span.attributes[wire.RUN_ID] for span in chats] == [run.id] * 4


@pytest.mark.parametrize("bridged", [False, True])
def test_pydantic_ai_with_its_own_exporter(server, sent, bridged):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{server.url}/v1/traces")))
    if bridged:
        provider.add_span_processor(truepath.span_processor())
    with truepath.run("standard_payment") as run:
        asyncio.run(pydantic_agent(provider).run("Pay"))
    provider.shutdown()
    assert_each_call_is_one_step(server, sent, run.id, traced_twice=bridged)


def test_a_framework_s_context_is_no_argument(sent):
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.models.test import TestModel

    def look_up(context, order_id):
        return len(context.deps)

    look_up.__annotations__ = {"context": RunContext[str], "order_id": str, "return": int}
    asyncio.run(Agent(TestModel(), deps_type=str, tools=[truepath.step(look_up)]).run("Go", deps="private"))
    assert list(arguments(sent.spans[0])) == ["order_id"]


def test_a_pydantic_ai_approval_pauses_the_run(server, sent):
    from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, DeferredToolResults, RunContext
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.test import TestModel

    def debit(context):
        if not context.tool_call_approved:
            raise ApprovalRequired
        return "paid"

    debit.__annotations__ = {"context": RunContext[None], "return": str}
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=truepath.tracer_provider()))
    options = {"output_type": [str, DeferredToolRequests], "capabilities": [tracing]}
    agent = Agent(TestModel(), tools=[truepath.step(debit)], **options)
    with truepath.run("standard_payment") as run:
        auth(Order(id="o-1"))
        asyncio.run(risk_check("o-1"))
        asked = asyncio.run(agent.run("Pay"))
        carrier = run.pause()
    with truepath.resume(carrier):
        approved = DeferredToolResults(approvals={call.tool_call_id: True for call in asked.output.approvals})
        asyncio.run(agent.run(message_history=asked.all_messages(), deferred_tool_results=approved))
    assert adds_up(sent.spans)
    stored = server.run(run.id, until=lambda run: run["state"] == "closed")
    assert [(step["name"], step["ok"]) for step in stored["steps"]] == [(tool.__name__, True) for tool in TOOLS]
    assert (stored["verdict"], stored["outcome"]) == ("pass", "success")


def test_openai_agents(server, sent):
    from agents import Agent, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    # This replaces the SDK's own exporter, so nothing is sent to its vendor.
    OpenAIAgentsInstrumentor().instrument(tracer_provider=truepath.tracer_provider())
    turns = [[function_call(name, values, call_id=uuid.uuid4().hex) for name, values in turn] for turn in TURNS]
    model = ScriptedModel([*turns, [assistant_message("ok")]], emit_traces=True)
    tools = [function_tool(tool) for tool in TOOLS]
    assert tools[0].params_json_schema == function_tool(auth.__wrapped__).params_json_schema
    with truepath.run("standard_payment") as run:
        assert asyncio.run(Runner.run(Agent("teller", model=model, tools=tools), "Pay")).final_output == "ok"
    stored = assert_each_call_is_one_step(server, sent, run.id)
    assert {step["agent"] for step in stored["steps"]} == {"teller"}


@pytest.fixture
def langchain_traced():
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument(tracer_provider=truepath.tracer_provider())
    yield
    LangChainInstrumentor().uninstrument()


def test_langgraph(server, sent, langchain_traced):
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    turns = iter(TURNS)

    def model(state):
        calls = [{"name": name, "args": values, "id": uuid.uuid4().hex} for name, values in next(turns, [])]
        return {"messages": [AIMessage("ok", tool_calls=calls)]}

    graph = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([tool(each) for each in TOOLS]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    with truepath.run("standard_payment") as run, truepath.agent("teller"):
        asyncio.run(graph.compile().ainvoke({"messages": [("user", "Pay")]}))
    stored = assert_each_call_is_one_step(server, sent, run.id)
    assert {step["agent"] for step in stored["steps"]} == {"teller"}


class State(TypedDict):
    order_id: str


@pytest.mark.parametrize("pausing", ["step", "node"])
def test_a_langgraph_interrupt_is_no_error_and_does_not_split_the_run(server, sent, langchain_traced, pausing):
    from langchain_core.tools import tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command, interrupt

    @tool
    @truepath.step
    def debit(order_id: str) -> str:
        """Moves the money."""
        return interrupt("Approve?") if pausing == "step" else "paid"

    def check(state):
        auth(Order(id=state["order_id"]))
        asyncio.run(risk_check(state["order_id"]))

    def pay(state):
        if pausing == "node":
            interrupt("Approve?")
        debit.invoke(dict(state))

    graph = StateGraph(State).add_sequence([check, pay]).add_edge(START, "check").compile(InMemorySaver())

    @truepath.workflow("standard_payment", id=lambda thread, given: thread)
    def advance(thread, given):
        return graph.invoke(given, {"configurable": {"thread_id": thread}})

    advance(thread := uuid.uuid4().hex, {"order_id": "o-1"})
    assert all(span.ok for span in sent.spans if span.scope == wire.SCOPE)
    waiting = server.run(thread, until=lambda run: len(run["steps"]) >= 2)
    assert waiting["state"] != "closed" and len(waiting["steps"]) == 2 and not waiting["violations"]

    advance(thread, Command(resume="yes"))
    assert adds_up(sent.spans)
    run = server.run(thread, until=lambda run: run["state"] == "closed")
    assert [(step["name"], step["ok"]) for step in run["steps"]] == [
        ("auth", True),
        ("risk_check", True),
        ("debit", True),
    ]
    assert (run["verdict"], run["outcome"]) == ("pass", "success")
