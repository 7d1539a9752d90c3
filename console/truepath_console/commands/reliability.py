from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from truepath_console import file_options, options

if TYPE_CHECKING:
    from collections.abc import Iterable

    from truepath_analytics.runs.model import Run


def _asks(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Questions")


def _tries(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="What if")


def _method(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Method")


def reliability(
    files: options.Files = None,
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    version: options.Version = "",
    model: Annotated[str, typer.Option(metavar="NAME", help="Only the runs that mostly called this model.")] = "",
    latest: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the latest N runs.")] = None,
    success: Annotated[
        Literal["outcome", "fidelity", "both"],
        typer.Option(help="Success is the outcome, a passing fidelity verdict, or both."),
    ] = "outcome",
    template: Annotated[Path | None, typer.Option("--template", "-t", metavar="FILE", help="For verdicts.")] = None,
    as_json: options.Json = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as one HTML file.")] = None,
    within: Annotated[int, _asks("--within", "STEPS", "The chance of success within this many steps.")] = 20,
    target: Annotated[float | None, _asks("--target", "CHANCE", "The step budget for this chance.")] = None,
    ks: Annotated[list[int] | None, _asks("--k", "K", "pass^k and pass@k for this k too.")] = None,
    transition: Annotated[list[str] | None, _tries("--transition", "'A -> B = CHANCE'", "Set a transition.")] = None,
    avoid: Annotated[list[str] | None, _tries("--avoid", "'A [-> B]'", "Keep runs out of A, or go to B.")] = None,
    retry: Annotated[list[str] | None, _tries("--retry", "STATE", "Retry once where it ends in failure.")] = None,
    fallback: Annotated[list[str] | None, _tries("--fallback", "STATE=CHANCE", "Rescue its failures.")] = None,
    step_limit: Annotated[int | None, _tries("--step-limit", "STEPS", "Lift the limit that stopped runs.")] = None,
    method: Annotated[Literal["corrected", "paper"], _method("Ours, or TraceToChain's as published.")] = "corrected",
    states: Annotated[Literal["names", "features"], _method("Step names, or clusters of features.")] = "names",
    encoder: Annotated[str | None, _method("Cluster on a function of each call.", "MODULE:FUNCTION")] = None,
    intervals: Annotated[Literal["dirichlet", "bootstrap"] | None, _method("Default: bootstrap for repeats.")] = None,
    tolerance: Annotated[float, _method("The error in the curve that the audit accepts.", "GAP")] = 0.02,
    seed: Annotated[int, typer.Option(min=0, help="For the random draws.", rich_help_panel="Method")] = 0,
    conventions: options.Conventions = None,
    columns: file_options.Columns = None,
    time_format: file_options.TimeFormat = "",
    time_zone: file_options.TimeZone = "UTC",
) -> None:
    """How likely runs are to succeed, within how many steps and how many times in a row, and what to fix first."""
    from truepath_analytics.fidelity import load_template
    from truepath_analytics.observations import reliability_inputs
    from truepath_analytics.reliability import analyse_reliability
    from truepath_analytics.runs.table import Selection
    from truepath_collector.conventions import load_conventions
    from truepath_collector.errors import UserError
    from truepath_console.edits import parse_edits
    from truepath_console.reports import terminal
    from truepath_console.reports.reliability import print_report
    from truepath_console.sources import open_source, scored, selection_for

    edits = parse_edits(transition, avoid, retry, fallback)
    rules, table = load_template(template) if template else None, load_conventions(conventions or ())
    read_options = file_options.read_options(columns, time_format, time_zone)
    with open_source(files, server, data, template=rules, options=read_options, conventions=table) as source:
        selection = Selection(workflow=workflow, version=version)
        selection = selection_for(source, rules, selection) if rules else selection
        runs = [run for run in scored(source, rules, selection, latest) if model in ("", run.model)]
        if not runs:
            raise UserError(
                "There are no runs" + (" of that workflow, version or model." if workflow or version or model else ".")
            )
        sequences, outcomes, task_ids, segments = reliability_inputs(runs, success)
        if encoder:
            encoded = _encoded(source.runs(selection, latest=latest), encoder, seed)
            sequences, states = [encoded.get(run.id, ()) for run in runs], "names"
    if len(workflows := {run.workflow for run in runs}) > 1:
        terminal.warn(f"These runs belong to {len(workflows)} workflows, which are pooled. Choose one with --workflow.")
    report = analyse_reliability(
        sequences,
        outcomes,
        task_ids,
        segments=segments,
        method=method,
        states=states,
        intervals=intervals,
        within=within,
        target=target,
        ks=ks or (),
        tolerance=tolerance,
        step_limit=step_limit,
        edits=edits,
        seed=seed,
    )
    if html:
        from truepath_console.pages.files import write_reliability

        write_reliability(html, report, runs, success)
    if as_json:
        terminal.print_json(report)
    else:
        print_report(report, success)


def _encoded(runs: "Iterable[Run]", name: str, seed: int) -> dict[str, tuple[str, ...]]:
    """Each run's states, by its id."""
    import pkgutil
    import sys

    from truepath_analytics.reliability import state_name, states_from_features
    from truepath_analytics.runs.model import Call
    from truepath_collector.errors import UserError

    sys.path.append(str(Path.cwd()))
    try:
        encoder = pkgutil.resolve_name(name)
    except Exception as error:
        raise UserError(f"Cannot load the encoder {name!r}: {type(error).__name__}: {error}") from None

    def encode(call: Call) -> Any:
        try:
            return encoder(call)
        except Exception as error:
            raise UserError(f"The encoder failed on a call of {call.name!r}: {type(error).__name__}: {error}") from None

    steps = {run.id: run.steps for run in runs}
    found = states_from_features(steps.values(), encode, name=lambda call: state_name(call.name, call.ok), seed=seed)
    return dict(zip(steps, found.sequences, strict=True))
