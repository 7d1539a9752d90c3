"""When runs close, and what detectors are told."""

import time

import pytest

from tests.support import PAYMENT_TEMPLATE, SECOND, Trace
from truepath_analytics.fidelity import Scorer, parse_template
from truepath_analytics.jobs.removal import RemovalJob, request_erasure
from truepath_analytics.runs.backlog import Backlog
from truepath_collector.errors import StoreUnavailable

NEVER = 1000


@pytest.fixture
def wait(monkeypatch):
    """Moves the server's clock on."""
    real, ahead = time.time_ns, [0]
    monkeypatch.setattr(time, "time_ns", lambda: real() + ahead[0])
    return lambda seconds: ahead.__setitem__(0, ahead[0] + seconds * SECOND)


def clocked(span, parts, clock, count=None):
    marks = {"truepath.parts": parts, "truepath.clock": clock} | ({"truepath.count": count} if count else {})
    return span | {"attributes": span["attributes"] | marks}


def handoff(trace, to, at):
    return trace.span("handoff", at, at, {"gen_ai.operation.name": "truepath.handoff", "truepath.name": to})


def three_processes(trace):
    """Intake's spans, then risk's, whose clock is 20 s behind."""
    sent = clocked(handoff(trace, "risk", 2), "a", "4,5")
    resumed = trace.span("resume", -18, -17, {"gen_ai.operation.name": "truepath.resume"}, parent=sent)
    intake = [
        clocked(trace.step("auth", 1), "a", "2,3"),
        sent,
        clocked(trace.step("debit", 4), "a,b", "6,7,3"),
        clocked(trace.workflow(), "a", "1,8", count=4),
    ]
    check = trace.step("risk_check", -17.8, result="pass", parent=resumed)
    return intake, [clocked(check, "b,a", "2,3,5"), clocked(resumed, "b,a", "1,4,5", count=2)]


def test_a_counted_run_closes_at_once_in_causal_order(pipeline):
    flow, (intake, risk) = pipeline(grace=NEVER, idle=NEVER), three_processes(Trace("r"))
    provisional = flow.send(*intake)["r"]
    assert (provisional.state, provisional.verdict, flow.table.settled({})[0]) == ("open", "unknown", [])

    run = flow.send(*risk)["r"]

    assert (run.state, run.fidelity, run.steps) == ("closed", 1, ["auth", "risk_check", "debit"])
    assert run.step_agents[1] == "risk"


@pytest.mark.parametrize("lost", range(6))
def test_no_lost_span_makes_a_violation(pipeline, lost):
    intake, risk = three_processes(Trace("r"))
    spans = intake + risk
    del spans[lost]

    assert pipeline().send(*spans)["r"].broken == []


def test_another_senders_run_waits_for_its_grace_however_long_it_ran(pipeline, wait):
    flow, spans = pipeline(grace=10, idle=300), Trace("r").payment()
    for span in spans[:-1]:
        flow.send(span)
        wait(200)
        assert flow.runs()["r"].state == "open"
    assert flow.send(spans[-1])["r"].state == "open"
    wait(11)

    assert (flow.runs()["r"].state, flow.runs()["r"].fidelity) == ("closed", 1)


def test_runs_that_wait_out_their_grace_close_as_if_they_had_been_read_again(pipeline, wait):
    flow, straggling = pipeline(grace=10), Trace("straggling")
    flow.send(*Trace("good").payment(), *Trace("erased").payment(), *straggling.payment(skip_risk=True))
    other = Trace("other", workflow="refund")
    flow.send(*Trace("bad").payment(skip_risk=True, version="2"), other.workflow(), other.step("pay", 1, agent="clerk"))
    flow.send(straggling.step("risk_check", 2, result="pass"))
    request_erasure(flow.database, ["erased"])
    RemovalJob(flow.database).run()
    rows = "SELECT * EXCEPT revision FROM runs FINAL ORDER BY id"

    wait(11)
    closed, written = flow.runs(), flow.database.rows(rows)
    flow.job.rescore(list(closed))

    assert flow.database.rows(rows) == written
    verdicts = {"good": "pass", "straggling": "pass", "bad": "fail", "other": ""}
    assert {run.id: (run.state, run.verdict) for run in flow.table.settled({})[0]} == {
        run_id: ("closed", verdict) for run_id, verdict in verdicts.items()
    }
    assert closed.keys() == verdicts.keys()


def test_a_run_closes_under_the_template_that_is_in_force_then(pipeline, wait):
    flow = pipeline(grace=10)
    assert flow.send(*Trace("r").payment())["r"].verdict == "pass"
    stricter = parse_template(PAYMENT_TEMPLATE + "    - {id: receipt, mandatory: true}\n", "test")
    flow.library.scorers = {stricter.name: Scorer(stricter)}

    wait(11)

    assert flow.runs()["r"].broken_rules == ["missing:receipt"]


def test_a_conversation_closes_only_when_idle_and_reopens_for_a_new_turn(pipeline, wait):
    flow, turn = pipeline(grace=10, idle=300), Trace().workflow(attributes={"gen_ai.conversation.id": "c"})
    flow.send(turn)
    wait(100)
    assert flow.runs()["c"].state == "open"
    wait(201)
    assert flow.runs()["c"].state == "closed"

    assert flow.send(turn)["c"].state == "closed"
    assert flow.send(Trace().workflow(attributes={"gen_ai.conversation.id": "c"}))["c"].state == "open"


def test_the_servers_downtime_is_not_idle_time(pipeline, wait):
    flow = pipeline(grace=10, idle=300)
    flow.send(Trace("scored").step("auth", 1))
    flow.store(Trace("only stored").step("auth", 1))
    wait(5000)
    flow.restart()
    assert {run.state for run in flow.runs().values()} == {"open"}
    wait(301)

    assert {run.state for run in flow.runs().values()} == {"closed"}


def test_a_pending_run_is_unfinished_until_its_timeout_makes_it_a_failure(pipeline, wait):
    flow, trace = pipeline(PAYMENT_TEMPLATE + "  timeout: 3600\n", grace=10, idle=300), Trace("r")
    auth, sent = clocked(trace.step("auth", 1), "a", "2,3"), clocked(handoff(trace, "risk", 2), "a", "4,5")
    flow.send(auth, sent, clocked(trace.workflow(), "a", "1,6", count=3))
    wait(301)
    run = flow.runs()["r"]
    assert (run.state, run.verdict, flow.table.settled({})[0]) == ("unfinished", "unknown", [])
    wait(3300)

    run = flow.runs()["r"]
    assert (run.state, run.outcome, run.broken[0][0]) == ("closed", "failure", "missing:risk_check")
    assert flow.table.settled({})[0] == [run]


def test_a_late_span_replaces_the_score_but_detectors_see_the_run_once(pipeline, wait):
    flow, (auth, debit, risk_check, workflow) = pipeline(grace=10), Trace("r").payment()
    flow.send(auth, debit, workflow)
    wait(11)
    assert flow.runs()["r"].verdict == "fail"
    seen, cursor = flow.table.settled({})

    run = flow.send(risk_check)["r"]

    assert (run.state, run.verdict) == ("closed", "pass")
    assert ([each.id for each in seen], flow.table.settled(cursor)[0]) == (["r"], [])


def test_imported_history_closes_at_once_and_reaches_no_detector(pipeline):
    flow = pipeline(grace=NEVER, idle=NEVER)

    run = flow.send(*Trace("r").payment(skip_risk=True), imported=True)["r"]

    assert (run.state, run.verdict, flow.table.settled({})[0]) == ("closed", "fail", [])


def test_a_crash_between_the_scores_and_the_position_repeats_nothing(pipeline, monkeypatch):
    flow = pipeline()

    def crash(*_):
        raise StoreUnavailable("killed")

    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(Backlog, "save", crash)
        flow.send(*Trace("first").payment())
    seen, cursor = flow.table.settled({})
    flow.restart()
    flow.send(*Trace("second").payment())

    assert [run.id for run in seen + flow.table.settled(cursor)[0]] == ["first", "second"]
    assert flow.spans() == 8


def test_a_backlog_is_not_mistaken_for_silence(pipeline, wait, monkeypatch):
    monkeypatch.setattr("truepath_analytics.runs.backlog.MAX_SPANS_A_CHUNK", 1)
    flow, (auth, debit, risk_check, workflow) = pipeline(grace=10, idle=300), Trace("r").payment()
    flow.store(auth, debit, workflow)
    for number in range(10):
        flow.store(*Trace(f"other-{number}").payment())
    flow.store(risk_check)
    wait(500)
    seen, cursor = [], {}

    while True:
        more = flow.job.run()
        settled, cursor = flow.table.settled(cursor)
        seen += settled
        if not more:
            break

    assert [run.verdict for run in seen] == ["pass"] * 11


def test_a_pause_is_over_even_if_the_host_that_resumed_it_is_behind(pipeline):
    trace = Trace("r")
    pause = clocked(handoff(trace, "", 2), "a", "2,3")
    paused = clocked(trace.workflow(end=3, attributes={"truepath.outcome": "paused"}), "a", "1,4", count=2)
    marks = {"gen_ai.operation.name": "truepath.resume", "truepath.outcome": "success"}

    resumed = clocked(trace.span("resume", -2, -1, marks, parent=pause), "b,a", "1,2,3", count=1)

    run = pipeline(grace=NEVER, idle=NEVER).send(pause, paused, resumed)["r"]
    assert (run.state, run.outcome) == ("closed", "success")
