from pathlib import Path
from typing import Annotated, Any

import typer

from truepath_console import file_options, options

_GATE = "Thresholds and reports"
_RUNS_LISTED = 500


def _share(help: str) -> Any:
    return typer.Option(metavar="0..1", min=0, max=1, help=help, rich_help_panel=_GATE)


def _report(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help, rich_help_panel=_GATE)


def check(
    template: Annotated[Path, typer.Option("--template", "-t", metavar="FILE", help="The process to hold runs to.")],
    files: options.Files = None,
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    version: options.Version = "",
    show: Annotated[int, typer.Option(metavar="N", min=0, help="How many runs to explain, worst first.")] = 20,
    as_json: options.Json = False,
    min_fidelity: Annotated[float | None, _share("Hold the mean to this, instead of failing on any run.")] = None,
    max_failing: Annotated[float | None, _share("The share of runs that may fail.")] = None,
    max_unknown: Annotated[float | None, _share("The share of runs whose verdict may be unknown.")] = None,
    junit: Annotated[Path | None, _report("Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, _report("Write a Markdown summary.")] = None,
    html: Annotated[Path | None, _report("Write the report as one HTML file.")] = None,
    conventions: options.Conventions = None,
    columns: file_options.Columns = None,
    time_format: file_options.TimeFormat = "",
    time_zone: file_options.TimeZone = "UTC",
) -> None:
    """Score runs against a template. Exits with 1 if any run fails, or a threshold is missed."""
    from truepath_analytics.fidelity import load_template
    from truepath_analytics.runs.table import Selection
    from truepath_collector.conventions import load_conventions
    from truepath_collector.errors import UserError
    from truepath_console.reports import fidelity, terminal, thresholds
    from truepath_console.sources import open_source, selection_for

    rules, table = load_template(template), load_conventions(conventions or ())
    read_options = file_options.read_options(columns, time_format, time_zone)
    limits = thresholds.Thresholds(min_fidelity=min_fidelity, max_failing=max_failing, max_unknown=max_unknown)
    with terminal.LongList() as entries:
        with open_source(files, server, data, template=rules, options=read_options, conventions=table) as source:
            selection = selection_for(source, rules, Selection(workflow=workflow, version=version))
            whole = not workflow and not version and len(source.workflows()) == 1
            report = fidelity.check_runs(
                source,
                rules,
                selection,
                spans=source.count_spans() if whole else None,
                show=show,
                listed=_RUNS_LISTED if html else 0,
                on_entry=entries.add if as_json else None,
            )
        if not report.kinds:
            raise UserError(
                "There is no run to check: no span shows a workflow, an agent or a step that was asked for."
            )
        for warning in report.warnings:
            terminal.warn(warning)
        cases = thresholds.judge(report, limits)
        thresholds.write_reports(report, cases, junit, markdown)
        if html:
            from truepath_console.pages.files import write_check

            write_check(html, report)
        if as_json:
            checks = [case._asdict() for case in cases]
            entries.print_between({"summary": fidelity.summary_entry(report)}, "runs", {"checks": checks})
        else:
            fidelity.print_report(report)
            for case in cases:
                if limits != thresholds.Thresholds() or case.status == "inconclusive":
                    terminal.say(f"{case.status.upper()}  {case.message}")
    raise typer.Exit(thresholds.exit_status(cases))
