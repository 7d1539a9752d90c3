"""A Pydantic AI agent tries to debit before the risk check. The guard blocks it, and it corrects itself.

The model is scripted, so it needs no key:

    pip install ".[guard]" pydantic-ai-slim
    TRUEPATH_ENABLED=false python examples/guarded_agent.py

To see its run on the pages, leave the variable out and start `truepath serve --templates examples/templates`.
"""

import re
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import truepath
from truepath_analytics import guard

TEMPLATE = Path(__file__).parent / "templates" / "checkout.yaml"
debits = []


def hasty_model(messages, info):
    """Goes straight for the debit. It knows of the other tools only from what the guard's message tells it."""
    results = [part for message in messages for part in message.parts if part.part_kind == "tool-return"]
    done = {result.tool_name for result in results if result.outcome == "success"}
    if "debit" in done:
        return ModelResponse(parts=[TextPart("Order 7 is paid.")])
    told = [name for result in results for name in re.findall(r"(?:First|Then) call (\w+)", str(result.content))]
    tool = next((name for name in told if name not in done), "debit")
    arguments = {"order_id": "order-7"} | ({"amount": 120} if tool == "debit" else {})
    return ModelResponse(parts=[ToolCallPart(tool, arguments)])


agent = Agent(FunctionModel(hasty_model))


@agent.tool_plain
@truepath.step
def auth(order_id: str) -> str:
    return "ok"


@agent.tool_plain
@truepath.step
def risk_check(order_id: str) -> str:
    return "pass"


@agent.tool_plain
@truepath.step
def debit(order_id: str, amount: float) -> str:
    debits.append((order_id, amount))
    return "done"


@truepath.workflow("checkout")
@truepath.agent("cashier")
def pay(request: str):
    return agent.run_sync(request)


if __name__ == "__main__":
    guard.install(TEMPLATE)
    result = pay("Pay order 7")
    for part in (part for message in result.all_messages() for part in message.parts):
        if part.part_kind == "tool-return":
            print(f"{part.tool_name} -> {part.content}")
    print(result.output, f"The debit's body ran {len(debits)} time(s).")
