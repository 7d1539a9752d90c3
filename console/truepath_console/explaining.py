"""A stored run in full, with the words behind its score."""

from dataclasses import dataclass

from truepath_analytics.fidelity import Score, Scorer
from truepath_analytics.runs.assembly import Assembly
from truepath_analytics.runs.reading import Detail, detail_for
from truepath_analytics.runs.summary import RunSummary
from truepath_console.services import Services


@dataclass(frozen=True)
class Explained:
    summary: RunSummary
    assembly: Assembly | None  # None if the run is too large, or its spans are gone
    scorer: Scorer | None  # of the template version that scored it
    score: Score | None


def explain(services: Services, run_id: str, detail: Detail = Detail.FACTS) -> Explained | None:
    """Only figures are stored. The words are worked out again here, by the template version that gave the figures."""
    if (summary := services.runs.summary(run_id)) is None:
        return None
    scorer = services.library.scorer_of(summary.workflow, summary.template_version, services.documents)
    assembly = next(services.runs.assemblies([summary], max(detail, detail_for(scorer)) if scorer else detail), None)
    if not assembly or not scorer:
        return Explained(summary, assembly, scorer, None)
    judgements = services.scoring.judgements([run_id]).get(run_id) if scorer.judged else None
    return Explained(summary, assembly, scorer, scorer.score(assembly.run, judgements))
