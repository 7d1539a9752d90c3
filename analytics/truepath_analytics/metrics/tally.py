"""A workflow's counters. They are saved with the alerts' cursor, so each run counts once, across restarts too."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from pydantic import TypeAdapter

from truepath_analytics.alerts.feed import ClosedRun
from truepath_analytics.alerts.watch import Watch
from truepath_analytics.fidelity import DIMENSIONS

TALLY = "tally"
OTHER = "other"
MAX_WORKFLOWS, MAX_AGENTS, MAX_VIOLATION_SERIES, MAX_RULES = 200, 50, 500, 500
RECENT_SECONDS, CHECKPOINT_SECONDS = 300.0, 10.0


@dataclass(slots=True)
class Blame:
    """How often one agent broke one rule."""

    rule: str
    agent: str
    root: bool
    since: float
    count: int = 0


@dataclass(slots=True)
class Tally:
    verdicts: dict[str, int] = field(default_factory=dict)
    outcomes: dict[str, int] = field(default_factory=dict)
    scores: dict[str, tuple[int, float]] = field(default_factory=dict)  # "fidelity" or a dimension → runs, points
    checks: dict[str, dict[str, int]] = field(default_factory=dict)  # rule → result → runs
    blames: list[Blame] = field(default_factory=list)
    checkpoints: list[tuple[float, int, float]] = field(default_factory=list)  # a time, and the fidelity totals then
    status: str = ""
    baseline: float | None = None
    baseline_runs: int = 0
    incidents: int = 0
    notified: bool = False  # whether the process that watches the workflow has anywhere to send alerts

    @property
    def recent_fidelity(self) -> float | None:
        runs, points = self.scores.get("fidelity", (0, 0.0))
        _, earlier_runs, earlier_points = self.checkpoints[0] if self.checkpoints else (0.0, 0, 0.0)
        return round((points - earlier_points) / (runs - earlier_runs), 9) if runs > earlier_runs else None

    def add(self, runs: Sequence[ClosedRun], now: float) -> None:
        self.checkpoints = [point for point in self.checkpoints if now - point[0] <= RECENT_SECONDS]
        if not self.checkpoints or now - self.checkpoints[-1][0] >= CHECKPOINT_SECONDS:
            self.checkpoints.append((now, *self.scores.get("fidelity", (0, 0.0))))
        for counts, name in ((self.verdicts, "verdict"), (self.outcomes, "outcome")):
            for value, count in Counter(map(attrgetter(name), runs)).items():
                counts[value] = counts.get(value, 0) + count
        for name in ("fidelity", *DIMENSIONS):
            column = name if name == "fidelity" else f"{name}_score"
            if known := [score for score in map(attrgetter(column), runs) if score is not None]:
                scored, points = self.scores.get(name, (0, 0.0))
                self.scores[name] = scored + len(known), points + sum(known)
        for result in ("kept", "unknown"):
            for rules, count in Counter(map(attrgetter(result), runs)).items():
                self._count_checks(rules, result, count)
        for broken, count in Counter(map(attrgetter("broken"), runs)).items():
            self._count_checks(tuple(dict.fromkeys(rule for rule, _, _ in broken)), "broken", count)
            for place, (rule, agent, _) in enumerate(broken):
                self._blame(rule, agent, place == 0, now).count += count

    def note(self, watch: Watch, notified: bool) -> None:
        """Copy what metrics show of the watch, which is far larger to read."""
        score = watch.detector.score
        self.status = score.status if watch.detector.rules else ""
        self.baseline = None if score.usual is None else 1 - score.usual
        self.baseline_runs, self.incidents, self.notified = score.reference.n, watch.opened, notified

    def _count_checks(self, rules: tuple[str, ...], result: str, count: int) -> None:
        for rule in rules:
            counts = self.checks.setdefault(rule if rule in self.checks or len(self.checks) < MAX_RULES else OTHER, {})
            counts[result] = counts.get(result, 0) + count

    def _blame(self, rule: str, agent: str, root: bool, now: float) -> Blame:
        agents = {blame.agent for blame in self.blames}
        if agent not in agents and len(agents) >= MAX_AGENTS:
            agent = OTHER
        for blame in self.blames:
            if (blame.rule, blame.agent, blame.root) == (rule, agent, root):
                return blame
        if len(self.blames) >= MAX_VIOLATION_SERIES and (rule, agent) != (OTHER, OTHER):
            return self._blame(OTHER, OTHER, root, now)
        self.blames.append(Blame(rule, agent, root, now))
        return self.blames[-1]


TALLIES = TypeAdapter(Tally)
