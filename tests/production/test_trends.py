"""A short range of the trend counts each run as it now stands."""

import time

import pytest

from tests.spine.pipeline import Pipeline
from tests.support import SECOND, Trace
from truepath_analytics.runs import trends


@pytest.mark.parametrize("span_of_time", ["15m", "24h"])
def test_a_withdrawn_or_rescored_run_counts_once_and_an_old_one_not_at_all(store, span_of_time):
    pipeline, began = Pipeline(store), time.time_ns() - 60 * SECOND
    store.execute("SYSTEM STOP MERGES runs")
    *unnamed_steps, root = (unnamed := Trace(began=began)).payment()
    mended = Trace("mended", began=began)
    pipeline.send(*Trace("old", began=began - 3 * trends.DAY).payment())
    before = pipeline.send(*unnamed_steps, root, *mended.payment(skip_risk=True))
    unnamed.run_id = "named"

    after = pipeline.send(unnamed.step("note", 0), mended.step("risk_check", 2, agent="risk", result="pass"))
    found, _ = trends.survey(store, trends.windows(store, trends.presences(store), span_of_time))

    assert before.keys() - after.keys() == {unnamed.trace_id.hex()} and before["mended"].verdict == "fail"
    overall = found["standard_payment"].overall
    assert (overall.runs, overall.failed, overall.fidelity) == (2, 0, 1)
