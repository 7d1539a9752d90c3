"""The alert rules, in the forms of both generations of Grafana's alerting API.

Thresholds are read from the metrics, so the rules follow each edit to a template without another push.
"""

from dataclasses import dataclass

from truepath_analytics.grafana.dashboards import FOLDER_UID
from truepath_analytics.grafana.panels import Json, Setup, prometheus_target
from truepath_analytics.grafana.queries import Queries
from truepath_analytics.metrics import catalogue as m

GROUP = "Truepath"
SILENT_RECEIVER, RECEIVER, ALWAYS = "Truepath (silent)", "Truepath", "truepath-always"
MANAGED = {"truepath_managed": "true"}
LOOK_BACK = 600


@dataclass(frozen=True, slots=True)
class Rule:
    """Fires for each series of `expr` above `above`. Only rules that `page` notify anyone."""

    name: str
    title: str
    expr: str
    summary: str
    path: str = "/incidents"
    above: float = 0
    pending_minutes: int = 0
    pages: bool = False

    @property
    def uid(self) -> str:
        return f"truepath-{self.name}"


def _rules() -> list[Rule]:
    q = Queries("", "5m")
    workflow, cause = "{{ $labels.workflow }}", "{{ $labels.rule }} {{ $labels.agent }}"
    page = "/incidents/{{ $labels.incident }}"

    def incidents(kind: str) -> str:
        return q.gauge(m.INCIDENT, f'kind="{kind}"')

    return [
        Rule("drop", "Fidelity drop", incidents("drop"), f"Fidelity has dropped in {workflow}: {cause}", page),
        Rule("critical", "Critical rule broken", incidents("critical"), f"In {workflow}: {cause}", page),
        Rule("silence", "Workflow silent", incidents("no_data"), f"No runs of {workflow} are arriving.", page),
        Rule(
            "objective",
            "Fidelity below its objective",
            f"{q.gauge(m.OBJECTIVE)} - {q.fidelity()}",
            f"Over five minutes, the mean fidelity of {workflow} is below its template's objective.",
            above=1e-9,
        ),
        Rule(
            "reliability",
            "Reliability below its threshold",
            f"{q.gauge(m.RELIABILITY_THRESHOLD)} - {q.success_rate()}",
            f"Over five minutes, the success rate of {workflow} is below its template's threshold.",
            above=1e-9,
        ),
        Rule(
            "unknown",
            "Too many unknown verdicts",
            f"{q.unknown_share()} - {q.gauge(m.UNKNOWN_THRESHOLD)}",
            f"Over five minutes, more runs of {workflow} could not be judged than its template allows.",
            above=1e-9,
        ),
        Rule("incident", "Truepath incident", q.gauge(m.UNPAGED), f"In {workflow}: {cause}", page, pages=True),
        Rule(
            "down",
            "Truepath is down",
            f"1 - (max({m.UP.name}) or vector(0))",
            "No metrics are coming from Truepath, so nothing is watching the agents.",
            "/healthz",
            pending_minutes=2,
            pages=True,
        ),
        Rule(
            "behind",
            "Truepath is not keeping up",
            f"(max({m.LAG.name}) > bool 60) + max({m.JOB_FAILING.name})",
            "Scoring is over a minute behind, or one of Truepath's jobs keeps failing.",
            "/healthz",
            pending_minutes=5,
            pages=True,
        ),
    ]


RULES = _rules()


def legacy_rule(rule: Rule, setup: Setup, has_contact: bool) -> Json:
    """For /api/v1/provisioning."""
    query, condition = _models(rule, setup)
    routing: Json = {"receiver": SILENT_RECEIVER, "mute_time_intervals": [ALWAYS]}
    if rule.pages:
        routing = {"receiver": RECEIVER} if has_contact else {}
    return {
        "uid": rule.uid,
        "folderUID": FOLDER_UID,
        "ruleGroup": GROUP,
        "orgID": 1,  # required, but Grafana takes the organisation from the credentials
        "condition": "B",
        "data": [
            {
                "refId": "A",
                "datasourceUid": setup.prometheus,
                "relativeTimeRange": _range(LOOK_BACK, 0),
                "model": query,
            },
            {"refId": "B", "datasourceUid": "__expr__", "relativeTimeRange": _range(0, 0), "model": condition},
        ],
        **_shared(rule, setup, healthy="OK"),
        **({"notification_settings": routing} if routing else {}),
    }


def rule_spec(rule: Rule, setup: Setup, has_contact: bool) -> Json:
    """For rules.alerting.grafana.app/v1beta1."""
    query, condition = _models(rule, setup)
    routing: Json = {"receiver": SILENT_RECEIVER, "muteTimeIntervals": [ALWAYS]}
    if rule.pages:
        routing = {"receiver": RECEIVER} if has_contact else {}
    return {
        "trigger": {"interval": "1m"},
        "expressions": {
            "A": {
                "datasourceUID": setup.prometheus,
                "relativeTimeRange": _range(f"{LOOK_BACK}s", "0s"),
                "model": query,
            },
            "B": {"source": True, "model": condition},
        },
        **_shared(rule, setup, healthy="Ok"),
        **({"notificationSettings": {"type": "SimplifiedRouting", **routing}} if routing else {}),
    }


def _shared(rule: Rule, setup: Setup, healthy: str) -> Json:
    # No series means no incident. That a dead pipeline is not taken for health is the job of the "down" rule alone,
    # so that it pages once.
    watchdog = rule.name == "down"
    return {
        "title": rule.title,
        "for": f"{rule.pending_minutes}m" if rule.pending_minutes else "0s",
        "noDataState": "Alerting" if watchdog else healthy,
        "execErrState": "Alerting" if watchdog else "KeepLast",
        "labels": MANAGED,
        "annotations": {"summary": rule.summary, "runbook_url": setup.console + rule.path},
    }


def _models(rule: Rule, setup: Setup) -> tuple[Json, Json]:
    above = [{"evaluator": {"type": "gt", "params": [rule.above]}}]
    condition = {"refId": "B", "type": "threshold", "expression": "A", "conditions": above}
    return prometheus_target(setup.prometheus, rule.expr, instant=True), condition


def _range(start: int | str, end: int | str) -> Json:
    return {"from": start, "to": end}
