"""Two LangGraph agents with a hand-off tool, and a tool that waits for a person's approval."""

import warnings

from exporting import start_tracing
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime, create_react_agent
from langgraph.types import Command, interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor

warnings.simplefilter("ignore")
LangChainInstrumentor().instrument(tracer_provider=start_tracing())


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def call(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"{name}{arguments}"}])


@tool
def authenticate(user: str) -> str:
    """Check who is paying."""
    if user != "ada":
        raise ToolException("no such user")
    return "ok"


@tool
def transfer_to_risk_agent(runtime: ToolRuntime) -> Command:
    """Hand the order over."""
    done = ToolMessage("Transferred", tool_call_id=runtime.tool_call_id)
    return Command(goto="risk", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], done]})


@tool
def risk_check(order_id: str) -> dict:
    """Screen an order."""
    return {"verdict": "pass"}


@tool
def debit(amount: int, currency: str) -> str:
    """Take the money."""
    interrupt("Approve?")
    return "done"


authenticate.handle_tool_error = True
intake = [call("authenticate", user="nobody"), call("authenticate", user="ada"), call("transfer_to_risk_agent")]
risk = [call("risk_check", order_id="7"), call("debit", amount=40, currency="EUR"), AIMessage("Paid.")]
graph = (
    StateGraph(MessagesState)
    .add_node(create_react_agent(Scripted(responses=intake), [authenticate, transfer_to_risk_agent], name="intake"))
    .add_node(create_react_agent(Scripted(responses=risk), [risk_check, debit], name="risk"))
    .add_edge(START, "intake")
    .compile(checkpointer=InMemorySaver(), name="refunds")
)
thread = {"configurable": {"thread_id": "langgraph-run"}}
graph.invoke({"messages": [("user", "Pay order 7")]}, thread)
graph.invoke(Command(resume=True), thread)
