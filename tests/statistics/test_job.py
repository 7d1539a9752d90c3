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
