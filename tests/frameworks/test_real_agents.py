"""Real frameworks, with their usual instrumentation and the stock exporter, against a real server."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import environment

AGENTS = Path(__file__).parent / "agents"
FRAMEWORKS = ("pydantic_ai", "openai_agents", "langgraph")


@pytest.fixture(scope="module")
def runs(server):
    env = environment(OTEL_EXPORTER_OTLP_ENDPOINT=server.url, LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
    programs = [subprocess.Popen([sys.executable, AGENTS / f"with_{name}.py"], env=env) for name in FRAMEWORKS]
    assert [program.wait(180) for program in programs] == [0, 0, 0]

    def ended(run):
        return run["state"] == "closed" and run["outcome"] != "unknown"

    return {name: server.run(f"{name.replace('_', '-')}-run", ended) for name in FRAMEWORKS}


def steps(run):
    return [(step["name"], step["agent"], step["ok"]) for step in run["steps"]]


def test_pydantic_ai_with_a_retry_a_delegate_and_an_approval(runs):
    run = runs["pydantic_ai"]
    assert steps(run) == [
        ("authenticate", "intake", False),
        ("authenticate", "intake", True),
        ("ask_risk", "intake", True),
        ("risk_check", "risk", True),
        ("debit", "intake", True),
    ]
    assert (run["agents"], run["handoffs"], run["outcome"]) == (["intake", "risk"], [], "success")
    assert run["tokens"]["input"] > 0


def test_openai_agents_with_a_failed_tool_and_a_handoff(runs):
    run = runs["openai_agents"]
    assert steps(run) == [
        ("authenticate", "intake", False),
        ("authenticate", "intake", True),
        ("risk_check", "risk", True),
    ]
    assert run["handoffs"] == [{"from": "intake", "to": "risk"}]
    assert (run["workflow"], run["agents"], run["outcome"]) == ("refunds", ["intake", "risk"], "success")


def test_langgraph_with_a_handled_error_a_handoff_and_an_interrupt(runs):
    run = runs["langgraph"]
    assert steps(run) == [
        ("authenticate", "intake", False),
        ("authenticate", "intake", True),
        ("risk_check", "risk", True),
        ("debit", "risk", True),
    ]
    assert run["handoffs"] == [{"from": "intake", "to": "risk"}]
    assert (run["workflow"], run["agents"], run["outcome"]) == ("refunds", ["intake", "risk"], "success")
