"""A task that fails the same way again and again is one piece of evidence, not many."""

from dataclasses import dataclass, field

from truepath_analytics.alerts.causes import Failure
from truepath_analytics.alerts.policy import ScoredRun

SECONDS, TASKS = 300.0, 200
GROUP, GROUP_IN_INCIDENT = 50, 5


@dataclass(slots=True)
class Retries:
    # Each task whose last run failed → the rules broken, since when, and in how many runs.
    tasks: dict[str, tuple[str, float, int]] = field(default_factory=dict)

    def expire(self, now: float) -> None:
        self.tasks = {task: group for task, group in self.tasks.items() if now - group[1] < SECONDS}

    def is_retry(self, run: ScoredRun, failure: Failure, now: float, in_incident: bool) -> bool:
        largest = GROUP
        if in_incident:
            # A few tasks that keep failing must not pass for a recovery. Nobody retries a run that succeeded.
            largest = 1 if run.outcome == "success" else GROUP_IN_INCIDENT
        rules = " ".join(rule for rule, _, _ in failure.broken)
        earlier, since, count = self.tasks.pop(run.task_id, ("", now, largest))
        repeated = earlier == rules and count < largest
        self.tasks[run.task_id] = (rules, since, count + 1) if repeated else (rules, now, 1)
        if len(self.tasks) > TASKS:
            del self.tasks[next(iter(self.tasks))]
        return repeated
