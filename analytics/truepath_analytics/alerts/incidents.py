"""An incident gathers every alarm that has one cause."""

from dataclasses import dataclass, field
from typing import Literal

from truepath_analytics.alerts.causes import Cause
from truepath_analytics.alerts.drops import SMALLEST_LIMIT
from truepath_analytics.alerts.policy import Measure
from truepath_analytics.alerts.streams import Mark, Recovery, Stream
from truepath_analytics.alerts.thresholds import FEWEST_RUNS

QUIET_SECONDS = 86_400.0
CRITICAL_QUIET_RUNS = 200

Kind = Literal["critical", "drop", "threshold", "no_data"]
KINDS: tuple[Kind, ...] = ("critical", "drop", "threshold", "no_data")  # the gravest first
Event = Literal["opened", "continues", "resolved"]


@dataclass(slots=True, kw_only=True)
class Alarm:
    """One test that has fired. Its rates are of bad things: violations, fidelity lost, failures or unknowns."""

    kind: Kind
    measure: Measure
    rule: str = ""  # the rule whose violations it counts
    onset: Mark
    recovery: Recovery | None = None
    before: float | None = None
    after: float | None = None
    runs: int = 0  # those that `after` is the mean of
    limit: float | None = None  # the stated threshold; seconds, for silence
    active: bool = True
    total: float = -1.0  # its stream's, when last looked at; then the time and the count at which that last grew
    last_failure_at: float = 0.0
    last_failure_n: int = 0

    @property
    def key(self) -> tuple[Kind, Measure, str]:
        return self.kind, self.measure, self.rule

    def has_recovered(self, stream: Stream, now: float) -> bool:
        """Take in what its stream has seen since the last call. While the fault lasts, `after` follows it."""
        if self.total != stream.total:
            self.total, self.last_failure_at, self.last_failure_n = stream.total, now, stream.n
        if now - self.last_failure_at >= QUIET_SECONDS and stream.n - self.last_failure_n >= FEWEST_RUNS:
            return True
        since = stream.totals.minus(self.onset.totals)
        if self.recovery is None:
            return since.n - self.runs >= max(CRITICAL_QUIET_RUNS, 8 / (self.after or 1.0))
        limit = stream.limit or SMALLEST_LIMIT
        if self.kind == "threshold":
            good, bad = limit / 5, limit
        else:
            # Back at the baseline, not merely better: told apart from a rate well below the incident's own.
            after = self.after or limit
            good, bad = limit, limit + max(limit / 4, min(0.6 * (after - limit), max(limit, 0.02, after / 8)))
        recovered = self.recovery.update(stream.totals, good, bad)
        if not self.recovery.evidence:
            self.after, self.runs = since.mean, since.n
        return recovered


@dataclass(slots=True, kw_only=True)
class Incident:
    id: str
    workflow: str
    cause: Cause
    alarms: list[Alarm] = field(default_factory=list)
    opened_at: float
    opened_run: int
    hold: float = 0.0  # how long its alarms must stay clear before it resolves
    clear_since: float | None = None
    resolved_at: float | None = None
    resolution: str = ""
    critical_violations: int = 0  # runs that broke a critical rule
    announced_at: float | None = None
    announced_violations: int = 0

    @property
    def state(self) -> Literal["open", "resolved"]:
        return "open" if self.resolved_at is None else "resolved"

    @property
    def lead(self) -> Alarm:
        """The alarm that describes it best."""
        return min(self.alarms, key=lambda alarm: KINDS.index(alarm.kind))

    @property
    def kind(self) -> Kind:
        return self.lead.kind

    @property
    def onset(self) -> float:
        return self.lead.onset.time

    def find(self, key: tuple[Kind, Measure, str]) -> Alarm | None:
        return next((alarm for alarm in self.alarms if alarm.key == key), None)

    def explains(self, alarm: Alarm, cause: Cause) -> bool:
        """Whether a new alarm is another sign of this incident."""
        if "no_data" in (alarm.kind, self.kind):
            return False
        # An unknown rule is not a broken one, so sharing its name shows nothing.
        same_sense = (alarm.measure == "unknown") == (self.lead.measure == "unknown")
        if same_sense and cause.rule is not None and cause.rule in self.cause.rules:
            return alarm.kind != "critical" or cause.rule == self.cause.rule
        measures = {other.measure for other in self.alarms if other.kind != "critical" and other.active}
        if alarm.kind == "critical" or not measures:
            return False
        if alarm.measure == "fidelity" and measures & {"fidelity", "violations"}:
            return True
        rate = max(alarm.after or 1.0, 1e-4)
        # When the whole score has fallen, a rule that has risen by about as much is one of many.
        score = self.find(("drop", "fidelity", ""))
        if alarm.kind == "drop" and score and score.active and score.before and score.after:
            in_step = max(alarm.before or 0.0, score.before) * score.after / score.before
            if rate <= 4 * in_step:
                return True
        # It may have begun before this incident opened: an onset is uncertain by some gaps between failures.
        return alarm.onset.run - 10 / rate <= self.opened_run
