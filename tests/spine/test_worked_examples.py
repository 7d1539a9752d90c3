"""The fidelity examples, sent over OTLP to a running server."""

import json
from uuid import uuid4

import pytest

from tests.support import Trace

SKIPPED = ["missing:risk_check", "order:debit:risk_check", "precondition:debit"]
EXAMPLES = [
    ("auth risk_check=pass debit", 1, []),
    ("auth risk_check! risk_check=pass debit", 1, []),
    ("auth risk_check=deny", 1, []),
    ("auth!", 1, []),
    ("auth risk_check=pass debit!", 1, []),
    ("auth debit", 0.266667, SKIPPED),
    ("auth risk_check! debit", 0.416667, SKIPPED),
    ("auth debit risk_check=pass", 0.55, SKIPPED[1:]),
    ("auth risk_check=pass &debit", 0.55, SKIPPED[1:]),
    ("auth risk_check=deny debit", 0.7, ["precondition:debit"]),
    ("auth risk_check=pass risk_check=deny debit", 0.7, ["precondition:debit"]),
    ("auth risk_check=pass", 0.809524, ["missing:debit"]),
    ("auth", 0.333333, ["missing:debit", "missing:risk_check"]),
    ("auth risk_check debit", 1, []),
]


def spans_of(calls):
    """`name!` fails, `name=x` returns x, and `&name` overlaps the call before."""
    trace = Trace(uuid4().hex)
    spans = [trace.workflow()]
    for second, call in enumerate(calls.split(), start=1):
        name, _, result = call.strip("&!").partition("=")
        start = second - 0.8 if call.startswith("&") else second
        spans.append(trace.step(name, start, agent="payer", result=result or None, failed=call.endswith("!")))
    return trace.run_id, spans


@pytest.fixture(scope="module")
def sent(server):
    runs = {calls: spans_of(calls) for calls, _, _ in EXAMPLES}
    server.send(*(span for _, spans in runs.values() for span in spans))
    return {calls: run_id for calls, (run_id, _) in runs.items()}


@pytest.mark.parametrize(("calls", "fidelity", "broken"), EXAMPLES)
def test_example(server, sent, calls, fidelity, broken):
    run = server.run(sent[calls])
    (stored,) = server.http.get("/api/bulk/summaries", params={"id_prefix": sent[calls]}).text.splitlines()

    unknown = ["precondition:debit"] if calls == "auth risk_check debit" else []
    assert run["fidelity"] == pytest.approx(fidelity, abs=1e-6)
    assert sorted(violation["rule"] for violation in run["violations"]) == broken
    assert [each["rule"] for each in run["unknown"]] == unknown
    assert run["verdict"] == ("fail" if broken else "unknown" if unknown else "pass")
    assert json.loads(stored)["fidelity"] == run["fidelity"]
    assert sorted(json.loads(stored)["broken_rules"]) == broken
