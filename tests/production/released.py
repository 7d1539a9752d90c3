"""Samples of the store at each schema version. After adding a migration, save its sample, and never change it again:

python -m tests.production.released
"""

import random
from pathlib import Path

from tests.spine.pipeline import Pipeline
from tests.support import Trace
from truepath_analytics.runs.backlog import Backlog
from truepath_analytics.runs.table import RunTable, Selection
from truepath_collector.store import backup, export, schema
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents

SAMPLES = Path(__file__).parent / "stores"
BEGAN = 1_790_000_000 * 10**9


def fill(database):
    state = random.getstate()
    random.seed(1)
    good = Trace("good", began=BEGAN).payment(task_id="t-1", version="1.0")
    bad = Trace("bad ☂", began=BEGAN + 1, resource={"service.name": "shop"}).payment(skip_risk=True, outcome="failure")
    history = Trace(began=BEGAN + 2).payment()
    random.setstate(state)
    flow = Pipeline(database)
    flow.send(*good, *bad[:2])
    flow.send(*bad[1:])
    flow.send(*history, imported=True)
    flow.collector.close()
    Documents(database).put({("review", "bad ☂"): {"note": "seen"}})


def contents(database):
    """What a user can get out of it, less the template's version, which a release may work out in a new way."""
    table = RunTable(database)
    summaries = table.summaries(Selection())
    groups = [group for request in export.export(database) for group in request.resource_spans]
    return {
        "scores": [(run.id, run.verdict, run.fidelity, run.steps, run.broken_rules, run.version) for run in summaries],
        "runs": list(table.runs(summaries)),
        "feed": [run.id for run in table.settled({})[0]],
        "spans": {
            str(group.resource) + str(span) for group in groups for each in group.scope_spans for span in each.spans
        },
        "count": Backlog(database).count_spans(),
        "reviews": Documents(database).all("review"),
    }


if __name__ == "__main__":
    with Database.temporary() as database:
        schema.migrate(database)
        fill(database)
        SAMPLES.mkdir(exist_ok=True)
        (SAMPLES / f"{len(schema.MIGRATIONS):04d}.zip").write_bytes(b"".join(backup.dump(database)))
