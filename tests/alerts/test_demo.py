"""The demo, a kill in the middle of its incident, a real webhook receiver and two real Prometheus servers."""

import re
from collections import Counter
from functools import partial
from importlib.resources import files
from statistics import mean

import pytest

from tests.alerts.building import Webhook
from tests.alerts.prometheus import Prometheus, free_port
from tests.support import Server, Trace, cli_json, eventually
from truepath_analytics.grafana.dashboards import dashboards
from truepath_analytics.grafana.panels import Setup
from truepath_analytics.grafana.rules import RULES

FLOW = "standard_payment"
ALERTS = {rule.name: f"({rule.expr}) > {rule.above}" for rule in RULES}
VARIABLES = {"$workflow": ".*", "$__rate_interval": "5m", "$__range_s": "300", "$__range": "5m", "$__interval": "5m"}


def expand(expr):
    return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], expr)


def clean_payment(number):
    trace, order = Trace(f"fixed-{number}"), {"order_id": number}
    return [
        trace.step("auth", 0.01, 0.02, agent="intake"),
        trace.step("risk_check", 0.03, 0.04, agent="risk", arguments=order, result="pass"),
        trace.step("debit", 0.05, 0.06, agent="ledger", arguments=order),
        trace.workflow(end=0.1, attributes={"truepath.version": "1.2", "truepath.outcome": "success"}),
    ]


def test_one_alert_one_resolution_and_right_dashboards_across_a_kill(program, tmp_path):
    port, templates = free_port(), tmp_path / "templates"
    templates.mkdir()
    demo_template = (files("truepath_console") / "demo" / f"{FLOW}.yaml").read_text()
    (templates / "payment.yaml").write_text(f"{demo_template}  alerts: {{reliability: 0.5, unknown: 0.5}}\n")
    with (
        Webhook(503) as hook,
        Prometheus(program("prometheus"), tmp_path / "scraping", f"127.0.0.1:{port}", ALERTS) as scraping,
        Prometheus(program("prometheus"), tmp_path / "receiving", alerts=ALERTS) as receiving,
    ):
        options = "--notify", hook.url, "--remote-write", receiving.url, "--metrics-interval", 0.5
        with Server(tmp_path, *options, command="demo", port=port) as demo:
            eventually(lambda: hook.refused, timeout=60)
            for prometheus in scraping, receiving:
                eventually(lambda prometheus=prometheus: prometheus.firing() == {"drop", "objective"})
            demo.kill()
        assert "Alert: standard_payment: agent risk skips risk_check in release 1.1" in demo.log
        hook.status = 200
        with Server(tmp_path, *options, "--templates", templates, "--grace", 0, port=port) as server:
            (alert,) = eventually(lambda: hook.messages)
            assert alert["title"] == "standard_payment: agent risk skips risk_check in release 1.1"
            (incident,) = server.get("/api/incidents", state="open", workflow=FLOW, agent="risk")
            assert (incident["kind"], incident["rule"]) == ("drop", "missing:risk_check")
            assert server.run(incident["examples"][0]["id"])["violations"][0]["rule"] == "missing:risk_check"
            for prometheus in scraping, receiving:
                check_dashboards(prometheus, server, incident)

            server.send(*(span for number in range(500) for span in clean_payment(number)))
            eventually(lambda: len(hook.messages) == 2)
            for prometheus in scraping, receiving:
                eventually(lambda prometheus=prometheus: "drop" not in prometheus.firing())
        eventually(lambda: "down" in scraping.firing())
    assert [(each["event"], each["incidents"][0]["id"]) for each in hook.messages] == [
        ("opened", incident["id"]),
        ("resolved", incident["id"]),
    ]
    assert [each["state"] for each in cli_json("alerts", "list", "--data", server.data)] == ["resolved"]


def check_dashboards(prometheus, server, incident):
    """Every panel against the stored runs. Rates miss the runs before the first sample, so they are only close."""

    def caught_up():
        runs = [run for run in server.get("/api/runs", limit=1000)["runs"] if run["state"] == "closed"]
        # All queries look at one good sample: on a busy machine the next scrape may time out.
        at = prometheus.query("max(timestamp(truepath_unknown_threshold))").get(())
        counted = at and prometheus.query("sum(truepath_runs_total)", at=at) == {(): len(runs)}
        return counted and prometheus.query("truepath_reproducibility", at=at) and (runs, at)

    runs, at = eventually(caught_up, every=0.3)
    query = partial(prometheus.query, at=at)
    pages = dashboards(Setup(prometheus="p"))
    panels = {
        panel["title"]: [query(expand(target["expr"])) for target in panel["targets"]]
        for page in pages
        for panel in page["panels"]
    }
    fidelity, skips = mean(run["fidelity"] for run in runs), sum(run["verdict"] == "fail" for run in runs)
    success, share = mean(run["outcome"] == "success" for run in runs), skips / len(runs)
    blamed = {"missing:risk_check": "risk", "order:debit:risk_check": "ledger", "precondition:debit": "ledger"}
    outcomes = Counter(run["verdict"] for run in runs)

    def near(value, by=0.05):
        return pytest.approx(value, abs=by)

    def of_flow(value):
        return {(FLOW,): value}

    rates = panels.pop("Verdicts")[0]
    assert rates["fail",] / rates["pass",] == pytest.approx(outcomes["fail"] / outcomes["pass"], rel=0.5)
    assert panels.pop("Runs a second") == [of_flow(pytest.approx(sum(rates.values()), rel=0.1))]
    assert sum(rates.values()) * 300 == pytest.approx(len(runs), rel=0.35)
    assert panels.pop("Root causes by agent")[0].keys() == {("risk",)}
    assert panels.pop("Spans received")[0][()] > 0
    dimensions, steps, hot = (panels.pop(title)[0] for title in ("Dimensions", "Violations by step", "Hot steps"))
    assert dimensions.keys() == {(name, FLOW) for name in ("completeness", "order", "decisions")}
    assert all(1 - share - 0.05 < score < 1 for score in dimensions.values())
    assert {step for (step, _), broken in steps.items() if broken} == {"risk_check", "debit"}
    assert {rule: broken for (rule, _, _), broken in hot.items()} == dict.fromkeys(blamed, near(share))
    for title in ("Reliability and its 95% interval", "Eventual success, by the chain"):
        (bounds,) = panels.pop(title)
        assert bounds["low", FLOW] < bounds["estimate", FLOW] == near(success)
        assert bounds["estimate", FLOW] <= bounds["high", FLOW] <= 1
    (repeats,) = panels.pop("pass^k")
    assert repeats["2", FLOW] < repeats["1", FLOW] == near(success)
    whole, parts = panels.pop("Reproducibility and its parts")
    assert parts.keys() == {(part, FLOW) for part in ("sequence", "arguments", "output")}
    assert 0.5 < whole[FLOW,] < 1
    assert list(panels.pop("Chain audit")[0].values()) == [1]
    assert panels == {
        "Fidelity": [of_flow(near(fidelity, 1e-6))],
        "Open incidents": [{(): 1}],
        "Drop detector": [{("watching", FLOW): 1}],
        "Fidelity trend": [of_flow(near(fidelity)), of_flow(0.95), of_flow(1)],
        "Incidents": [{("risk", incident["id"], "missing:risk_check", FLOW): 1}],
        "Agents at fault": [{("risk", "missing:risk_check", FLOW): skips}],
        "All violations": [{(agent, rule, FLOW): skips for rule, agent in blamed.items()}],
        "Reliability": [{("estimate", FLOW): near(success)}],
        "Reproducibility": [of_flow(near(whole[FLOW,]))],
        "Success rate": [of_flow(near(success)), of_flow(0.5)],
        "Servers up": [{(): 1}],
        "Failing jobs": [{(): 0}],
        "Broken templates": [{(): 0}],
        "Undelivered notifications": [{(): near(0.5, 0.5)}],
        "Scoring lag": [{(): near(0, 10)}],
        "Losses and refusals": [{(): 0}, {("deferred",): 0, ("invalid",): 0}],
        "Unknown verdicts": [of_flow(near(outcomes["unknown"] / len(runs)))],
    }
    assert query(expand(pages[0]["annotations"]["list"][0]["expr"])) == panels["Incidents"][0]
    assert {rule.name: list(query(rule.expr).values()) for rule in RULES} == {
        "drop": [1],
        "critical": [],
        "silence": [],
        "objective": [near(0.95 - fidelity)],
        "reliability": [near(0.5 - success)],
        "unknown": [near(-0.5)],
        "incident": [],  # Truepath has paged, so Grafana does not
        "down": [0],
        "behind": [0],
    }
