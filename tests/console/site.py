"""A server that holds a little of everything."""

import json
from contextlib import contextmanager

from tests.support import PAYMENT_TEMPLATE, SECOND, Server, Trace, eventually, request_of

MARKUP = """"'><img id=planted src=x onerror=alert(1)></title></textarea></style>{{7*7}}"""
NEW_YEAR = 1_704_067_200 * SECOND  # 2024
PAYMENTS = 120  # a minute apart; from the 60th on they are version 2, and then every third skips the risk check
SKIPS = [f"pay/{n:03}" for n in range(60, PAYMENTS, 3)]
ODD_IDS = ("..", "two\nlines", "a/../b?c#d%2F", "=1+1", "ünï çödé")
LONG_STEPS, LONG_FAULT = 5000, 3100

MARKED_TEMPLATE = json.dumps(
    {
        "workflow_template": {
            "name": MARKUP,
            "description": MARKUP,
            "steps": [{"id": "act", "match": MARKUP, "description": MARKUP, "forbidden": True, "severity": "critical"}],
        }
    }
)


def payments():
    for n in range(PAYMENTS):
        trace = Trace(f"pay/{n:03}", began=NEW_YEAR + n * 60 * SECOND)
        about = {"version": "1" if n < 60 else "2", "task_id": f"task-{n % 7}"}
        yield from trace.payment(
            skip_risk=trace.run_id in SKIPS, outcome="failure" if n % 10 == 1 else "success", **about
        )


def marked(run_id, version):
    trace = Trace(run_id, MARKUP, {"service.name": MARKUP, "host.name": MARKUP})
    about = {"task_id": MARKUP, "version": version, "input": json.dumps(MARKUP), "output": json.dumps(run_id)}
    return [
        trace.step(MARKUP, 1, None, {MARKUP: MARKUP}, agent=MARKUP, arguments={MARKUP: run_id}, result=MARKUP),
        trace.workflow(0, 2, {f"truepath.{name}": value for name, value in about.items()}),
    ]


def long_run(run_id, workflow, steps=LONG_STEPS, began=NEW_YEAR):
    trace = Trace(run_id, workflow, began=began)
    names = ("debit" if n == LONG_FAULT else "lookup" for n in range(1, steps + 1))
    spans = [trace.step(name, n, agent=f"agent-{n // 400}", arguments={"n": n}) for n, name in enumerate(names, 1)]
    return [*spans, trace.workflow(0, steps + 1)]


def untemplated():
    for n in range(30):
        trace = Trace(f"refund-{n}", "refunds", began=NEW_YEAR + n * SECOND)
        yield from (trace.step("find_order", 0.1, 0.2), trace.step("refund", 0.3, 0.4), trace.workflow(0, 0.5))


@contextmanager
def open_site(folder):
    templates = folder / "templates"
    templates.mkdir()
    (templates / "payment.yaml").write_text(PAYMENT_TEMPLATE)
    (templates / "long.yaml").write_text("workflow_template: {name: long, steps: [{id: debit, forbidden: true}]}")
    (templates / "marked.yaml").write_text(MARKED_TEMPLATE)
    with Server(folder, "--templates", templates, "--grace", 0.2) as server:
        odd = [span for run_id in ODD_IDS for span in Trace(run_id, "=odd").payment(task_id="@SUM(A1)", version=" -2")]
        history = [*payments(), *untemplated(), *odd, *long_run("long", "long")]
        server.post(request_of(history), truepath_import="1").raise_for_status()
        server.send(*marked(MARKUP, MARKUP), *marked(MARKUP + "2", MARKUP + "2"))
        eventually(lambda: server.get("/api/incidents", workflow=MARKUP))
        for workflow in ("standard_payment", MARKUP):
            eventually(lambda workflow=workflow: _has_reports(server, workflow), timeout=120)
        yield server


def _has_reports(server, workflow):
    answer = server.http.get("/api/consistency", params={"workflow": workflow})
    return answer.is_success and answer.json()["report"]
