from pathlib import Path
from typing import Annotated

import typer

from truepath_console import options
from truepath_console.settings import default_data


def restore(
    file: Annotated[Path, typer.Argument(help="From `truepath backup`.")],
    data: options.Data = None,
    clickhouse: options.Clickhouse = None,
) -> None:
    """Fill a new, stopped store from a backup of any kind of store."""
    from truepath_analytics.jobs.crew import Crew
    from truepath_analytics.jobs.leases import LEASE
    from truepath_analytics.jobs.scoring import ScoringJob
    from truepath_analytics.runs.library import Library
    from truepath_collector.errors import UserError
    from truepath_collector.store import backup, schema
    from truepath_collector.store.database import Database
    from truepath_collector.store.documents import Documents
    from truepath_console.reports.terminal import counted, say
    from truepath_console.sources import StoreSource

    if data and clickhouse:
        raise UserError("Restore into either --data or --clickhouse (TRUEPATH_CLICKHOUSE), not both.")
    with Database.at_url(clickhouse) if clickhouse else Database.in_folder(data or default_data()) as database:
        documents = Documents(database)

        def scoring_for(worker: int, workers: int) -> ScoringJob:
            return ScoringJob(database, Library.last_in_force(documents), worker=worker, workers=workers)

        if schema.version(database) not in (0, schema.RESTORING) and documents.all(LEASE):
            raise UserError(f"Workers have {database.place} in use. Restore into a new database.")
        with backup.restoring(database, file):
            documents.put(dict.fromkeys((LEASE, key) for key in documents.all(LEASE)))
            # Any kind of store can go on from the position of a single worker.
            Crew(database, 0, 1, scoring_for).join()
        source = StoreSource(database)
        runs, spans = sum(source.workflows().values()), source.count_spans()
    say(f"Restored {counted(runs, 'run')} and {counted(spans, 'span')} into {source}.")
