"""Two agents of the OpenAI Agents SDK with a hand-off. The instrumentor replaces the SDK's own upload."""

from agents import Agent, RunConfig, Runner, function_tool, set_trace_processors
from agents.testing import ScriptedModel, assistant_message, function_call
from exporting import start_tracing
from openinference.instrumentation import using_session
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

set_trace_processors([])
OpenAIAgentsInstrumentor().instrument(tracer_provider=start_tracing())


@function_tool
def authenticate(user: str) -> str:
    if user != "ada":
        raise ValueError("no such user")
    return "ok"


@function_tool
def risk_check(order_id: str) -> dict:
    return {"verdict": "pass"}


def scripted(*items):
    return ScriptedModel([[item] for item in items], emit_traces=True)


risk = Agent(
    name="risk",
    tools=[risk_check],
    model=scripted(function_call("risk_check", {"order_id": "7"}, call_id="d"), assistant_message("Paid.")),
)
intake = Agent(
    name="intake",
    tools=[authenticate],
    handoffs=[risk],
    model=scripted(
        function_call("authenticate", {"user": "nobody"}, call_id="a"),
        function_call("authenticate", {"user": "ada"}, call_id="b"),
        function_call("transfer_to_risk", {}, call_id="c"),
    ),
)
with using_session("openai-agents-run"):
    Runner.run_sync(intake, "Pay order 7", run_config=RunConfig(workflow_name="refunds"))
