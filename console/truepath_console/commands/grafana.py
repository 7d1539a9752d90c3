"""`truepath grafana`: dashboards and alert rules."""

import json
from pathlib import Path
from typing import Annotated

import typer

from truepath_collector.errors import UserError

app = typer.Typer(help="Put Truepath's dashboards and alert rules into Grafana.", no_args_is_help=True)

CONSOLE = "http://localhost:4318"
Console = Annotated[
    str, typer.Option("--public-url", envvar="TRUEPATH_PUBLIC_URL", metavar="URL", help="The console, for links.")
]
Database = Annotated[str, typer.Option(metavar="NAME", help="Truepath's database on the ClickHouse server.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def push(
    url: Annotated[str, typer.Option("--url", envvar="GRAFANA_URL", metavar="URL", help="Grafana's address.")] = "",
    token: Annotated[
        str | None, typer.Option(envvar="GRAFANA_TOKEN", help="A service account's token, with the Editor role.")
    ] = None,
    prometheus: Annotated[
        str | None, typer.Option(metavar="NAME", help="The data source with the metrics, if there are several.")
    ] = None,
    clickhouse: Annotated[
        str | None, typer.Option(metavar="NAME", help="A ClickHouse data source: adds the list of low-fidelity runs.")
    ] = None,
    contact: Annotated[
        str | None,
        typer.Option(
            envvar="TRUEPATH_GRAFANA_CONTACT",
            metavar="TYPE:VALUE",
            help="Whom Grafana pages: webhook:URL, slack:URL, pagerduty:KEY or email:ADDRESS. Default: your policy.",
        ),
    ] = None,
    database: Database = "truepath",
    public_url: Console = CONSOLE,
    as_json: AsJson = False,
) -> None:
    """Create or update a folder of dashboards and alert rules. Nothing else is touched."""
    from truepath_analytics.grafana.connection import Connection
    from truepath_analytics.grafana.contacts import Contact
    from truepath_analytics.grafana.panels import Setup
    from truepath_analytics.grafana.push import Grafana

    if not url:
        raise UserError("Say where Grafana is, with --url or GRAFANA_URL.")
    paged, console = Contact.parse(contact) if contact else None, _console(public_url)
    connection = Connection(url, token, [paged.value] if paged else [])
    grafana = Grafana(connection)
    sources = grafana.prometheus(prometheus), grafana.clickhouse(clickhouse) if clickhouse else None
    setup = Setup(prometheus=sources[0], clickhouse=sources[1], database=database, console=console)
    changes = []
    for change in grafana.push(setup, paged):
        changes.append(change._asdict())
        if not as_json:
            print(f"{change.result:<10} {change.kind:<14} {change.name}")
    page = f"{connection.url}/d/truepath-fidelity"
    print(json.dumps({"changes": changes, "url": page}) if as_json else f"\nOpen {page}")


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the provisioning files.")],
    prometheus: Annotated[
        str, typer.Option(metavar="UID", help="The uid of the data source with the metrics.")
    ] = "truepath-prometheus",
    prometheus_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Define that data source too. Without --prometheus: http://localhost:9090."),
    ] = None,
    clickhouse: Annotated[
        str | None, typer.Option(metavar="UID", help="A ClickHouse data source: adds the list of low-fidelity runs.")
    ] = None,
    contact: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Add a contact point: webhook, slack, pagerduty or email.")
    ] = None,
    mount: Annotated[
        str, typer.Option(metavar="PATH", help="Where Grafana will see DIR.")
    ] = "/etc/grafana/provisioning",
    database: Database = "truepath",
    public_url: Console = CONSOLE,
    as_json: AsJson = False,
) -> None:
    """Write the same dashboards and rules as Grafana provisioning files."""
    from truepath_analytics.grafana.contacts import Contact
    from truepath_analytics.grafana.export import CONTACT_VARIABLE, provisioning_files
    from truepath_analytics.grafana.panels import Setup

    setup = Setup(prometheus=prometheus, clickhouse=clickhouse, database=database, console=_console(public_url))
    paged = Contact.parse(contact, needs_value=False) if contact else None
    if prometheus == "truepath-prometheus":
        prometheus_url = prometheus_url or "http://localhost:9090"
    files = {folder / name: text for name, text in provisioning_files(setup, paged, prometheus_url, mount).items()}
    for path, text in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    if as_json:
        print(json.dumps({"files": [str(path) for path in files]}))
        return
    print(*files, f"\nMount {folder} at {mount}, and restart Grafana.", sep="\n")
    if paged:
        print(f"Set {CONTACT_VARIABLE} in Grafana's environment to the contact's URL, key or address.")


def _console(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise UserError("--public-url must start with http:// or https://.")
    return url.rstrip("/")
