"""Whether a new version is as good as the old one."""

from truepath_analytics.compare.gate import Comparison, Measure, compare_versions
from truepath_analytics.compare.measures import Trial

__all__ = ["Comparison", "Measure", "Trial", "compare_versions"]
