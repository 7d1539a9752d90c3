"""Two stored versions compared, for the page and the API."""

from typing import TYPE_CHECKING

from starlette.background import BackgroundTasks

from truepath_analytics.runs.table import Selection
from truepath_console.recent import Answer, Recent
from truepath_console.services import Services
from truepath_console.sources import StoreSource, scored

if TYPE_CHECKING:
    from truepath_analytics.compare import Comparison

RUNS_COMPARED = 5_000


class Comparisons:
    def __init__(self, services: Services) -> None:
        self._services, self._recent = services, Recent["Comparison | None"](services.changes)

    def get(
        self, workflow: str, baseline: str, candidate: str, afterwards: BackgroundTasks, tolerance: float = 0.02
    ) -> Answer["Comparison | None"]:
        """Of the latest runs of each version. None if either has no run."""
        from truepath_analytics.observations import comparison_of  # kept out of the server's start-up

        source, template = StoreSource(self._services.database), self._services.library.templates.get(workflow)

        def work() -> "Comparison | None":
            old, new = (
                scored(source, template, Selection(workflow=workflow, version=version), RUNS_COMPARED)
                for version in (baseline, candidate)
            )
            return comparison_of(old, new, template, tolerance=tolerance) if old and new else None

        return self._recent.get((workflow, baseline, candidate, tolerance, template), work, afterwards)
