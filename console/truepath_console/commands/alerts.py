"""`truepath alerts`: incidents, and what people do about them."""

import re
import time
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from truepath_collector.errors import UserError
from truepath_console import options
from truepath_console.reports.terminal import print_json, print_table, say

app = typer.Typer(help="List incidents, acknowledge or mute them, and test notifications.", no_args_is_help=True)

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
IncidentId = Annotated[str, typer.Argument(metavar="INCIDENT", help="Its id, from `truepath alerts list`.")]


@app.command("list")
def list_(
    only_open: Annotated[bool, typer.Option("--open", help="Leave out resolved incidents.")] = False,
    workflow: Annotated[str, typer.Option(metavar="NAME", help="Only this workflow's.")] = "",
    server: options.Server = None,
    data: options.Data = None,
    as_json: options.Json = False,
) -> None:
    """List incidents: open ones first, then the newest first."""
    from truepath_analytics.alerts.records import IncidentBook
    from truepath_collector.store.documents import Documents
    from truepath_console.remote import ServerSource
    from truepath_console.sources import StoreSource, open_source

    state = "open" if only_open else ""
    with open_source(None, server, data) as source:
        if isinstance(source, ServerSource):
            incidents = source.json("GET", "/api/incidents", params={"state": state, "workflow": workflow})
        else:
            assert isinstance(source, StoreSource)
            book = IncidentBook(Documents(source.database))
            incidents = book.views(
                [each for each in book.incidents(state) if workflow in ("", each.workflow)], time.time()
            )
    if as_json:
        print_json(incidents)
    elif not incidents:
        say("No open incidents." if only_open else "No incidents.")
    else:
        rows = ([each["id"], _state(each), each["kind"], _time(each["onset"]), each["title"]] for each in incidents)
        print_table(["incident", "state", "kind", "onset (UTC)", "what"], rows)


@app.command()
def test(
    notify: options.Notify = None,
    server: options.Server = None,
    data: options.Data = None,
    as_json: options.Json = False,
) -> None:
    """Send a test message to each --notify URL, or else to those of the running server."""
    from truepath_analytics.alerts.destinations import send_test

    results = send_test(notify) if notify else _post(server, data, "/api/alerts/test")
    if not results:
        raise UserError("The server has nowhere to send alerts. Start it with --notify URL, or give one here.")
    if as_json:
        print_json(results)
    for result in () if as_json else results:
        say(
            f"Could not notify {result['name']}: {result['problem']}."
            if result["problem"]
            else f"Sent to {result['name']}."
        )
    raise typer.Exit(any(result["problem"] for result in results))


@app.command()
def ack(incident: IncidentId, server: options.Server = None, data: options.Data = None) -> None:
    """Say that someone is on it. Reminders stop; the resolution is still announced."""
    say(f"Acknowledged: {_post(server, data, f'{_path(incident)}/acknowledge')['title']}")


@app.command()
def mute(
    incident: Annotated[str, typer.Argument(metavar="[INCIDENT]", help="Its id.", show_default=False)] = "",
    workflow: Annotated[str, typer.Option(metavar="NAME", help="Mute all of a workflow's incidents instead.")] = "",
    duration: Annotated[str, typer.Option("--for", metavar="TIME", help="Such as 30m, 2h or 1d. 0 unmutes.")] = "1h",
    server: options.Server = None,
    data: options.Data = None,
) -> None:
    """Hold back notifications for a while. Incidents still open and resolve."""
    if bool(incident) == bool(workflow):
        raise UserError("Name either an incident or a --workflow.")
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", duration)
    if not parts or (seconds := float(parts[1]) * _SECONDS[parts[2]]) > 365 * _SECONDS["d"]:
        raise UserError(f"--for must be a time of up to a year, such as 30m, 2h or 1d, not {duration!r}.")
    path = f"{_path(incident)}/mute" if incident else "/api/alerts/mute"
    until = _post(server, data, path, workflow=workflow, seconds=seconds)["muted_until"]
    say(
        f"{incident or workflow} is muted until {_time(until)} UTC."
        if until
        else f"{incident or workflow} is not muted."
    )


@app.command("accept-baseline")
def accept_baseline(
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW")],
    server: options.Server = None,
    data: options.Data = None,
) -> None:
    """Take a workflow's present fidelity as normal. Its objective and critical rules still hold."""
    _post(server, data, "/api/alerts/baseline", workflow=workflow)
    say(f"The next 100 runs of {workflow} start a new baseline. Drops are looked for again from then on.")


def _post(server: str | None, data: Path | None, path: str, **body: object) -> Any:
    from truepath_console.remote import ServerSource
    from truepath_console.sources import open_source

    with open_source(None, server, data) as source:
        if not isinstance(source, ServerSource):
            raise UserError("This needs a running server. Start `truepath serve`, or name one with --server.")
        return source.json("POST", path, json=body)


def _path(incident: str) -> str:
    return f"/api/incidents/{quote(incident, safe='')}"


def _state(incident: dict[str, Any]) -> str:
    if incident["state"] == "resolved":
        return "resolved"
    return "muted" if incident["muted_until"] else "acknowledged" if incident["acknowledged_at"] else "open"


def _time(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")
