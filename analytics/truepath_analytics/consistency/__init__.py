"""Whether an agent behaves the same way twice on the same task."""

from truepath_analytics.consistency.analysis import Consistency, analyse_consistency
from truepath_analytics.consistency.attempts import Attempt, Divergence, fingerprints, first_divergence
from truepath_analytics.consistency.outputs import load_embedder, output_similarity
from truepath_analytics.consistency.paths import sequence_consistency
from truepath_analytics.consistency.tasks import TaskConsistency, Weights, task_consistency

__all__ = [
    "Attempt",
    "Consistency",
    "Divergence",
    "TaskConsistency",
    "Weights",
    "analyse_consistency",
    "fingerprints",
    "first_divergence",
    "load_embedder",
    "output_similarity",
    "sequence_consistency",
    "task_consistency",
]
