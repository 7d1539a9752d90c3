from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truepath_console import file_options, options

if TYPE_CHECKING:
    from collections.abc import Sequence

    from truepath_analytics.fidelity import Template
    from truepath_analytics.runs.summary import RunSummary
    from truepath_console.sources import Source

_EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}


def compare(
    baseline: Annotated[str, typer.Argument(help="A trace file or folder, or else a stored version.")],
    candidate: Annotated[str, typer.Argument(help="Likewise, for the version on trial.")],
    template: Annotated[
        Path | None,
        typer.Option("--template", "-t", metavar="FILE", help="Scores both. Default: the store's own, if any."),
    ] = None,
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    latest: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the latest N runs of each.")] = None,
    tolerance: Annotated[float, typer.Option(metavar="DROP", help="How much worse a measure may be.")] = 0.02,
    confidence: Annotated[float, typer.Option(metavar="LEVEL", help="Of a pass or a fail.")] = 0.95,
    k: Annotated[int | None, typer.Option("--k", metavar="K", help="For pass^k. Default: the trials, up to 4.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML here.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary here.")] = None,
    as_json: options.Json = False,
    conventions: options.Conventions = None,
    columns: file_options.Columns = None,
    time_format: file_options.TimeFormat = "",
    time_zone: file_options.TimeZone = "UTC",
) -> None:
    """Is the candidate as good as the baseline? Exits with 1 if not, and with 3 if it is too soon to say."""
    from contextlib import ExitStack

    from truepath_analytics.fidelity import load_template
    from truepath_analytics.observations import comparison_of
    from truepath_collector.conventions import load_conventions
    from truepath_collector.errors import UserError
    from truepath_console.reports import comparison, terminal
    from truepath_console.sources import open_source

    rules, table = load_template(template) if template else None, load_conventions(conventions or ())
    read_options = file_options.read_options(columns, time_format, time_zone)
    if not baseline or not candidate:
        raise UserError("The baseline and the candidate each need a name: a file, a folder or a stored version.")
    sides: dict[str, Sequence[RunSummary]] = {}
    if versions := [name for name in (baseline, candidate) if not Path(name).exists()]:
        with ExitStack() as stack:
            try:
                store = stack.enter_context(open_source(None, server, data))
            except UserError as error:
                raise UserError(f"{versions[0]!r} is not a file, and cannot be a stored version: {error}") from None
            name = workflow or (
                rules.name if rules and rules.name in store.workflows() else _only_workflow(store, versions[0])
            )
            rules = rules or store.template(name)
            sides = {version: _runs(store, rules, name, version, latest) for version in versions}
    for path in dict.fromkeys((baseline, candidate)):
        if path not in sides:
            with open_source([Path(path)], template=rules, options=read_options, conventions=table) as source:
                sides[path] = _runs(source, rules, workflow, "", latest)
        if not sides[path]:
            raise UserError(
                f"{path!r} is not a file, and the store has no run of that version."
                if path in versions
                else f"{path} has no runs{' of that workflow' if workflow else ''}."
            )
        if len(names := sorted({run.workflow for run in sides[path]})) > 1:
            raise UserError(
                f"{path} holds several workflows. Choose one with --workflow: {', '.join(map(repr, names[:10]))}."
            )

    result = comparison_of(sides[baseline], sides[candidate], rules, tolerance=tolerance, confidence=confidence, k=k)
    if as_json:
        terminal.print_json(result)
    else:
        comparison.print_report(result, baseline, candidate)
    comparison.write_reports(result, baseline, candidate, junit, markdown)
    raise typer.Exit(_EXIT_STATUS[result.verdict])


def _runs(
    source: "Source", template: "Template | None", workflow: str, version: str, latest: int | None
) -> "Sequence[RunSummary]":
    from truepath_analytics.runs.table import Selection
    from truepath_console.sources import scored

    return scored(source, template, Selection(workflow=workflow, version=version), latest)


def _only_workflow(store: "Source", version: str) -> str:
    from truepath_analytics.runs.table import Selection
    from truepath_collector.errors import UserError

    names = [name for name in store.workflows() if store.summaries(Selection(workflow=name, version=version), 1)]
    if not names:
        raise UserError(f"{version!r} is not a file, and the store has no run of that version.")
    if len(names) > 1:
        listed = ", ".join(map(repr, names[:10]))
        raise UserError(f"Several workflows have the version {version!r}. Choose one with --workflow: {listed}.")
    return names[0]
