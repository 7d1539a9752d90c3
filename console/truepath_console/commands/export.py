import sys
from pathlib import Path
from typing import Annotated

import typer

from truepath_console import options


def export(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A name with .pb gets protobuf, and with .gz is gzipped."),
    ] = None,
    server: options.Server = None,
    data: options.Data = None,
    workflow: options.Workflow = "",
    version: options.Version = "",
) -> None:
    """Copy the stored spans out as OTLP: JSON Lines on standard output, unless --output says otherwise."""
    import gzip

    from truepath_analytics.runs.table import Selection
    from truepath_collector.errors import InputError
    from truepath_collector.otlp_json import dump_request
    from truepath_console.sources import framed, open_source

    with open_source(None, server, data) as source:
        requests = source.export(Selection(workflow=workflow, version=version))
        protobuf = output is not None and ".pb" in output.suffixes
        pieces = (framed(request) if protobuf else dump_request(request) + b"\n" for request in requests)
        if output is None:
            sys.stdout.buffer.writelines(pieces)
            return
        # An export that fails half way must not replace an earlier one.
        partial = output.with_name(f".{output.name}.partial")
        try:
            with gzip.open(partial, "wb", 3) if output.suffix == ".gz" else partial.open("wb") as file:
                file.writelines(pieces)
            partial.replace(output)
        except OSError as error:
            raise InputError(output, None, error.strerror or str(error)) from None
        finally:
            partial.unlink(missing_ok=True)
