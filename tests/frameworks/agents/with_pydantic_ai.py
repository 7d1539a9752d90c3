"""A Pydantic AI agent that delegates to another, and one that waits for a person's approval."""

from exporting import start_tracing
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

start_tracing()
Agent.instrument_all()


def scripted(*parts):
    replies = iter(parts)
    return FunctionModel(lambda messages, info: ModelResponse(parts=[next(replies)]))


risk = Agent(TestModel(), name="risk")
intake = Agent(
    scripted(
        ToolCallPart("authenticate", {"user": "nobody"}),
        ToolCallPart("authenticate", {"user": "ada"}),
        ToolCallPart("ask_risk", {}),
        ToolCallPart("debit", {"amount": 40}),
        TextPart("Paid."),
    ),
    name="intake",
    output_type=[str, DeferredToolRequests],
)


@risk.tool_plain
def risk_check(order_id: str) -> dict:
    return {"verdict": "pass"}


@intake.tool_plain
def authenticate(user: str) -> str:
    if user != "ada":
        raise ModelRetry("no such user")
    return "ok"


@intake.tool
async def ask_risk(context: RunContext) -> str:
    return (await risk.run("Screen order 7")).output


@intake.tool
def debit(context: RunContext, amount: int) -> str:
    if not context.tool_call_approved:
        raise ApprovalRequired
    return "done"


paused = intake.run_sync("Pay order 7", conversation_id="pydantic-ai-run")
approvals = DeferredToolResults(approvals={call.tool_call_id: True for call in paused.output.approvals})
intake.run_sync(message_history=paused.all_messages(), deferred_tool_results=approvals)
