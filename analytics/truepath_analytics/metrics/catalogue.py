"""Every metric. The dashboards build their queries from these, and a test keeps the docs in step."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    labels: tuple[str, ...]
    help: str

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")

    def __call__(self, value: float, *labels: str) -> "Sample":
        return Sample(self, tuple(zip(self.labels, labels, strict=True)), float(value))


class Sample(NamedTuple):
    metric: Metric
    labels: tuple[tuple[str, str], ...]
    value: float


CATALOGUE: list[Metric] = []


def _metric(name: str, labels: str, help: str) -> Metric:
    CATALOGUE.append(Metric(f"truepath_{name}", tuple(labels.split()), help))
    return CATALOGUE[-1]


RUNS = _metric("runs_total", "workflow verdict", "Closed runs: pass, fail, unknown, or none without a template.")
OUTCOMES = _metric("run_outcomes_total", "workflow outcome", "Closed runs: success, failure or unknown.")
FIDELITY = _metric("fidelity", "workflow", "Mean fidelity over the workflow's latest five minutes of traffic.")
POINTS = _metric("fidelity_points_total", "workflow", "The sum of the runs' fidelity.")
SCORED = _metric("fidelity_runs_total", "workflow", "Runs whose fidelity is known.")
DIMENSION_POINTS = _metric(
    "dimension_points_total", "workflow dimension", "The sum of the runs' scores in a dimension."
)
DIMENSION_SCORED = _metric("dimension_runs_total", "workflow dimension", "Runs that have a score in a dimension.")
CHECKS = _metric("rule_checks_total", "workflow rule step result", "Runs in which a rule was kept, broken or unknown.")
VIOLATIONS = _metric(
    "violations_total",
    "workflow rule agent root",
    "Violations by the agent blamed; root is true for a run's root cause.",
)
VIOLATIONS_SINCE = _metric(
    "violations_start_time_seconds", "workflow rule agent root", "When that count of violations rose from zero."
)

OBJECTIVE = _metric("fidelity_objective", "workflow", "The template's objective.")
RELIABILITY_THRESHOLD = _metric(
    "reliability_threshold", "workflow", "The lowest success rate that the template allows."
)
UNKNOWN_THRESHOLD = _metric("unknown_threshold", "workflow", "The highest share of unknown verdicts that it allows.")
BASELINE = _metric("fidelity_baseline", "workflow", "The mean fidelity that the drop detector has learnt.")
DETECTOR = _metric("detector_status", "workflow status", "1 for its status: learning, watching or unmonitorable.")

RELIABILITY = _metric(
    "reliability", "workflow bound", "The success rate: its estimate, and its interval's low and high."
)
CHAIN = _metric("chain_reliability", "workflow bound", "The Markov chain's chance of eventual success, likewise.")
PASS_HAT_K = _metric("pass_hat_k", "workflow k", "The chance that k attempts at a task all succeed, for k up to 8.")
AUDIT = _metric("reliability_audit", "workflow verdict", "1 for the chain's audit: pass, fail or inconclusive.")
REPRODUCIBILITY = _metric("reproducibility", "workflow", "How alike repeated runs of a task are, from 0 to 1.")
REPRODUCIBILITY_PART = _metric("reproducibility_part", "workflow part", "The same for sequence, arguments and output.")

INCIDENTS_OPEN = _metric("incidents_open", "workflow kind", "Open incidents.")
INCIDENTS_OPENED = _metric("incidents_total", "workflow", "Incidents ever opened.")
INCIDENT = _metric("incident", "workflow incident kind rule agent", "1 for each kind of alarm in each open incident.")
UNPAGED = _metric(
    "incident_unpaged", "workflow incident rule agent", "1 for each open incident that Truepath cannot tell anyone of."
)
OUTBOX = _metric("notifications_waiting", "", "Notifications not yet delivered to every destination.")

UP = _metric("up", "", "1 while the server runs.")
SPANS = _metric("spans_received_total", "", "Spans received since this process started.")
SPANS_REJECTED = _metric("spans_rejected_total", "", "Spans lost because their ids were invalid.")
REQUESTS_REFUSED = _metric(
    "requests_refused_total", "reason", "OTLP requests refused: invalid ones are lost, deferred ones are sent again."
)
LAG = _metric("scoring_lag_seconds", "", "How long the latest spans waited to be scored.")
JOB_FAILING = _metric("jobs_failing", "", "Scheduled jobs whose last turn failed.")
TEMPLATE_ERRORS = _metric("template_errors", "", "Template files whose latest edit does not load.")
