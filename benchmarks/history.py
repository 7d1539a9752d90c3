"""Whether a scoring pass costs what its new runs cost, as the history grows to ten million spans of 200 workflows."""

import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import figure, ratio
from benchmarks.scoring import paths, requests, template
from truepath_analytics.fidelity import parse_template
from truepath_analytics.jobs.scoring import ScoringJob
from truepath_analytics.runs.library import Library
from truepath_collector.collector import Collector
from truepath_collector.store.database import Database
from truepath_collector.store.schema import migrate

WORKFLOWS = 200
FRESH_RUNS = 1000
SEED_RUNS = 11_200  # about 100,000 spans

# Copies of the first spans under new ids: sending all ten million would only time the sender.
COPY = """
    INSERT INTO spans SELECT * REPLACE (
        batch + {shift} AS batch, concat(run_id, '-{shift}') AS run_id,
        cityHash64(concat(run_id, '-{shift}')) AS unit, sipHash128(trace_id, {shift}) AS trace_id)
    FROM (SELECT * FROM spans WHERE batch <= {last})"""


def main():
    copies = 9 if measure.quick(__doc__) else 99
    rules = json.loads(template(rich=False).text)["workflow_template"]
    names = [f"payment-{number}" for number in range(WORKFLOWS)]
    library = Library(parse_template(json.dumps({"workflow_template": rules | {"name": name}}), name) for name in names)
    with tempfile.TemporaryDirectory() as folder, Database.in_folder(Path(folder)) as database:
        migrate(database)
        job, seeds = ScoringJob(database, library), iter(range(1000))

        def load(runs):
            with closing(Collector(database)) as collector:
                collector.load(requests(list(paths(runs)), handoffs=False, seed=next(seeds), workflows=names))

        def fresh_pass():
            while database.value("SELECT count() FROM system.merges"):
                time.sleep(0.5)
            load(FRESH_RUNS)
            began, written = time.perf_counter(), job.runs_written
            job.catch_up()
            assert job.runs_written - written == FRESH_RUNS
            return time.perf_counter() - began

        print(f"History, with {WORKFLOWS} workflows")
        load(SEED_RUNS)
        last, first = database.rows("SELECT max(batch), min(batch) FROM spans")[0]
        job.catch_up()
        early = min(fresh_pass() for _ in range(4))
        for _ in range(copies):
            shift = database.next_revision() - first
            database.execute(COPY.format(shift=shift, last=last))
            database.next_revision(after=last + shift)
        assert not database.value("SELECT countIf(unit != cityHash64(run_id)) FROM spans")
        began = time.perf_counter()
        job.catch_up()
        seconds, spans = time.perf_counter() - began, database.value("SELECT count() FROM spans")
        late = min(fresh_pass() for _ in range(4))
        assert database.value("SELECT count() FROM runs FINAL") == SEED_RUNS * (copies + 1) + 8 * FRESH_RUNS
        figure(f"catching up on {spans:,} spans", SEED_RUNS * copies / seconds, "runs/s")
        figure("a pass over 1,000 new runs, with 100,000 spans stored", early * 1000, "ms")
        figure(f"the same with {spans:,}", late * 1000, "ms")
        ratio("the second against the first", late / early, 2, at_most=True)
        figure("peak memory", measure.peak_megabytes("self"), "MB")


if __name__ == "__main__":
    main()
