"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from truepath_console.settings import Role


def _option(flag: str, metavar: str, help: str, panel: str | None = None, *, variable: bool = True) -> Any:
    envvar = "TRUEPATH_" + flag.removeprefix("--").replace("-", "_").upper() if variable else None
    return typer.Option(flag, metavar=metavar, help=help, envvar=envvar, rich_help_panel=panel)


def _texts(flag: str, variable: str, metavar: str, help: str, panel: str, separator: str = "\n") -> Any:
    """For values that may hold spaces, at which Typer would split a variable."""

    def read(given: list[str] | None) -> list[str]:
        texts = given or os.environ.get(variable, "").splitlines()
        return [item for text in texts for item in text.split(separator) if item.strip()]

    return typer.Option(
        flag, metavar=metavar, help=f"{help} Variable: {variable}", callback=read, rich_help_panel=panel
    )


Files = Annotated[
    list[Path] | None,
    typer.Argument(help="Trace files or folders. Without any, the running server or the stopped store is read."),
]
Server = Annotated[str | None, _option("--server", "URL", "A running Truepath server.")]
Data = Annotated[Path | None, _option("--data", "DIR", "The embedded store's folder. Default: ~/.local/share/truepath")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Workflow = Annotated[str, _option("--workflow", "NAME", "Only the runs of this workflow.", variable=False)]
Version = Annotated[str, _option("--version", "VERSION", "Only the runs of this release.", variable=False)]

_INTAKE = "Reading spans"
Conventions = Annotated[list[Path] | None, _option("--conventions", "FILE", "Span conventions of your own.", _INTAKE)]
# The decorators read the same two variables, so that one setting masks in both places.
MaskFields = Annotated[
    list[str] | None, _texts("--mask-field", "TRUEPATH_MASK_FIELDS", "NAME", "Another field to mask.", _INTAKE, ",")
]
MaskPatterns = Annotated[
    list[str] | None, _texts("--mask-pattern", "TRUEPATH_MASK_PATTERNS", "REGEX", "Another pattern to mask.", _INTAKE)
]

Templates = Annotated[Path | None, _option("--templates", "DIR", "A folder of templates, reloaded when they change.")]
Host = Annotated[str, _option("--host", "HOST", "The address to listen on.")]
Port = Annotated[int, _option("--port", "PORT", "For OTLP/HTTP, the pages and the API. 0 takes any free port.")]
GrpcPort = Annotated[int | None, _option("--grpc-port", "PORT", "For OTLP/gRPC. Default: 4317, if it is free.")]
Grace = Annotated[float, _option("--grace", "SECONDS", "How long stragglers may follow another sender's last span.")]
Idle = Annotated[float, _option("--idle", "SECONDS", "The silence that closes a run with no known end.")]

_ALERTS = "Alerts and metrics"
Notify = Annotated[list[str] | None, _option("--notify", "URL", "Where alerts go, as an Apprise URL.", _ALERTS)]
PublicUrl = Annotated[str | None, _option("--public-url", "URL", "The address that links in alerts use.", _ALERTS)]
RemoteWrite = Annotated[str | None, _option("--remote-write", "URL", "Push metrics to Prometheus.", _ALERTS)]
OtlpMetrics = Annotated[str | None, _option("--otlp-metrics", "URL", "Push metrics over OTLP/HTTP.", _ALERTS)]
MetricsInterval = Annotated[float, _option("--metrics-interval", "SECONDS", "How often to push metrics.", _ALERTS)]
MetricsHeaders = Annotated[
    list[str] | None,
    _texts("--metrics-header", "TRUEPATH_METRICS_HEADERS", "'NAME: VALUE'", "A header for pushed metrics.", _ALERTS),
]

_SHARING = "Several processes"
Clickhouse = Annotated[str | None, _option("--clickhouse", "URL", "Use a ClickHouse server as the store.", _SHARING)]
Roles = Annotated[list[Role] | None, _option("--role", "ROLE", "collector, console or worker. Default: all.", _SHARING)]
Worker = Annotated[int, _option("--worker", "N", "This worker's number, from 0.", _SHARING)]
Workers = Annotated[int, _option("--workers", "N", "How many workers share the scoring.", _SHARING)]
Lease = Annotated[float, _option("--lease", "SECONDS", "The silence after which a worker is replaced.", _SHARING)]

_ACCESS = "Access"
Tokens = Annotated[Path | None, _option("--tokens", "FILE", "Default: `tokens` in the data folder.", _ACCESS)]
TlsCert = Annotated[Path | None, _option("--tls-cert", "FILE", "A PEM certificate chain, for HTTP and gRPC.", _ACCESS)]
TlsKey = Annotated[Path | None, _option("--tls-key", "FILE", "Its private key.", _ACCESS)]
TlsClientCa = Annotated[Path | None, _option("--tls-client-ca", "FILE", "Require certificates from this CA.", _ACCESS)]

_RETENTION = "Retention"
KeepSpans = Annotated[int | None, _option("--keep-spans", "DAYS", "Default: for ever.", _RETENTION)]
KeepScores = Annotated[int | None, _option("--keep-scores", "DAYS", "Default: for ever.", _RETENTION)]
