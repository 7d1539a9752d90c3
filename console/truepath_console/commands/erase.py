import time
from typing import Annotated

import typer

from truepath_console import options

WAIT_SECONDS = 120


def erase(
    ids: Annotated[list[str], typer.Argument(metavar="RUN_ID...", help="The runs to erase.")],
    server: options.Server = None,
    data: options.Data = None,
) -> None:
    """Delete runs for good: their spans, scores and reviews. Spans that come later under these ids are deleted too."""
    from truepath_analytics.jobs.removal import RemovalJob, pending_erasures, request_erasure
    from truepath_collector.errors import UserError
    from truepath_console.reports.terminal import counted, say
    from truepath_console.sources import StoreSource, open_either

    with open_either(server, data) as source:
        if not isinstance(source, StoreSource):
            source.json("POST", "/api/erasures", json={"ids": ids})
        elif unknown := request_erasure(source.database, ids):
            raise UserError(f"No run has the id {unknown[0]!r}, so nothing was erased.")
        elif source.database.embedded:
            RemovalJob(source.database).run()
        deadline = time.monotonic() + WAIT_SECONDS
        while set(ids).intersection(
            pending_erasures(source.database)
            if isinstance(source, StoreSource)
            else source.json("GET", "/api/erasures")
        ):
            if time.monotonic() > deadline:
                say("The erasure is recorded but not yet done. It goes on for as long as all workers are running.")
                raise typer.Exit(3)
            time.sleep(0.25)
    say(f"Erased {counted(len(set(ids)), 'run')}.")
