import os
from pathlib import Path
from typing import Annotated

import typer

from truepath_console import options


def backup(
    file: Annotated[Path, typer.Argument(help="The file to write, such as truepath.zip.")],
    server: options.Server = None,
    data: options.Data = None,
) -> None:
    """Copy the whole store, running or not, into one file: spans, scores, incidents, reviews and templates."""
    from truepath_collector.errors import InputError
    from truepath_collector.store.backup import check, dump
    from truepath_console.reports.sizes import size
    from truepath_console.reports.terminal import say
    from truepath_console.sources import StoreSource, open_either

    if file.is_dir():
        raise InputError(file, None, "is a folder. Name the file to write")
    # A backup that fails half way must not replace an earlier one.
    partial = file.with_name(f".{file.name}.{os.getpid()}.partial")
    with open_either(server, data) as source:
        try:
            partial.touch(0o600)
        except OSError as error:
            raise InputError(file, None, error.strerror or str(error)) from None
        try:
            with partial.open("wb") as output:
                output.writelines(
                    dump(source.database) if isinstance(source, StoreSource) else source.download("/api/backup")
                )
                output.flush()
                os.fsync(output.fileno())
            check(partial)
            partial.replace(file)
        except OSError as error:
            raise InputError(file, None, error.strerror or str(error)) from None
        finally:
            partial.unlink(missing_ok=True)
    say(f"Wrote {size(file.stat().st_size)} from {source} to {file}.")
