from pathlib import Path
from typing import Annotated

import typer

from truepath_console import file_options, options


def check(
    template: Annotated[Path, typer.Option("--template", "-t", metavar="FILE", help="The process to hold runs to.")],
    files: options.Files = None,
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    version: options.Version = "",
    show: Annotated[int, typer.Option(metavar="N", min=0, help="How many runs to explain, worst first.")] = 20,
    as_json: options.Json = False,
    conventions: options.Conventions = None,
    columns: file_options.Columns = None,
    time_format: file_options.TimeFormat = "",
    time_zone: file_options.TimeZone = "UTC",
) -> None:
    """Score runs against a template. Exits with 1 if any run fails."""
    from truepath_analytics.fidelity import load_template
    from truepath_analytics.runs.table import Selection
    from truepath_collector.conventions import load_conventions
    from truepath_collector.errors import UserError
    from truepath_console.reports import fidelity, terminal
    from truepath_console.sources import open_source, selection_for

    rules, table = load_template(template), load_conventions(conventions or ())
    read_options = file_options.read_options(columns, time_format, time_zone)
    with open_source(files, server, data, template=rules, options=read_options, conventions=table) as source:
        selection = selection_for(source, rules, Selection(workflow=workflow, version=version))
        whole = not workflow and not version and len(source.workflows()) == 1
        report = fidelity.check_runs(source, rules, selection, spans=source.count_spans() if whole else None)
    if not report.runs:
        raise UserError("There is no run to check: no span shows a workflow, an agent or a step that was asked for.")
    for warning in report.warnings:
        terminal.warn(warning)
    if as_json:
        terminal.print_json(fidelity.as_json(report))
    else:
        fidelity.print_report(report, show)
    raise typer.Exit(1 if report.totals.overall.verdicts["fail"] else 0)
