"""Runs for the statistics: from any source, and all scored by one template."""

from collections.abc import Sequence
from dataclasses import replace

from truepath_analytics.fidelity import Template, parse_template
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.summary import RunSummary
from truepath_analytics.runs.table import Selection
from truepath_collector.store.documents import Documents
from truepath_console.sources import Source, StoreSource, graded, selection_for


def scored(source: Source, template: Template | None, selection: Selection, latest: int | None) -> Sequence[RunSummary]:
    if template:
        selection = selection_for(source, template, selection)
    runs = source.summaries(selection, latest)
    if not template or all(run.template_version == template.version for run in runs):
        return runs
    wanted = {run.id for run in runs}
    window = replace(selection, since_ns=min(run.end_ns for run in runs))
    return [run for run in graded(source, template, window) if run.id in wanted]


def template_in_force(source: Source, workflow: str) -> Template | None:
    if isinstance(source, StoreSource):
        return Library.last_in_force(Documents(source.database)).templates.get(workflow)
    from truepath_console.remote import ServerSource

    assert isinstance(source, ServerSource)
    text = source.json("GET", "/api/compare/template", params={"workflow": workflow})
    return parse_template(text, f"the template of {workflow}") if text else None
