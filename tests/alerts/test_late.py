"""Violations that come to light after the alerts have counted their run."""

import time

import pytest

from tests.spine.pipeline import Pipeline
from tests.support import Trace
from truepath_analytics.alerts.late import waiting
from truepath_analytics.alerts.records import INCIDENTS, OPEN
from truepath_analytics.fidelity import Scorer, parse_template
from truepath_analytics.jobs.alerting import AlertJob
from truepath_analytics.metrics.tally import TALLY
from truepath_collector.store.documents import Documents

TEMPLATE = """\
workflow_template:
  name: standard_payment
  timeout: 600
  steps:
    - {id: auth, mandatory: true}
    - {id: risk_check, mandatory: true, must_follow: [auth]}
    - {id: debit, mandatory: true, max_count: 1, severity: critical}
"""


class Watched(Pipeline):
    def __init__(self, store, template=TEMPLATE):
        super().__init__(store, template)
        self.documents = Documents(store)

    def incidents(self):
        """After a turn of an alert job that has just started."""
        AlertJob(self.database, self.library)()
        found = map(INCIDENTS.validate_python, self.documents.all(OPEN).values())
        return [(each.cause.rule, each.cause.examples, each.critical_violations) for each in found]


@pytest.fixture
def flow(store):
    watched = Watched(store)
    yield watched
    watched.collector.close()


@pytest.mark.parametrize("read_before", [True, False])
def test_a_late_second_debit_alerts_once_and_the_run_counts_once(flow, read_before):
    trace = Trace("r")
    assert flow.send(*trace.payment())["r"].verdict == "pass"
    assert not read_before or flow.incidents() == []

    flow.send(trace.step("debit", 3.7, agent="ledger"))
    assert flow.incidents() == [("repeat:debit", ("r",), 1)]

    flow.send(trace.step("unrelated", 3.9))
    assert flow.incidents() == [("repeat:debit", ("r",), 1)]
    assert sum(flow.documents.get(TALLY, "standard_payment")["verdicts"].values()) == 1
    assert waiting(flow.documents) == {}


def test_a_late_violation_that_is_not_critical_raises_nothing(flow):
    trace = Trace("r")
    flow.send(*trace.payment())
    flow.incidents()

    assert flow.send(trace.step("risk_check", 0.1))["r"].verdict == "fail"
    assert flow.incidents() == []


def test_a_paused_run_that_had_failed_alerts_when_its_timeout_makes_a_critical_step_missing(flow, monkeypatch):
    trace = Trace("r")
    paused = trace.workflow(end=3, attributes={"truepath.outcome": "paused"})
    run = flow.send(trace.step("risk_check", 1), trace.step("auth", 2), paused)["r"]
    assert (run.state, run.verdict, flow.incidents()) == ("unfinished", "fail", [])

    monkeypatch.setattr("truepath_analytics.jobs.scoring._now", lambda: time.time_ns() // 1000 + 601 * 10**6)
    assert flow.runs()["r"].state == "closed"
    assert flow.incidents() == [("missing:debit", ("r",), 1)]


def test_scoring_an_old_run_with_a_stricter_template_raises_nothing(flow):
    flow.send(*Trace("r").payment())
    flow.incidents()
    stricter = parse_template(TEMPLATE + "    - {id: receipt, mandatory: true, severity: critical}\n", "t")
    flow.library.scorers = {stricter.name: Scorer(stricter)}

    flow.job.rescore(["r"])

    assert (flow.runs()["r"].broken_rules, flow.incidents()) == (["missing:receipt"], [])
