"""Several writers and workers on one store, taking turns in this process."""

import random
import time
from collections import Counter
from contextlib import closing, suppress

import pytest

from tests.spine.pipeline import Pipeline
from tests.support import Trace, eventually, request_of
from truepath_analytics.jobs.crew import Crew, InStep, ask_to_rescore, rescore_as_asked
from truepath_analytics.jobs.leases import Lease
from truepath_analytics.jobs.removal import RemovalJob, request_erasure
from truepath_analytics.jobs.scoring import ScoringJob
from truepath_analytics.runs.table import Selection
from truepath_collector.collector import Collector
from truepath_collector.errors import StoreUnavailable, UserError
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.schema import migrate
from truepath_collector.store.usage import usage


@pytest.fixture
def flow(store):
    made = Pipeline(store)
    made.worker = lambda worker, workers: ScoringJob(store, made.library, made.waits, worker=worker, workers=workers)
    made.verdicts = lambda: {run.id: run.verdict for run in made.table.summaries(Selection())}
    yield made
    made.collector.close()


def newest_batch(store):
    return store.value("SELECT max(batch) FROM spans")


def test_a_batch_that_shows_late_is_waited_for(flow, store, clickhouse):
    auth, debit, risk_check, workflow = Trace("r").payment()
    flow.store(auth, risk_check)
    late = newest_batch(store)
    flow.store(debit, workflow)
    with closing(Collector(store)) as other:
        other.receive(request_of(Trace("other").payment())).stored.result()

    clickhouse.misbehave(hide=f"batch = {late}")
    assert flow.runs().keys() == {"other"}
    clickhouse.misbehave()

    assert {run.verdict for run in flow.runs().values()} == {"pass"}
    assert (len(flow.table.settled({})[0]), flow.spans()) == (2, 8)


def test_a_replica_that_lags_for_some_queries_changes_no_score(flow, store, clickhouse):
    flow.send(*Trace("first").payment())
    behind, runs = newest_batch(store), [Trace(f"r{number}").payment() for number in range(4)]
    for number in range(4):
        flow.store(*(span for run in runs for span in run[number : number + 1]))
    for share in (0.6, 0.4, 0.3, 0.2, 0.2, 0.1, 0.1, 0):
        clickhouse.misbehave(hide=f"batch > {behind}", hide_share=share)
        with suppress(StoreUnavailable):
            flow.job.run()
        assert set(flow.verdicts().values()) == {"pass"}
    assert (len(flow.verdicts()), flow.spans()) == (5, 20)

    flow.store(*runs[0][:1], Trace("r0").step("extra", 2))
    before = flow.runs()
    clickhouse.misbehave(hide=f"batch > {behind + 1} AND name = 'risk_check'")
    flow.job.rescore(before)
    assert flow.runs() == before


def test_changing_the_number_of_workers_loses_and_repeats_nothing(flow, store):
    rng, expected, seen, cursor = random.Random(1), {}, Counter(), {}
    for workers in (3, 2, 1):
        crew = Crew(store, 0, workers, flow.worker)
        crew.join()
        assert crew.joined
        jobs = [flow.worker(number, workers) for number in range(workers)]
        # Each worker stops at a different batch, and every batch repeats spans of the one before.
        previous = []
        for turn in range(3):
            runs = {f"{workers}-{turn}-{n}": rng.random() < 0.3 for n in range(6)}
            expected |= {run_id: "fail" if skips else "pass" for run_id, skips in runs.items()}
            spans = [span for run_id, skips in runs.items() for span in Trace(run_id).payment(skip_risk=skips)]
            flow.store(*spans, *previous[:5])
            previous = spans
            for job in jobs[turn:] if workers > 1 else jobs:
                job.run()
            settled, cursor = flow.table.settled(cursor)
            seen.update(run.id for run in settled)

    assert flow.verdicts() == expected
    assert seen == Counter(expected.keys())
    assert flow.spans() == store.value("SELECT uniqExact(trace_id, span_id) FROM spans")


def test_detectors_wait_a_while_for_a_worker_that_is_behind(flow, store):
    Crew(store, 0, 2, flow.worker).join()
    ahead = [0]
    detect = InStep(store, lambda: "ran", lambda: time.time() + ahead[0])

    def after(seconds):
        ahead[0] += seconds
        return detect()

    assert (after(0), after(3)) == (False, "ran")
    flow.store(*Trace("r").payment())
    flow.worker(0, 2).run()
    assert (after(3), after(20), after(20)) == (False, False, "ran")
    flow.worker(1, 2).run()
    assert after(3) == "ran"


def test_a_request_to_rescore_reaches_the_runs_own_worker(flow, store):
    ids = [f"r{number}" for number in range(8)]
    flow.store(*(span for run_id in ids for span in Trace(run_id).payment()))
    jobs = [flow.worker(number, 2) for number in range(2)]
    for job in jobs:
        job.run()
    ask_to_rescore(store, ids)
    for job in jobs * 2:
        rescore_as_asked(store, job)
    assert sum(job.runs_written for job in jobs) == 2 * len(ids)


def test_a_standby_takes_over_from_a_silent_worker_which_then_gives_up(store):
    lost = []
    first, second = (Lease(store, 0, 1, 1.5, lambda name=name: lost.append(name)) for name in ("first", "second"))
    eventually(lambda: first.renew() or first.held())
    second.renew()
    assert not second.held()

    def taken_over():
        second.renew()
        assert not (second.held() and first.held())
        return second.held()

    eventually(taken_over)
    first.renew()
    assert (first.held(), lost) == (False, ["first"])


def test_a_lease_outlasts_an_outage_and_is_released_at_once(store, clickhouse):
    lease = Lease(store, 0, 1, 1, lambda: pytest.fail("nobody took it"))
    eventually(lambda: lease.renew() or lease.held())
    clickhouse.misbehave(down=True)
    while lease.held():
        with suppress(StoreUnavailable):
            lease.renew()
        time.sleep(0.1)
    clickhouse.misbehave()
    eventually(lambda: lease.renew() or lease.held())
    lease.release()
    assert Documents(store).all("lease") == {}


def test_workers_of_two_sizes_never_work_together(flow, store):
    Crew(store, 0, 2, flow.worker).join()
    old = Lease(store, 1, 2, 6, lambda: None)
    eventually(lambda: old.renew() or old.held())
    leader, follower, straggler = (Crew(store, *place, flow.worker) for place in ((0, 3), (2, 3), (1, 2)))
    for crew in (leader, follower, straggler):
        crew.join()
        assert not crew.joined
    assert "worker 1 still runs" in leader.obstacle

    Documents(store).put({("lease", "1"): None})
    for crew in (leader, follower, straggler):
        crew.join()
    assert (leader.joined, follower.joined, straggler.joined) == (True, True, False)


def test_runs_are_joined_scored_and_erased_across_shards(clickhouse):
    with Database.at_url(url := clickhouse.cluster_url()) as database:
        migrate(database)
        flow, trace = Pipeline(database), Trace("r")
        spans, loose = trace.payment(), trace.span("http", 1, 2)
        del loose["attributes"]["workflow_instance_id"]
        flow.send(loose, *spans[:2], *Trace("other").payment(skip_risk=True))
        runs = flow.send(*spans[1:])
        flow.collector.close()
        assert {run.id: (run.verdict, run.spans) for run in runs.values()} == {"r": ("pass", 5), "other": ("fail", 3)}
        assert (len(flow.table.settled({})[0]), flow.spans()) == (2, 8)

        request_erasure(database, ["r"])
        RemovalJob(database).run()

        assert (flow.runs().keys(), flow.spans()) == ({"other"}, 3)
        assert usage(database).tables["spans"].bytes > 0
    with pytest.raises(UserError, match="cluster=NAME"), Database.at_url(url.partition("?")[0]) as plain:
        migrate(plain)
