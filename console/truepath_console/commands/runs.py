from typing import Annotated

import typer

from truepath_console import file_options, options

_STEPS_WIDTH = 100


def runs(
    files: options.Files = None,
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    version: options.Version = "",
    latest: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the N runs that ended last.")] = None,
    as_json: options.Json = False,
    conventions: options.Conventions = None,
    columns: file_options.Columns = None,
    time_format: file_options.TimeFormat = "",
    time_zone: file_options.TimeZone = "UTC",
) -> None:
    """List the runs that the spans make up."""
    from textwrap import shorten

    from truepath_analytics.runs.table import Selection
    from truepath_collector.conventions import load_conventions
    from truepath_console.reports.entries import run_entry
    from truepath_console.reports.terminal import LongList, counted, print_table, say
    from truepath_console.sources import open_source

    read_options, table = (
        file_options.read_options(columns, time_format, time_zone),
        load_conventions(conventions or ()),
    )
    selection = Selection(workflow=workflow, version=version, plumbing=True)
    with open_source(files, server, data, options=read_options, conventions=table) as source:
        if as_json:
            with LongList() as entries:
                totals = {"runs": 0, "spans": 0}
                for summary, whole in source.paired(selection, latest=latest):
                    entries.add(run_entry(summary, whole))
                    totals = {"runs": totals["runs"] + 1, "spans": totals["spans"] + summary.spans}
                entries.print_between({"summary": totals}, "runs", {})
            return
        summaries = source.summaries(selection, latest)
    spans = sum(summary.spans for summary in summaries)
    rows = []
    for run in summaries:
        steps = " → ".join(name if ok else f"{name} (failed)" for name, ok in zip(run.steps, run.step_ok, strict=True))
        outcome = run.outcome if run.state == "closed" else run.state.replace("_", " ")
        rows.append(
            (run.id, run.workflow, outcome, ", ".join(run.agents), shorten(steps, _STEPS_WIDTH, placeholder=" …"))
        )
    if rows:
        print_table(("run", "workflow", "outcome", "agents", "steps"), rows)
        say()
    say(f"{counted(len(summaries), 'run')} from {counted(spans, 'span')}.")
