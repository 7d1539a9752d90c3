"""Real frameworks with scripted models. Each runs in its own process, as importing Pydantic AI changes the error."""

import re

from tests.guard.support import CHECKOUT, ROOT, python

STORED = """
import pathlib, sys, truepath
sys.path.insert(0, "examples")
from guarded_agent import TEMPLATE, Agent, debits, guard, pay
from pydantic_ai import InstrumentationSettings
from truepath.testing import capture
from truepath_console.pytest_plugin.workbench import Workbench

Agent.instrument_all(InstrumentationSettings(tracer_provider=truepath.tracer_provider()))
with capture() as sent, guard.install(TEMPLATE), Workbench(pathlib.Path(), ()) as workbench:
    pay("Pay order 7")
    sent.settle()
    (run,) = workbench.read(sent.requests, workbench.templates([TEMPLATE]))
print(run.verdict, *run.steps, *run.prevented, len(debits))
"""

OTHERS = """
import sys, truepath
from truepath_analytics import guard
guard.install(sys.argv[1])

@truepath.step
def debit(order_id: str) -> str:
    "Moves the money."
    raise SystemExit("it ran")

from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
graph = StateGraph(MessagesState).add_node("tools", ToolNode([debit], handle_tool_errors=truepath.Blocked))
asked = AIMessage("", tool_calls=[{"name": "debit", "args": {"order_id": "a"}, "id": "1"}])
with truepath.run("checkout"):
    print(repr(graph.set_entry_point("tools").compile().invoke({"messages": [asked]})["messages"][-1].content))

import asyncio
from agents import function_tool, set_tracing_disabled
from agents.tool_context import ToolContext
set_tracing_disabled(True)
arguments = '{"order_id": "a"}'
context = ToolContext(None, tool_name="debit", tool_call_id="1", tool_arguments=arguments)

def explain(context, error):
    return str(error) if isinstance(error, truepath.Blocked) else "The tool failed."

with truepath.run("checkout"):
    print(repr(asyncio.run(function_tool(debit, failure_error_function=explain).on_invoke_tool(context, arguments))))
"""


def test_a_pydantic_ai_agent_is_blocked_reads_the_message_and_corrects_itself():
    printed = python(ROOT / "examples/guarded_agent.py")
    assert re.findall(r"^(\w+) -> (\w+)", printed, re.MULTILINE) == [
        ("debit", "debit"),
        ("auth", "ok"),
        ("risk_check", "pass"),
        ("debit", "done"),
    ]
    assert "debit was blocked" in printed and printed.endswith("Order 7 is paid. The debit's body ran 1 time(s).\n")


def test_its_run_passes_with_the_block_stored_once_beside_the_frameworks_own_spans():
    expected = "pass auth risk_check debit order:debit:risk_check precondition:debit 1"
    assert python("-c", STORED, cwd=ROOT).strip() == expected


def test_the_example_of_concurrent_debits():
    printed = python(ROOT / "examples/concurrent_debits.py")
    assert printed.count("debit was blocked") == 1 and printed.endswith("ran 1 time(s).\n")


def test_langgraph_and_the_openai_agents_sdk_give_the_message_to_the_model():
    printed = python("-c", OTHERS, CHECKOUT)
    assert ["First call auth" in line for line in printed.splitlines()] == [True, True]
