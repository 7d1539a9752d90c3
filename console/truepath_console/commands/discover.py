from pathlib import Path
from typing import Annotated

import typer

from truepath_console import file_options, options


def discover(
    files: options.Files = None,
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    version: options.Version = "",
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file to write.")] = None,
    noise: Annotated[
        float, typer.Option(metavar="SHARE", min=0, max=0.2, help="The share of runs that may break a true rule.")
    ] = 0.05,
    latest: Annotated[int, typer.Option(metavar="N", min=1, help="Learn from at most this many runs.")] = 5000,
    as_json: options.Json = False,
    conventions: options.Conventions = None,
    columns: file_options.Columns = None,
    time_format: file_options.TimeFormat = "",
    time_zone: file_options.TimeZone = "UTC",
) -> None:
    """Draft a template from what successful runs did, each rule with its support."""
    from dataclasses import replace

    from truepath_analytics import fidelity
    from truepath_analytics.runs.table import Selection
    from truepath_collector.conventions import load_conventions
    from truepath_collector.errors import InputError, UserError
    from truepath_console.reports import terminal
    from truepath_console.sources import open_source

    if output and output.exists():
        raise InputError(output, None, "it already exists, and a draft never replaces a file")
    read_options = file_options.read_options(columns, time_format, time_zone)
    table = load_conventions(conventions or ())
    with open_source(files, server, data, options=read_options, conventions=table) as source:
        workflows = source.workflows()
        if workflow not in workflows and (len(workflows) > 1 or (workflow and not files)):
            names = ", ".join(map(repr, list(workflows)[:10])) or "there is none yet"
            raise UserError(f"A template is for one workflow. Choose it with --workflow: {names}.")
        selection = Selection(workflow=workflow if workflow in workflows else "", version=version, state="closed")
        runs = list(source.runs(replace(selection, outcome="success"), latest=latest))
        text = fidelity.discover(runs or source.runs(selection, latest=latest), workflow, noise)
    template = fidelity.parse_template(text)
    if output:
        try:
            output.write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(output, None, error.strerror or str(error)) from None
    if as_json:
        terminal.print_json({"name": template.name, "rules": [rule.id for rule in template.rules], "template": text})
    elif output:
        terminal.say(f"Wrote {terminal.counted(len(template.rules), 'rule')} to {output}. Review them before use.")
    else:
        for line in text.split("\n")[:-1]:
            terminal.say(line)
