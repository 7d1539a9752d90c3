"""PromQL over the catalogue.

A workflow's metrics come from the store, so several servers, or a scrape beside a push, report the same numbers. Each
query takes their maximum before it sums.
"""

from dataclasses import dataclass

from truepath_analytics.metrics import catalogue as m
from truepath_analytics.metrics.catalogue import Metric


@dataclass(frozen=True, slots=True)
class Queries:
    where: str  # a label matcher that every query takes
    window: str

    def series(self, metric: Metric, also: str = "") -> str:
        matchers = ",".join(filter(None, (self.where, also)))
        return f"{metric.name}{{{matchers}}}" if matchers else metric.name

    def gauge(self, metric: Metric, also: str = "") -> str:
        return _once(metric, self.series(metric, also))

    def rate(self, metric: Metric, by: str, also: str = "") -> str:
        return f"sum by ({by}) ({_once(metric, f'rate({self.series(metric, also)}[{self.window}])')})"

    def ratio(self, part: Metric, whole: Metric, by: str, part_only: str = "", whole_only: str = "") -> str:
        return f"{self.rate(part, by, part_only)} / ({self.rate(whole, by, whole_only)} > 0)"

    def fidelity(self) -> str:
        return self.ratio(m.POINTS, m.SCORED, "workflow")

    def success_rate(self) -> str:
        return self.ratio(m.OUTCOMES, m.OUTCOMES, "workflow", 'outcome="success"', 'outcome!="unknown"')

    def unknown_share(self) -> str:
        return self.ratio(m.RUNS, m.RUNS, "workflow", 'verdict="unknown"')

    def broken_share(self, by: str) -> str:
        return self.ratio(m.CHECKS, m.CHECKS, by, 'result="broken"', 'result!="unknown"')

    def violations_in_range(self, by: str, also: str = "") -> str:
        """Exact counts. increase() would miss all of a series' first sample, and so every one-off violation."""
        counts, since = (f"{self.series(metric, also)}[$__range]" for metric in (m.VIOLATIONS, m.VIOLATIONS_SINCE))
        older = f"(last_over_time({since}) < bool time() - $__range_s)"
        grown = f"max_over_time({counts}) - min_over_time({counts}) * {older}"
        return f"sum by ({by}) ({_once(m.VIOLATIONS, grown)}) > 0"


def _once(metric: Metric, expression: str) -> str:
    return f"max by ({', '.join(metric.labels)}) ({expression})"
