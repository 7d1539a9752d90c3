from pathlib import Path
from typing import Annotated

import typer

from truepath_console import file_options, options

app = typer.Typer(help="Check a template, and see what an edit would change.", no_args_is_help=True)


@app.command()
def validate(
    templates: Annotated[list[Path], typer.Argument(help="Template files, or folders of them.")],
    as_json: options.Json = False,
) -> None:
    """Load templates and list their rules. Exits with 2 if one does not load."""
    from truepath_analytics.fidelity import Template, load_template
    from truepath_collector.errors import InputError
    from truepath_console.reports import terminal

    loaded: dict[Path, Template] = {}
    for given in templates:
        if not (paths := sorted(given.glob("[!.]*.y*ml")) if given.is_dir() else [given]):
            raise InputError(given, None, "this folder has no .yaml file")
        loaded |= {path: load_template(path) for path in paths}
    if as_json:
        keys = ("id", "dimension", "severity", "weight")
        terminal.print_json(
            [
                {"file": path, "name": each.name, "version": each.version}
                | {"rules": [{key: getattr(rule, key) for key in keys} for rule in each.rules]}
                for path, each in loaded.items()
            ]
        )
        return
    for path, each in loaded.items():
        terminal.say(f"{path}: {each.name}, version {each.version}, {terminal.counted(len(each.rules), 'rule')}")
        if len(loaded) == 1 and each.rules:
            rows = ((rule.id, rule.dimension, rule.severity) for rule in each.rules)
            terminal.print_table(("rule", "dimension", "severity"), rows)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a template, for editors."""
    import json

    from truepath_analytics.fidelity import json_schema

    print(json.dumps(json_schema(), indent=2))


@app.command()
def preview(
    template: Annotated[Path, typer.Argument(help="The edited template.")],
    files: options.Files = None,
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The template to compare with. Default: the stored scores.")
    ] = None,
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    version: options.Version = "",
    latest: Annotated[int, typer.Option(metavar="N", min=1, help="Try at most this many runs.")] = 10_000,
    show: Annotated[int, typer.Option(metavar="N", min=0, help="How many runs of each kind to list.")] = 10,
    as_json: options.Json = False,
    conventions: options.Conventions = None,
    columns: file_options.Columns = None,
    time_format: file_options.TimeFormat = "",
    time_zone: file_options.TimeZone = "UTC",
) -> None:
    """List the runs that an edited template would newly pass or fail. Nothing stored changes."""
    from truepath_analytics.fidelity import Scorer, load_template
    from truepath_analytics.runs.table import Selection
    from truepath_collector.conventions import load_conventions
    from truepath_collector.errors import UserError
    from truepath_console.reports import preview as report
    from truepath_console.reports import terminal
    from truepath_console.sources import open_source, selection_for

    edited, current = load_template(template), Scorer(load_template(against)) if against else None
    if files and not current:
        raise UserError("Files hold no scores to compare with. Name the current template with --against.")
    read_options = file_options.read_options(columns, time_format, time_zone)
    table = load_conventions(conventions or ())
    with open_source(files, server, data, template=edited, options=read_options, conventions=table) as source:
        selection = selection_for(source, edited, Selection(workflow=workflow, version=version))
        result = report.preview_runs(source, Scorer(edited), current, selection, latest)
    if not result.runs:
        raise UserError(f"There is no run of {workflow or edited.name!r} to try it on.")
    if as_json:
        terminal.print_json({"template_version": edited.version} | report.as_json(result))
    else:
        report.print_preview(result, show, limited=result.runs == latest)
