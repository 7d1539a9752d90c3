"""Retention and erasure, in both kinds of store."""

import time

import pytest

from tests.spine.pipeline import Pipeline
from tests.support import Trace
from truepath_analytics.jobs import removal
from truepath_analytics.jobs.removal import RemovalJob, pending_erasures, request_erasure
from truepath_collector.errors import StoreUnavailable, UserError
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.schema import migrate
from truepath_console.settings import Settings

DAY = 86_400


@pytest.fixture
def days_pass(monkeypatch):
    real, ahead = time.time_ns, [0]
    monkeypatch.setattr(time, "time_ns", lambda: real() + ahead[0])

    def advance(days):
        ahead[0] += days * DAY * 10**9

    return advance


@pytest.fixture(params=["embedded", "server"])
def flow(request, clickhouse):
    with Database.temporary() if request.param == "embedded" else Database.at_url(clickhouse.new_url()) as database:
        migrate(database)
        yield (made := Pipeline(database))
        made.collector.close()


def sweep(flow, **keep):
    job = RemovalJob(flow.database, clock=lambda: time.time_ns() / 1e9, **keep)
    while job.run():
        pass


def stored(flow):
    """The ids in the table of spans, once the running count has been checked against it."""
    assert flow.spans() == flow.database.value("SELECT uniqExact(trace_id, span_id) FROM spans")
    return {run_id for (run_id,) in flow.database.rows("SELECT DISTINCT run_id FROM spans")}


def test_spans_expire_before_scores_and_a_run_is_never_scored_from_what_is_left(flow, days_pass, monkeypatch):
    monkeypatch.setattr(removal, "SPANS_A_TURN", 1)
    old, repeated, straddling = Trace("old"), Trace("repeated").payment(), Trace("straddling").payment()
    flow.send(*old.payment(), *repeated)
    flow.send(*straddling[2:], *repeated)
    Documents(flow.database).put({("review", "old"): {}, ("review", "new"): {}})
    days_pass(5)
    before = flow.send(*straddling[:2], *repeated, *Trace("new").payment())
    cursor = flow.table.settled({})[1]
    sweep(flow)
    assert stored(flow) == {"old", "repeated", "straddling", "new"}

    sweep(flow, keep_spans=3, keep_scores=7)

    assert stored(flow) == {"repeated", "straddling", "new"}
    assert flow.database.value("SELECT min(batch) FROM links") == flow.database.value("SELECT min(batch) FROM spans")
    flow.job.rescore(before)
    assert flow.send(old.step("debit", 9)) == before
    assert {run.verdict for run in before.values()} == {"pass"}
    assert flow.table.settled(cursor)[0] == []
    assert [run.id for run in flow.table.runs(list(before.values()))] == ["new"]

    days_pass(4)
    sweep(flow, keep_spans=3, keep_scores=7)

    assert stored(flow) == set()
    assert flow.runs().keys() == {"repeated", "straddling", "new"}
    assert Documents(flow.database).all("review").keys() == {"new"}


def test_a_span_that_waits_to_be_scored_does_not_expire(flow, days_pass):
    flow.store(*Trace("r").payment())
    days_pass(5)
    sweep(flow, keep_spans=1, keep_scores=1)
    assert flow.runs()["r"].verdict == "pass"


def test_an_erased_run_goes_whole_and_stays_gone(flow):
    doomed, neighbour = Trace("it's\\doomed"), Trace("neighbour")
    neighbour.trace_id = doomed.trace_id
    loose = doomed.span("http", 1, 2)
    del loose["attributes"]["workflow_instance_id"]
    spans = [*doomed.payment(), loose]
    flow.send(*spans[:2], *neighbour.payment())
    flow.send(*spans)
    documents = Documents(flow.database)
    documents.put({(kind, doomed.run_id): {} for kind in ("review", "judgement", "consistency")})

    assert request_erasure(flow.database, [doomed.run_id, "typo"]) == ["typo"]
    assert pending_erasures(flow.database) == []
    assert request_erasure(flow.database, [doomed.run_id]) == []
    sweep(flow)

    assert (stored(flow), flow.spans(), pending_erasures(flow.database)) == ({"neighbour"}, 4, [])
    assert flow.database.rows("SELECT DISTINCT id FROM runs") == [("neighbour",)]
    assert not any(map(documents.all, ("review", "judgement", "consistency")))
    assert flow.send(*spans[:2]).keys() == {"neighbour"}
    sweep(flow)
    assert stored(flow) == {"neighbour"}


def test_an_interrupted_erasure_counts_its_spans_once(flow, monkeypatch):
    flow.send(*Trace("a").payment(), *Trace("b").payment(), *Trace("c").payment())
    request_erasure(flow.database, ["a"])

    def fail(*_):
        raise StoreUnavailable

    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(flow.database, "alter", fail)
        sweep(flow)
    request_erasure(flow.database, ["a", "b"])
    sweep(flow)

    assert (stored(flow), flow.spans()) == ({"c"}, 4)


@pytest.mark.parametrize("keep", [{"keep_spans": 0}, {"keep_scores": 5}, {"keep_spans": 9, "keep_scores": 5}])
def test_a_retention_that_makes_no_sense_is_refused(tmp_path, keep):
    with pytest.raises(UserError, match="--keep-s"):
        Settings(data=tmp_path, **keep)
