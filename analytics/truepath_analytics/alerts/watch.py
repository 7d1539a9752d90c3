"""One workflow's alerting: runs and times in, incidents out. Every field is stored, so a restart changes nothing."""

import hashlib
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from truepath_analytics.alerts.causes import Cause, Failure, common_cause, remember
from truepath_analytics.alerts.drops import Drop, DropDetector
from truepath_analytics.alerts.incidents import Alarm, Event, Incident
from truepath_analytics.alerts.policy import Broken, LateViolation, Measure, Policy, ScoredRun
from truepath_analytics.alerts.retries import Retries
from truepath_analytics.alerts.streams import Mark, Recovery, Stream, Totals
from truepath_analytics.alerts.thresholds import Activity, Threshold

HOUR, DAY = 3600.0, 86_400.0
SMALLEST_BUDGET = 100_000
REVIEW_RUNS = 25  # windows, baselines and recovery are looked at this often
REMINDER_SECONDS = 900.0


@dataclass(slots=True)
class Watch:
    workflow: str
    runs: int = 0
    detector: DropDetector = field(default_factory=DropDetector)
    thresholds: dict[Measure, Threshold] = field(default_factory=dict)
    activity: Activity = field(default_factory=Activity)
    retries: Retries = field(default_factory=Retries)
    incidents: list[Incident] = field(default_factory=list)  # the open ones, and resolved ones until they are reported
    opened: int = 0
    accepted_at: float = 0.0  # when the latest new baseline was asked for
    relapses: dict[str, tuple[float, float]] = field(default_factory=dict)  # cause → when it resolved, its hold

    def observe(
        self, runs: Sequence[ScoredRun], policy: Policy, now: float, *, workflows: int = 1, listening_since: float = 0.0
    ) -> None:
        """Take in the runs that closed since the last call, which may be none."""
        self._follow(policy, now)
        if runs:
            self.activity.record(now, listening_since)
            self.retries.expire(now)
        expected = self.runs * 30 * DAY / max(now - self.activity.first, HOUR)
        budget = max(SMALLEST_BUDGET, expected) * workflows
        for start in range(0, len(runs), REVIEW_RUNS):
            self._add(runs[start : start + REVIEW_RUNS], policy, now, budget)
            self._review(now)
        self._check_silence(policy, now, listening_since, heard=bool(runs))
        self._resolve(now)

    def observe_late(self, late: LateViolation, policy: Policy, now: float) -> None:
        """Take in a critical violation in a run that has been counted already."""
        # The run may have come with this violation, if it was scored again before it was read.
        known = {rule for each in self.detector.failures if each.id == late.id for rule, _, _ in each.broken}
        broken = tuple(each for each in late.broken if each[0] in policy.rules and each[0] not in known)
        failure, time = Failure(self.runs, late.id, late.version, late.model, broken), late.end_ns / 1e9
        self._check_critical(failure, policy, time, now)
        remember(self.detector.failures, failure)
        for rule in policy.critical.intersection(rule for rule, _, _ in broken):
            self.detector.rules[rule].add(1.0, self.runs, time)

    def accept_baseline(self, now: float) -> None:
        """Treat the coming runs as normal. Stated thresholds and critical rules still hold."""
        self.accepted_at = now
        self.detector.accept_baseline()
        self._withdraw([alarm for alarm in self._active() if alarm.kind == "drop"], "A new baseline was accepted.", now)

    def report(
        self, now: float, *, muted: Container[str] = (), acknowledged: Container[str] = ()
    ) -> tuple[list[tuple[Event, Incident]], list[Incident]]:
        """What people should be told now, and the resolved incidents, which the watch then lets go."""
        events: list[tuple[Event, Incident]] = []
        for incident in self.incidents:
            if incident.id not in muted and (event := _news(incident, now, incident.id in acknowledged)):
                incident.announced_at, incident.announced_violations = now, incident.critical_violations
                events.append((event, incident))
            # Whoever was paged hears the end, muted or not: a pager would otherwise hold the incident open.
            if incident.state == "resolved" and incident.announced_at is not None:
                events.append(("resolved", incident))
        resolved = [incident for incident in self.incidents if incident.state == "resolved"]
        self.incidents = self._open()
        return events, resolved

    def _open(self) -> list[Incident]:
        return [incident for incident in self.incidents if incident.resolved_at is None]

    def _active(self) -> list[Alarm]:
        return [alarm for incident in self._open() for alarm in incident.alarms if alarm.active]

    def _has_drop(self) -> bool:
        return any(alarm.kind == "drop" for alarm in self._active())

    def _follow(self, policy: Policy, now: float) -> None:
        rules_changed, limits = self.detector.follow(policy), policy.limits
        kept = {measure: old for measure, old in self.thresholds.items() if limits.get(measure) == old.limit}
        self.thresholds = {measure: kept.get(measure) or Threshold(limit) for measure, limit in limits.items()}
        outdated = [
            alarm
            for alarm in self._active()
            if (alarm.kind == "threshold" and alarm.measure not in kept)
            or (alarm.kind == "critical" and alarm.rule not in policy.critical)
            or (alarm.kind == "drop" and (alarm.rule not in policy.rules if alarm.rule else rules_changed))
            or (alarm.kind == "no_data" and policy.silence == 0)
        ]
        self._withdraw(outdated, "The template changed.", now)

    def _add(self, runs: Sequence[ScoredRun], policy: Policy, now: float, budget: float) -> None:
        for threshold in self.thresholds.values():
            threshold.advance(self.runs, runs[0].end_ns / 1e9, now)
        clean: dict[tuple[str, ...], int] = {}
        failing = self.retries.tasks
        for number, run in enumerate(runs, self.runs):
            fidelity = run.fidelity
            if fidelity == 1 and run.verdict != "fail":
                kept = tuple(run.kept)
                clean[kept] = clean.get(kept, 0) + 1
                if failing:
                    failing.pop(run.task_id, None)
            elif fidelity is not None and 0 <= fidelity <= 1:
                self._add_clean(clean)
                self._add_failure(run, number, 1 - fidelity, policy, now, budget)
        self._add_clean(clean)
        if reliability := self.thresholds.get("reliability"):
            for number, run in enumerate(runs, self.runs):
                if run.outcome == "failure":
                    reliability.add(Failure.of(run, number, _counted(run, policy)), 1.0, run.end_ns / 1e9, budget)
                elif run.outcome == "success":
                    reliability.stream.n += 1
        if unknown := self.thresholds.get("unknown"):
            for number, run in enumerate(runs, self.runs):
                if run.verdict == "unknown":
                    rules = tuple((rule, "", 0.0) for rule in run.unknown)
                    unknown.add(Failure.of(run, number, rules), 1.0, run.end_ns / 1e9, budget)
                else:
                    unknown.stream.n += 1
        self.runs += len(runs)

    def _add_clean(self, clean: dict[tuple[str, ...], int]) -> None:
        objective = self.thresholds.get("fidelity")
        for kept, count in clean.items():
            self.detector.add_kept(kept, count)
            self.detector.score.n += count
            if objective:
                objective.stream.n += count
        clean.clear()

    def _add_failure(self, run: ScoredRun, number: int, loss: float, policy: Policy, now: float, budget: float) -> None:
        time = run.end_ns / 1e9
        failure = Failure.of(run, number, _counted(run, policy))
        if objective := self.thresholds.get("fidelity"):
            objective.add(failure, loss, time, budget)
        if policy.critical:
            self._check_critical(failure, policy, time, now)
        if run.task_id and self.retries.is_retry(run, failure, now, in_incident=self._has_drop()):
            return
        self.detector.add_kept(run.kept, 1)
        self.detector.add_failure(failure, loss, time)
        if self.detector.evidence_reaches(budget):
            self._raise_drop(self.detector.fire(), number, now)

    def _check_critical(self, failure: Failure, policy: Policy, time: float, now: float) -> None:
        rule = next((rule for rule, _, _ in failure.broken if rule in policy.critical), None)
        if rule is None:
            return
        stream, first = self.detector.rules[rule], failure.broken[0][0]
        # A skipped step leads to what is broken after it. Any other earlier violation may be a coincidence.
        root = first if first.startswith("missing:") else rule
        onset = Mark(failure.run, time, stream.totals)
        alarm = Alarm(kind="critical", measure="violations", rule=rule, onset=onset, before=stream.totals.mean)
        incident = self._raise(alarm, common_cause([failure], root), failure.run, now)
        incident.critical_violations += 1
        if standing := incident.find(alarm.key):
            standing.runs = stream.n + 1 - standing.onset.totals.n
            standing.after = (stream.total + 1 - standing.onset.totals.total) / standing.runs

    def _raise_drop(self, drop: Drop, number: int, now: float) -> None:
        stream = self.detector.stream(drop.stream)
        measure: Measure = "violations" if drop.stream else "fidelity"
        alarm = Alarm(kind="drop", measure=measure, rule=drop.stream, onset=drop.onset)
        alarm.before = drop.onset.totals.mean if stream.usual is None else stream.usual
        self._raise(_measured(alarm, stream), drop.cause, number, now)

    def _raise(self, alarm: Alarm, cause: Cause, number: int, now: float) -> Incident:
        candidates = self._open()
        incident = next((each for each in candidates if (same := each.find(alarm.key)) and same.active), None)
        if incident is None:
            incident = next((each for each in candidates if each.explains(alarm, cause)), None)
            incident = incident or self._begin(alarm, cause, number, now)
            if standing := incident.find(alarm.key):
                standing.active, standing.recovery = True, alarm.recovery
            else:
                incident.alarms.append(alarm)
            incident.clear_since = None
        return incident

    def _begin(self, alarm: Alarm, cause: Cause, number: int, now: float) -> Incident:
        self.opened += 1
        name = hashlib.sha256(f"{self.workflow}\n{self.opened}\n{now}".encode()).hexdigest()[:10]
        incident = Incident(id=name, workflow=self.workflow, cause=cause, opened_at=now, opened_run=number)
        # A cause that keeps coming back has to stay away for longer each time, so that it pages only a few times.
        self.relapses = {key: relapse for key, relapse in self.relapses.items() if now - relapse[0] < HOUR}
        if alarm.kind != "no_data" and (relapse := self.relapses.get(cause.rule or "")):
            incident.hold = min(HOUR, max(60.0, 4 * relapse[1]))
        self.incidents.append(incident)
        return incident

    def _review(self, now: float) -> None:
        active = self._active()
        for alarm in active:
            if alarm.kind == "threshold":
                threshold = self.thresholds[alarm.measure]
                if alarm.has_recovered(threshold.stream, now) or threshold.is_well_within():
                    alarm.active = False
                    threshold.restart()
            elif alarm.kind != "no_data" and alarm.has_recovered(stream := self.detector.stream(alarm.rule), now):
                alarm.active = False
                stream.reset()
        for measure, threshold in self.thresholds.items():
            onset = threshold.breach()
            if onset and not any(alarm.key == ("threshold", measure, "") for alarm in active):
                alarm = Alarm(kind="threshold", measure=measure, onset=onset, limit=threshold.limit)
                alarm.before = onset.totals.mean
                cause = common_cause([failure for failure in threshold.failures if failure.run >= onset.run])
                self._raise(_measured(alarm, threshold.stream), cause, self.runs, now)
        self.detector.learn(in_incident=any(alarm.kind == "drop" for alarm in active))
        if active:
            self._resolve(now)

    def _check_silence(self, policy: Policy, now: float, listening_since: float, heard: bool) -> None:
        standing = [alarm for alarm in self._active() if alarm.kind == "no_data"]
        allowed = self.activity.allowed_silence(policy.silence, self.runs)
        if heard:
            self._withdraw(standing, "Runs are arriving again.", now)
        elif not standing and allowed and self.activity.silent_for(now, listening_since) >= allowed:
            onset = Mark(self.runs, self.activity.last, Totals())
            self._raise(Alarm(kind="no_data", measure="silence", onset=onset, limit=allowed), Cause(), self.runs, now)

    def _withdraw(self, alarms: list[Alarm], reason: str, now: float) -> None:
        if not alarms:
            return
        for alarm in alarms:
            alarm.active = False
        for incident in self._open():
            if not any(alarm.active for alarm in incident.alarms):
                incident.resolved_at, incident.resolution = now, reason

    def _resolve(self, now: float) -> None:
        for incident in self._open():
            if any(alarm.active for alarm in incident.alarms):
                continue
            if incident.clear_since is None:
                incident.clear_since = now
            if now - incident.clear_since >= incident.hold:
                incident.resolved_at, incident.resolution = now, "The latest runs are back to normal."
                self.relapses[incident.cause.rule or ""] = (now, incident.hold)


def _counted(run: ScoredRun, policy: Policy) -> tuple[Broken, ...]:
    return tuple(broken for broken in run.broken if broken[0] in policy.rules)


def _measured(alarm: Alarm, stream: Stream) -> Alarm:
    since = stream.totals.minus(alarm.onset.totals)
    alarm.after, alarm.runs, alarm.recovery = since.mean, since.n, Recovery(stream.totals)
    return alarm


def _news(incident: Incident, now: float, acknowledged: bool) -> Event | None:
    if incident.announced_at is None:
        return "opened"
    if incident.state == "resolved" or incident.critical_violations == incident.announced_violations:
        return None
    due = not acknowledged and now - incident.announced_at >= REMINDER_SECONDS
    return "continues" if due or not incident.announced_violations else None
