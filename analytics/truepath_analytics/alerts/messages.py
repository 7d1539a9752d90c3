"""Incidents in words."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from truepath_analytics.alerts.incidents import Alarm, Event, Incident
from truepath_analytics.alerts.policy import Measure

LONGEST_NAME = 120
LISTED = 10  # incidents in a grouped message; rules in a sentence
_MEASURES: dict[Measure, str] = {
    "fidelity": "mean fidelity",
    "reliability": "the success rate",
    "unknown": "the share of unknown verdicts",
}
# Look-alikes for what chat services read as a mention, a link, markup or a template.
_HARMLESS = str.maketrans("@<>[]`{}", "＠‹›［］'｛｝")


@dataclass(frozen=True, slots=True)
class Message:
    event: Event
    title: str
    body: str
    incidents: Sequence[dict[str, Any]] = field(default_factory=list)  # as the API gives them


def plain(text: str) -> str:
    """Text from a trace, made safe to show in a chat message or a log line."""
    text = "".join(" " if unicodedata.category(letter)[0] in "CZ" else letter for letter in text[: LONGEST_NAME + 1])
    return (text if len(text) <= LONGEST_NAME else text[: LONGEST_NAME - 1] + "…").translate(_HARMLESS)


def title(incident: Incident) -> str:
    alarm, cause = incident.lead, incident.cause
    if alarm.kind == "no_data":
        return f"{plain(incident.workflow)}: no runs are arriving"
    if cause.rule is None or alarm.measure not in ("violations", "fidelity"):
        what = f"{_MEASURES[alarm.measure]} has {'risen' if alarm.measure == 'unknown' else 'fallen'}"
    else:
        kind, _, step = cause.rule.partition(":")
        deed = f"skips {plain(step)}" if kind == "missing" else f"breaks {plain(cause.rule)}"
        what = f"agent {plain(cause.agent)} {deed}" if cause.agent else f"the workflow {deed}"
    return f"{plain(incident.workflow)}: {what}" + (f" in release {plain(cause.version)}" if cause.version else "")


def summary(incident: Incident) -> str:
    alarm, cause = incident.lead, incident.cause
    sentences = [_finding(alarm)]
    for other in incident.alarms:
        if other is not alarm and other.kind == "threshold":
            repeats = other.measure == alarm.measure
            sentences.append(
                f"That is below the objective, {_figures(other)['threshold']:g}." if repeats else _finding(other)
            )
    if cause.rule and alarm.measure == "unknown":
        sentences.append(f"Most often, {plain(cause.rule)} cannot be judged.")
    elif cause.rule:
        if cause.rule != alarm.rule:
            sentences.append(f"The cause is {plain(cause.rule)}.")
        if cause.agent:
            sentences.append(f"Agent {plain(cause.agent)} is at fault.")
        if others := [plain(rule) for rule in rules_of(incident) if rule not in (cause.rule, alarm.rule)][:LISTED]:
            sentences.append(f"Also broken: {', '.join(others)}.")
    elif alarm.measure == "fidelity":
        sentences.append("No single rule accounts for most of it.")
    traits = {"release": cause.version, "model": cause.model}
    if shared := [f"{trait} {plain(value)}" for trait, value in traits.items() if value]:
        sentences.append(f"Most of the new failures share {' and '.join(shared)}.")
    return " ".join(sentences)


def rules_of(incident: Incident) -> list[str]:
    return list(dict.fromkeys([*incident.cause.rules, *(alarm.rule for alarm in incident.alarms if alarm.rule)]))


def describe(incident: Incident, console: str = "") -> dict[str, Any]:
    """The public form. Links start with `console`."""
    alarm, cause = incident.lead, incident.cause
    broken = {} if alarm.measure == "unknown" else {"rule": cause.rule, "agent": cause.agent}
    verdict = {"verdict": "unknown"} if alarm.measure == "unknown" else {}
    runs = {name: value for name, value in ({"workflow": incident.workflow} | broken | verdict).items() if value}
    return {
        "id": incident.id,
        "workflow": incident.workflow,
        "kind": incident.kind,
        "rule": cause.rule,
        "agent": cause.agent,
        "state": incident.state,
        "onset": timestamp(incident.onset),
        "opened_at": timestamp(incident.opened_at),
        "resolved_at": timestamp(incident.resolved_at),
        "resolution": incident.resolution or None,
        "title": title(incident),
        "summary": summary(incident),
        "version": cause.version,
        "model": cause.model,
        "rules": rules_of(incident),
        **_figures(alarm),
        "critical_violations": incident.critical_violations,
        "alarms": [{"kind": each.kind, "rule": each.rule or None, **_figures(each)} for each in incident.alarms],
        "examples": [{"id": run, "url": f"{console}/runs/{quote(run, safe='')}"} for run in cause.examples],
        "url": f"{console}/incidents/{incident.id}",
        "runs_url": f"{console}/runs?{urlencode(runs)}",
    }


def compose(event: Event, incidents: Sequence[Incident], console: str, footer: str = "") -> Message:
    """One message, however many incidents."""
    message = _compose(event, incidents, console)
    return replace(message, body=f"{message.body}\n{footer}") if footer else message


def _compose(event: Event, incidents: Sequence[Incident], console: str) -> Message:
    views = [describe(incident, console) for incident in incidents]
    prefix = {"opened": "", "continues": "Still open: ", "resolved": "Resolved: "}[event]
    if len(views) > 1:
        lines = [f"{view['title']} {view['url']}" for view in views[:LISTED]]
        if len(views) > LISTED:
            lines.append(f"And {len(views) - LISTED} more: {console}/incidents")
        return Message(event, f"{prefix}{len(views)} incidents", "\n".join(lines), views)
    (incident,), (view,) = incidents, views
    count = f"{incident.critical_violations:,} in all" if incident.critical_violations else ""
    if event == "resolved":
        lasted = duration((incident.resolved_at or 0) - incident.opened_at)
        lines = [f"{incident.resolution} It was open for {lasted}." + (count and f" Critical violations: {count}.")]
    else:
        lines = [view["summary"] + (f" Critical violations: {count}." if event == "continues" else "")]
    lines.append(f"Incident: {view['url']}")
    if event != "resolved":
        lines += [f"Example: {run['url']}" for run in view["examples"] if len(run["url"]) < 500]
    return Message(event, prefix + view["title"], "\n".join(lines), views)


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("d", 86_400), ("h", 3600), ("min", 60)) if seconds >= 2 * pair[1]), ("s", 1))
    return f"{seconds / size:.0f} {unit}"


def _figures(alarm: Alarm) -> dict[str, Any]:
    """Fidelity and reliability are shown as themselves, not as what was lost."""
    turned = alarm.measure in ("fidelity", "reliability")
    rates = {"before": alarm.before, "after": alarm.after, "threshold": alarm.limit}
    shown = {
        name: rate if rate is None else round(1 - rate if turned else rate, 6) + 0.0 for name, rate in rates.items()
    }
    return {"measure": alarm.measure, **shown, "runs": alarm.runs}


def _finding(alarm: Alarm) -> str:
    since = datetime.fromtimestamp(alarm.onset.time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    if alarm.kind == "no_data":
        return f"No run has closed since {since}; the longest silence allowed is {duration(alarm.limit or 0)}."
    figures = _figures(alarm)

    def show(value: float) -> str:
        return f"{value:.4g}" if alarm.measure == "fidelity" else f"{100 * value:.3g}%"

    before = "" if alarm.before is None else f", against {show(figures['before'])} before"
    if alarm.measure == "violations":
        rule = f"{'Critical rule' if alarm.kind == 'critical' else 'Rule'} {plain(alarm.rule)}"
        if alarm.runs == 1:
            return f"{rule} was broken at {since}."
        return f"{rule} was broken in {show(figures['after'])} of {alarm.runs:,} runs since {since}{before}."
    name = _MEASURES[alarm.measure].capitalize()
    limit = "objective" if alarm.measure == "fidelity" else "threshold"
    stated = "" if alarm.limit is None else f"; the {limit} is {show(figures['threshold'])}"
    return f"{name} was {show(figures['after'])} over {alarm.runs:,} runs since {since}{before}{stated}."
