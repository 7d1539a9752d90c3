from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from truepath_console import file_options, options


def import_(
    files: Annotated[list[Path], typer.Argument(help="Trace files or folders.")],
    server: options.Server = None,
    data: options.Data = None,
    workflow: Annotated[str, typer.Option(metavar="NAME", help="The workflow of transcripts and tables.")] = "",
    version: Annotated[str, typer.Option("--version", metavar="VERSION", help="Their release.")] = "",
    conventions: options.Conventions = None,
    mask_fields: options.MaskFields = None,
    mask_patterns: options.MaskPatterns = None,
    columns: file_options.Columns = None,
    time_format: file_options.TimeFormat = "",
    time_zone: file_options.TimeZone = "UTC",
) -> None:
    """Load trace files into the store as history. It notifies nobody, and doing it twice changes nothing."""
    from truepath_collector.conventions import load_conventions
    from truepath_collector.errors import UserError
    from truepath_console.sources import StoreSource, load_files, masker_for, open_source

    read_options = file_options.read_options(columns, time_format, time_zone, workflow=workflow, version=version)
    table, masker = load_conventions(conventions or ()), masker_for(mask_fields or (), mask_patterns or ())
    with open_source(None, server, data, conventions=table, masker=masker, create=True) as target:
        if (conventions or mask_fields or mask_patterns) and not isinstance(target, StoreSource):
            raise UserError("A running server applies its own conventions and masks: move those settings to it.")
        spans = load_files(target, files, replace(read_options, stored_traces=target.stored_traces))
    print(f"Imported {spans:,} span records into {target}.")
