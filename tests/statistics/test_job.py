import time
from itertools import count

from tests.support import Trace, eventually, request_of
from truepath_analytics.jobs.statistics import CONSISTENCY, HEADLINES, RELIABILITY, StatisticsJob, key_of
from truepath_analytics.runs.table import RunTable
from truepath_collector.store.documents import Documents
from truepath_console.sources import StoreSource


def test_only_reports_with_new_runs_are_worked_out_again_even_after_a_restart(store):
    documents = Documents(store)

    def load_and_restart(*spans):
        StoreSource(store).load([request_of(spans)])
        job = StatisticsJob(RunTable(store), documents, lambda: 0)
        job.run()
        return documents.all(RELIABILITY)

    silent = Trace("b", "other").payment()
    first = load_and_restart(*Trace("a").payment(version="1", outcome="success"), *silent)
    assert first[key_of("standard_payment", "1")]["report"]["success_rate"] == 1
    assert "No task was run twice" in documents.get(CONSISTENCY, key_of("other"))["reason"]

    second = load_and_restart(*Trace("c").payment(version="2", outcome="failure"))
    changed = {key for key in second if second[key] != first.get(key)}
    assert changed == {key_of("standard_payment"), key_of("standard_payment", "2")}
    assert second[key_of("standard_payment")]["report"]["success_rate"] == 0.5


def test_reports_that_were_deleted_are_worked_out_again(store):
    documents = Documents(store)
    StoreSource(store).load([request_of(Trace("a").payment(outcome="success"))])
    job = StatisticsJob(RunTable(store), documents, count().__next__)
    job.run()
    key = key_of("standard_payment")
    documents.put({(kind, key): None for kind in (RELIABILITY, CONSISTENCY, HEADLINES)})
    eventually(lambda: job.run() or documents.get(RELIABILITY, key))
    assert documents.get(HEADLINES, key)["reliability"]["runs"] == 1


def test_a_report_on_a_full_window_waits_a_minute_unless_it_was_deleted(store, monkeypatch):
    monkeypatch.setattr("truepath_analytics.jobs.statistics.WINDOW", 1)
    monkeypatch.setattr("truepath_analytics.jobs.statistics._REST", 0)
    documents, key, real = Documents(store), key_of("standard_payment"), time.monotonic
    job = StatisticsJob(RunTable(store), documents, count().__next__)

    def rate_after(*outcomes):
        for outcome in outcomes:
            StoreSource(store).load([request_of(Trace().payment(outcome=outcome))])
        job.run()
        return documents.get(RELIABILITY, key)["report"]["success_rate"]

    assert (rate_after("success"), rate_after("failure")) == (1, 1)
    monkeypatch.setattr(time, "monotonic", lambda: real() + 61)
    assert (rate_after(), rate_after("success")) == (0, 0)
    documents.put({(kind, key): None for kind in (RELIABILITY, CONSISTENCY, HEADLINES)})
    assert rate_after() == 1
