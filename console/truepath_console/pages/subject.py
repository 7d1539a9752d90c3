"""The workflow that a page is about."""

from typing import Any

from truepath_analytics.runs import trends
from truepath_analytics.runs.listing import versions
from truepath_collector.store.database import Database


def subject(database: Database, workflow: str, version: str = "") -> dict[str, Any]:
    """For the page's heading. With no workflow named, it is the busiest."""
    present = trends.presences(database)
    workflow = workflow or next(iter(present), "")
    known = versions(database, workflow) if workflow in present else []
    # The form sends the last workflow's version along with a new workflow.
    version = version if version in known else ""
    return {"workflow": workflow, "workflows": sorted(present), "version": version, "versions": known}
