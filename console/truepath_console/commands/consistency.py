from typing import Annotated

import typer

from truepath_console import file_options, options


def consistency(
    files: options.Files = None,
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    version: options.Version = "",
    latest: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the latest N runs.")] = None,
    task: Annotated[str, typer.Option(metavar="ID", help="One task, in detail.")] = "",
    between: Annotated[
        tuple[str, str] | None, typer.Option(metavar="RUN RUN", help="Only where these two runs first part.")
    ] = None,
    show: Annotated[int, typer.Option(metavar="N", min=0, help="How many tasks to list, least stable first.")] = 10,
    weights: Annotated[
        tuple[float, float, float, float],
        typer.Option(metavar="W W W W", help="Of the score's parts: sequence, position, arguments, output."),
    ] = (0.3, 0.3, 0.2, 0.2),
    embeddings: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Compare outputs with a sentence-transformers model too.")
    ] = None,
    as_json: options.Json = False,
    conventions: options.Conventions = None,
    columns: file_options.Columns = None,
    time_format: file_options.TimeFormat = "",
    time_zone: file_options.TimeZone = "UTC",
) -> None:
    """Whether runs of one task, or with one input, behave the same way."""
    from truepath_analytics.consistency import Weights, analyse_consistency, load_embedder
    from truepath_analytics.consistency.analysis import task_key
    from truepath_analytics.observations import attempts_of
    from truepath_analytics.runs.table import Selection
    from truepath_collector.conventions import load_conventions
    from truepath_collector.errors import UserError
    from truepath_console.reports import terminal
    from truepath_console.reports.consistency import divergence_of, print_divergence, print_report, print_task
    from truepath_console.sources import open_source

    parts, embed = Weights(*weights), load_embedder(embeddings) if embeddings else None
    read_options = file_options.read_options(columns, time_format, time_zone)
    with open_source(
        files, server, data, options=read_options, conventions=load_conventions(conventions or ())
    ) as source:
        if between:
            found = {run.id: run for _, run in source.named(between) if run}
            if missing := [name for name in between if name not in found]:
                raise UserError(f"No run has the id {missing[0]!r}.")
            parted = divergence_of(found[between[0]], found[between[1]])
            (terminal.print_json if as_json else print_divergence)(parted)
            return
        selection = Selection(workflow=workflow, version=version, task_id="" if task.startswith("input:") else task)
        attempts = attempts_of(source.runs(selection, latest=latest))
    if task:
        attempts = [attempt for attempt in attempts if task_key(attempt.task_id, attempt.input) == task]
    if not attempts:
        asked = " of that workflow, version or task" if workflow or version or task else ""
        raise UserError(f"There are no finished runs{asked}.")
    report = analyse_consistency(attempts, weights=parts, embed=embed)
    if as_json:
        terminal.print_json(report)
    elif task and report.tasks:
        for each in report.tasks:
            print_task(each)
    else:
        print_report(report, show)
