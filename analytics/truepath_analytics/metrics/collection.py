"""Reads every metric's current value. Its cost follows the number of workflows, not of runs."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from truepath_analytics.alerts.incidents import KINDS, Incident
from truepath_analytics.alerts.messages import plain
from truepath_analytics.alerts.policy import policy_of
from truepath_analytics.alerts.records import IncidentBook
from truepath_analytics.fidelity import Template
from truepath_analytics.jobs.statistics import HEADLINES, key_of
from truepath_analytics.metrics import catalogue as m
from truepath_analytics.metrics.catalogue import Sample
from truepath_analytics.metrics.tally import MAX_RULES, TALLIES, TALLY, Tally
from truepath_collector.store.documents import Documents

LONGEST_LABEL = 120
LARGEST_K = 8
_REPRODUCIBILITY_PARTS = {
    "sequence": "sequence_similarity",
    "arguments": "argument_consistency",
    "output": "output_exact",
}
UNDELIVERED_SECONDS = 300.0  # after this, Grafana is asked to page for an alert that Truepath could not deliver


@dataclass(frozen=True, slots=True, kw_only=True)
class Pipeline:
    """What this process knows of itself."""

    counts: Mapping[str, int]  # the collector's
    lag_seconds: float
    failing_jobs: int
    template_errors: int


def pipeline_samples(pipeline: Pipeline) -> list[Sample]:
    counts = pipeline.counts
    return [
        m.UP(1),
        m.SPANS(counts.get("spans_received", 0)),
        m.SPANS_REJECTED(counts.get("spans_rejected", 0)),
        *(m.REQUESTS_REFUSED(counts.get(f"requests_{reason}", 0), reason) for reason in ("invalid", "deferred")),
        m.LAG(pipeline.lag_seconds),
        m.JOB_FAILING(pipeline.failing_jobs),
        m.TEMPLATE_ERRORS(pipeline.template_errors),
    ]


def stored_samples(documents: Documents, templates: Mapping[str, Template], now: float) -> list[Sample]:
    # A template's counters start at zero before its first run, so that rates see that run.
    tallies = {name: Tally() for name in templates}
    tallies |= {name: TALLIES.validate_python(body) for name, body in documents.all(TALLY).items()}
    book = IncidentBook(documents)
    incidents = book.incidents("open")
    kinds = Counter((incident.workflow, incident.kind) for incident in incidents)
    samples = list(_incident_samples(book, incidents, tallies, now))
    for workflow, tally in tallies.items():
        samples += _run_samples(workflow, tally)
        samples += [m.INCIDENTS_OPEN(kinds[workflow, kind], workflow, kind) for kind in KINDS]
        if template := templates.get(workflow):
            samples += _template_samples(template, tally)
    for headline in documents.all(HEADLINES, map(key_of, tallies)).values():
        samples += _statistics_samples(headline)
    return list(map(_bounded, samples))


def _run_samples(workflow: str, tally: Tally) -> Iterator[Sample]:
    for verdict in ("pass", "fail", "unknown", ""):
        yield m.RUNS(tally.verdicts.get(verdict, 0), workflow, verdict or "none")
    for outcome in ("success", "failure", "unknown"):
        yield m.OUTCOMES(tally.outcomes.get(outcome, 0), workflow, outcome)
    for name, (runs, points) in ({"fidelity": (0, 0.0)} | tally.scores).items():
        if name == "fidelity":
            yield from (m.SCORED(runs, workflow), m.POINTS(points, workflow))
        else:
            yield from (m.DIMENSION_SCORED(runs, workflow, name), m.DIMENSION_POINTS(points, workflow, name))
    if tally.recent_fidelity is not None:
        yield m.FIDELITY(tally.recent_fidelity, workflow)
    for blame in tally.blames:
        labels = workflow, blame.rule, blame.agent, str(blame.root).lower()
        yield from (m.VIOLATIONS(blame.count, *labels), m.VIOLATIONS_SINCE(blame.since, *labels))
    yield m.INCIDENTS_OPENED(tally.incidents, workflow)


def _template_samples(template: Template, tally: Tally) -> Iterator[Sample]:
    workflow, steps = template.name, {rule.id: rule.step or "" for rule in template.rules}
    limits = policy_of(template)
    stated = {
        m.OBJECTIVE: limits.objective,
        m.RELIABILITY_THRESHOLD: limits.reliability,
        m.UNKNOWN_THRESHOLD: limits.unknown,
    }
    for metric, value in (stated | {m.BASELINE: tally.baseline}).items():
        if value is not None:
            yield metric(value, workflow)
    for status in ("learning", "watching", "unmonitorable"):
        yield m.DETECTOR(status == (tally.status or "learning"), workflow, status)
    for rule in list(dict.fromkeys([*tally.checks, *steps]))[: MAX_RULES + 1]:
        for result in ("kept", "broken", "unknown"):
            yield m.CHECKS(tally.checks.get(rule, {}).get(result, 0), workflow, rule, steps.get(rule, ""), result)


def _statistics_samples(headline: Mapping[str, Any]) -> Iterator[Sample]:
    workflow = headline["workflow"]
    if reliability := headline["reliability"]:
        for metric, estimate in ((m.RELIABILITY, reliability["success_rate"]), (m.CHAIN, reliability["eventual"])):
            for bound, key in (("estimate", "value"), ("low", "low"), ("high", "high")):
                if estimate[key] is not None:
                    yield metric(estimate[key], workflow, bound)
        for k, chance in reliability["pass_hat_k"].items():
            if int(k) <= LARGEST_K:
                yield m.PASS_HAT_K(chance, workflow, k)
        for verdict in ("pass", "fail", "inconclusive"):
            yield m.AUDIT(verdict == reliability["audit"], workflow, verdict)
    if (consistency := headline["consistency"]) and consistency["score"] is not None:
        yield m.REPRODUCIBILITY(consistency["score"], workflow)
        for part, key in _REPRODUCIBILITY_PARTS.items():
            if consistency[key] is not None:
                yield m.REPRODUCIBILITY_PART(consistency[key], workflow, part)


def _incident_samples(
    book: IncidentBook, incidents: list[Incident], tallies: Mapping[str, Tally], now: float
) -> Iterator[Sample]:
    notices = book.notices().values()
    yield m.OUTBOX(len(notices))
    if not incidents:
        return
    actions = book.actions()
    stuck = {
        notice.incident.id
        for notice in notices
        if notice.event == "opened" and not notice.delivered and now - notice.at > UNDELIVERED_SECONDS
    }
    for incident in incidents:
        workflow, rule, agent = incident.workflow, incident.cause.rule or "", incident.cause.agent or ""
        for kind in dict.fromkeys(alarm.kind for alarm in incident.alarms):
            yield m.INCIDENT(1, workflow, incident.id, kind, rule, agent)
        handled = actions.muted_until(workflow, now, incident.id) or actions.acknowledged_at(incident)
        notified = workflow in tallies and tallies[workflow].notified and incident.id not in stuck
        if not notified and not handled:
            # Grafana puts these labels in its messages.
            yield m.UNPAGED(1, plain(workflow), incident.id, plain(rule), plain(agent))


def _bounded(sample: Sample) -> Sample:
    if all(len(value) <= LONGEST_LABEL for _, value in sample.labels):
        return sample
    return sample._replace(labels=tuple((name, _shortened(value)) for name, value in sample.labels))


def _shortened(value: str) -> str:
    """The digest keeps two long names apart: a repeated series would spoil the whole scrape."""
    if len(value) <= LONGEST_LABEL:
        return value
    return f"{value[: LONGEST_LABEL - 9]}…{hashlib.sha256(value.encode()).hexdigest()[:8]}"
