"""The dashboards."""

from truepath_analytics.grafana.panels import PROMETHEUS, Json, Panels, Setup, cell, laid_out, link
from truepath_analytics.grafana.queries import Queries
from truepath_analytics.metrics import catalogue as m

FOLDER_UID, FOLDER_TITLE = "truepath", "Truepath"
MANAGED_TAG = "truepath-managed"  # a dashboard without it is somebody's own, whatever its uid

_CHOSEN = 'workflow=~"$workflow"'
_LIVE, _IN_RANGE = Queries(_CHOSEN, "$__rate_interval"), Queries(_CHOSEN, "$__range")
_RUNS = f"/runs?workflow={cell('workflow')}"
_SHARE = "percentunit"


def dashboards(setup: Setup) -> list[Json]:
    panels = Panels(setup)
    pages = [
        _dashboard(setup, "fidelity", "Fidelity", _fidelity(panels)),
        _dashboard(setup, "steps", "Steps and agents", _steps_and_agents(panels)),
        _dashboard(setup, "reliability", "Reliability and reproducibility", _reliability(panels)),
        _dashboard(setup, "pipeline", "Pipeline health", _pipeline(panels), by_workflow=False),
    ]
    if setup.clickhouse:
        pages.append(_dashboard(setup, "runs", "Low-fidelity runs", _runs(panels), by_workflow=False))
    return pages


def _fidelity(p: Panels) -> list[Json]:
    q = _LIVE
    trend = {
        "{{workflow}}": q.fidelity(),
        "{{workflow}} objective": q.gauge(m.OBJECTIVE),
        "{{workflow}} baseline": q.gauge(m.BASELINE),
    }
    dimensions = q.ratio(m.DIMENSION_POINTS, m.DIMENSION_SCORED, "workflow, dimension")
    return [
        p.stat("Fidelity", m.FIDELITY.help, {"{{workflow}}": q.gauge(m.FIDELITY)}),
        p.stat("Open incidents", "", {"open": f"sum({q.gauge(m.INCIDENTS_OPEN)})"}, bad="above zero"),
        p.stat("Runs a second", "", {"{{workflow}}": q.rate(m.RUNS, "workflow")}),
        p.stat("Drop detector", "", {"{{workflow}}: {{status}}": q.gauge(m.DETECTOR) + " == 1"}, text="name"),
        p.graph("Fidelity trend", "How closely runs followed their template, from 0 to 1.", trend, width=24),
        p.graph(
            "Dimensions", "The share of each kind of rule that was kept.", {"{{workflow}} {{dimension}}": dimensions}
        ),
        p.graph("Verdicts", "Runs a second.", {"{{verdict}}": q.rate(m.RUNS, "verdict", 'verdict!="none"')}),
        p.table(
            "Incidents",
            "Those open at some time in this range.",
            f"max by (workflow, incident, rule, agent) (max_over_time({q.series(m.INCIDENT)}[$__range]))",
            "",
            f"/incidents/{cell('incident')}",
        ),
    ]


def _steps_and_agents(p: Panels) -> list[Json]:
    root, to_rule = 'root="true"', f"{_RUNS}&rule={cell('rule')}"
    hot = f"topk(20, {_IN_RANGE.broken_share('workflow, step, rule')} > 0)"
    by_step = {"{{workflow}} {{step}}": _LIVE.broken_share("workflow, step")}
    by_agent = {"{{agent}}": _LIVE.rate(m.VIOLATIONS, "agent", root)}
    causes, every = (_LIVE.violations_in_range("workflow, agent, rule", only) for only in (root, ""))
    to_agent = f"{to_rule}&agent={cell('agent')}"
    return [
        p.graph("Violations by step", "The share of checks of a step's rules that failed.", by_step, _SHARE),
        p.graph("Root causes by agent", "Runs a second that first went wrong at this agent.", by_agent),
        p.table("Hot steps", "The rules broken in the largest share of runs.", hot, "Broken", to_rule, _SHARE),
        p.table("Agents at fault", "Each run counts once, for its root cause.", causes, "Runs", to_agent),
        p.table("All violations", "Including those that follow from another.", every, "Violations", to_agent),
    ]


def _reliability(p: Panels) -> list[Json]:
    q = _LIVE
    success = {"{{workflow}}": q.success_rate(), "{{workflow}} threshold": q.gauge(m.RELIABILITY_THRESHOLD)}
    audit = {"{{workflow}}: {{verdict}}": q.gauge(m.AUDIT) + " == 1"}
    parts = {"{{workflow}}": q.gauge(m.REPRODUCIBILITY), "{{workflow}} {{part}}": q.gauge(m.REPRODUCIBILITY_PART)}
    estimate = q.gauge(m.RELIABILITY, 'bound="estimate"')
    return [
        p.stat("Reliability", "The success rate of the latest runs.", {"{{workflow}}": estimate}, _SHARE, width=8),
        p.stat("Chain audit", "Whether the Markov chain describes the runs.", audit, text="name", width=8),
        p.stat("Reproducibility", m.REPRODUCIBILITY.help, {"{{workflow}}": q.gauge(m.REPRODUCIBILITY)}, width=8),
        p.graph("Success rate", "Runs as they close.", success, _SHARE),
        p.graph("Reliability and its 95% interval", "", {"{{workflow}} {{bound}}": q.gauge(m.RELIABILITY)}, _SHARE),
        p.graph("Eventual success, by the chain", "", {"{{workflow}} {{bound}}": q.gauge(m.CHAIN)}, _SHARE),
        p.graph("pass^k", m.PASS_HAT_K.help, {"{{workflow}} k={{k}}": q.gauge(m.PASS_HAT_K)}, _SHARE),
        p.graph("Reproducibility and its parts", "Needs repeated runs of a task.", parts, width=24),
    ]


def _pipeline(p: Panels) -> list[Json]:
    def per_second(metric: m.Metric) -> str:
        by = ", ".join(metric.labels)
        return f"sum by ({by}) (rate({metric.name}[$__rate_interval]))"

    def alarm(title: str, metric: m.Metric) -> Json:
        return p.stat(title, metric.help, {title: f"max({metric.name})"}, bad="above zero")

    losses = {"spans rejected": per_second(m.SPANS_REJECTED), "requests {{reason}}": per_second(m.REQUESTS_REFUSED)}
    unknown = {"{{workflow}}": Queries("", "$__rate_interval").unknown_share()}
    return [
        p.stat("Servers up", "", {"up": f"sum({m.UP.name}) or vector(0)"}),
        alarm("Failing jobs", m.JOB_FAILING),
        alarm("Broken templates", m.TEMPLATE_ERRORS),
        alarm("Undelivered notifications", m.OUTBOX),
        p.graph("Spans received", "Each second.", {"spans": per_second(m.SPANS)}),
        p.graph("Scoring lag", m.LAG.help, {"lag": f"max({m.LAG.name})"}, "s"),
        p.graph("Losses and refusals", m.REQUESTS_REFUSED.help, losses),
        p.graph("Unknown verdicts", "Runs that could not be judged: spans or content were lost.", unknown, _SHARE),
    ]


def _runs(p: Panels) -> list[Json]:
    # No variable enters the SQL: workflow names come from traces, and none of Grafana's formats escapes a backslash.
    sql = f"""SELECT toDateTime(intDiv(end_ns, 1000000000)) AS ended, id AS run, workflow, round(fidelity, 3) AS score,
    broken_rules[1] AS cause, broken_agents[1] AS agent, version, model
FROM {p.setup.database}.runs FINAL
WHERE $__timeFilter(ended) AND fidelity < 1 AND state != 'open'
ORDER BY fidelity, end_ns DESC
LIMIT 200"""
    return [p.sql_table("Lowest fidelity", "The 200 worst runs in this range.", sql, f"/runs/{cell('run')}")]


def _dashboard(setup: Setup, name: str, title: str, panels: list[Json], by_workflow: bool = True) -> Json:
    source = {"type": PROMETHEUS, "uid": setup.prometheus}
    workflow = {
        "type": "query",
        "name": "workflow",
        "label": "Workflow",
        "datasource": source,
        "query": f"label_values({m.RUNS.name}, workflow)",
        "refresh": 2,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }
    incident = Queries(_CHOSEN if by_workflow else "", "").series(m.INCIDENT)
    open_now = f"{incident} or max_over_time({incident}[$__interval])"  # the second finds short ones in a long range
    incidents = {
        "name": "Incidents",
        "datasource": source,
        "enable": True,
        "iconColor": "red",
        "expr": f"max by (workflow, incident, rule, agent) ({open_now})",
        "step": "15s",
        "titleFormat": "Incident in {{workflow}}",
        "textFormat": "{{rule}} {{agent}}",
        "tagKeys": "incident",
    }
    others = {"type": "dashboards", "tags": [MANAGED_TAG], "targetBlank": False, "includeVars": True, "keepTime": True}
    return {
        "uid": f"truepath-{name}",
        "title": f"Truepath: {title}",
        "description": "Made by `truepath grafana`, which overwrites changes. Save a copy to edit it.",
        "tags": [MANAGED_TAG],
        "schemaVersion": 39,
        "editable": True,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": [workflow] if by_workflow else []},
        "annotations": {"list": [incidents]},
        "links": [link("Dashboards", "") | others, link("Truepath console", setup.console)],
        "panels": laid_out(panels),
    }
