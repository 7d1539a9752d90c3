import asyncio
import gc
import os
import pickle
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import truepath
from tests.guard.support import CHECKOUT, ROOT, blocked, do, python, rules, screen, template
from truepath import hooks
from truepath_analytics import guard
from truepath_analytics.fidelity import History, load_template
from truepath_collector.errors import InputError
from truepath_console.pytest_plugin.workbench import Workbench


@pytest.fixture
def installed():
    with guard.install(CHECKOUT) as installed:
        yield installed


def test_a_block_says_what_to_do_first_and_is_stored_as_prevented(installed, sent):
    with truepath.run("checkout"), truepath.agent("cashier"):
        error = blocked("debit", order_id="a")
        screen()
        do("debit", order_id="a")

    assert str(error).splitlines()[0] == (
        "debit was blocked and did not run. First call auth (Verify the customer) and wait for its result."
        ' Then call risk_check for order_id "a" (Screen the order) and wait for its result. Why:'
    )
    with Workbench(Path(), ()) as workbench:
        (run,) = workbench.read(sent.requests, [load_template(CHECKOUT)])
    assert (run.verdict, run.steps) == ("pass", ["auth", "risk_check", "debit"])
    assert run.prevented == rules(error) == ["order:debit:risk_check", "precondition:debit"]
    assert run.score.prevented[0].agent == "cashier"


@pytest.mark.parametrize(
    ("step", "rule", "advice"),
    [
        ("{id: x, forbidden: true, must_follow: [y]}", "forbidden:x", "run. Do not call x. Why"),
        ("{id: x, agent: ledger}", "agent:x", "Hand this over to ledger."),
        ("{id: x, arguments: {properties: {n: {maximum: 1}}}}", "arguments:x", "Correct the arguments of x."),
        ("{id: x, precondition: args.n < 2}", "precondition:x", "unless its precondition holds"),
        ("{id: x, precondition: y.result == 1}", "precondition:x", "First have risk call y and wait"),
        ("{id: x, must_follow: [consent]}", "order:x:consent", "First get a message from the user (Ask first)."),
    ],
)
def test_each_kind_of_rule_gives_its_advice(step, rule, advice):
    guard.install(
        template(f"steps: [{{id: y, agent: risk}}, {{id: consent, message: user, description: Ask first}}, {step}]")
    )
    with truepath.run("test"), truepath.agent("bot"):
        truepath.message("assistant", "Hello")
        error = blocked("x", n=5)
    assert rules(error)[0] == rule and advice in str(error)


def test_a_denial_stands_until_a_later_check_passes(installed):
    with truepath.run("checkout"):
        screen("a", "deny")
        screen("b")
        assert rules(blocked("debit", order_id="a")) == ["precondition:debit"]
        do("debit", order_id="b")
        screen("a")
        do("debit", order_id="a")


def test_a_failed_or_blocked_debit_may_be_tried_again(installed):
    with truepath.run("checkout"):
        blocked("debit", order_id="a")
        screen()
        with pytest.raises(TimeoutError), truepath.step("debit", arguments={"order_id": "a"}):
            raise TimeoutError
        do("debit", order_id="a")
        assert rules(blocked("debit", order_id="a")) == ["repeat:debit"]


def test_a_call_without_the_field_that_it_is_counted_by_does_not_escape_the_count():
    with guard.install(template("steps: [{id: x, per: [id], max_count: 1, severity: critical}]")), truepath.run("test"):
        do("x")
        assert rules(blocked("x")) == ["repeat:x"]


def test_of_many_threads_that_debit_at_once_exactly_one_gets_through(installed):
    ran, interval = [], sys.getswitchinterval()
    debit = truepath.step("debit")(lambda order_id: ran.append(order_id))

    def attempt(barrier, order):
        barrier.wait()
        debit(order)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            for order in range(50):
                with truepath.run("checkout"):
                    screen(order)
                    barrier = threading.Barrier(8)
                    errors = [each.exception() for each in [pool.submit(attempt, barrier, order) for _ in range(8)]]
                assert sum(isinstance(error, truepath.Blocked) for error in errors) == 7
    finally:
        sys.setswitchinterval(interval)
    assert ran == list(range(50))


def test_a_check_that_is_still_running_does_not_clear_a_debit(installed):
    @truepath.step
    async def risk_check(order_id):
        await asyncio.sleep(0.01)
        return "pass"

    @truepath.step
    async def debit(order_id):
        await asyncio.sleep(0.01)

    @truepath.workflow("checkout")
    async def pay():
        do("auth")
        _, early = await asyncio.gather(risk_check("a"), debit("a"), return_exceptions=True)
        return early, *await asyncio.gather(debit("a"), debit("a"), return_exceptions=True)

    early, first, second = asyncio.run(pay())
    assert "without waiting for the end of risk_check" in str(early)
    assert first is None and rules(second) == ["repeat:debit"]


@pytest.mark.parametrize(("severity", "stops"), [("critical", True), ("required", False), ("advisory", False)])
@pytest.mark.parametrize("hidden", ["uncaptured", "masked"])
def test_only_a_critical_rule_blocks_when_it_cannot_be_decided(severity, stops, hidden):
    decisions = []
    steps = f"steps: [{{id: y}}, {{id: x, severity: {severity}, precondition: y.result.pin == 1}}]"
    guard.install(template(steps), on_decision=decisions.append)
    with truepath.run("test"):
        truepath.step("y", capture=hidden == "masked")(lambda: {"pin": 1})()
        assert "cannot be checked" in str(blocked("x")) if stops else do("x") is None
    assert [(each.blocked, each.objections[0].decided) for each in decisions] == [(stops, False)]


def test_recording_stops_nothing_and_logs_no_content(caplog):
    decisions = []
    guard.install(CHECKOUT, mode="record", on_decision=decisions.append)
    with truepath.run("checkout", id="r"):
        do("debit", order_id="private")
    assert [(each.run_id, each.step, each.blocked) for each in decisions] == [("r", "debit", False)]
    assert "would block 'debit'" in caplog.text and "private" not in caplog.text


def test_it_guards_runs_that_are_not_sent(installed):
    truepath.configure(enabled=False)
    with truepath.run("checkout"):
        blocked("debit", order_id="a")


def test_outside_a_run_only_critical_rules_apply(installed):
    screen()
    with truepath.resume({}):
        assert "outside any run" in str(blocked("debit", order_id="a"))


def test_another_workflow_is_left_alone_with_one_warning(installed, caplog):
    with truepath.run("refund"):
        do("debit")
        do("debit")
    assert caplog.text.count("no template is named 'refund'") == 1


def test_faults_do_not_lift_a_block(monkeypatch, faults_expected):
    guard.install(CHECKOUT, on_decision=lambda _: 1 / 0)
    with truepath.run("checkout"):
        blocked("debit", order_id="a")
        monkeypatch.setattr(History, "before", lambda *_: 1 / 0)
        screen()
        assert "the guard failed with ZeroDivisionError" in str(blocked("debit", order_id="a"))


def test_a_runs_state_goes_when_its_work_ends_without_the_garbage_collector(installed, sent):
    gc.disable()
    try:
        go = threading.Event()
        with truepath.run("checkout"):
            screen()
            truepath.join(truepath.reply())
            late = threading.Thread(target=lambda: go.wait() and do("debit", order_id="a"))
            late.start()
        truepath.flush()
        assert installed.runs == 1
        go.set()
        late.join()
        assert sent.steps[-1] == "debit"
        assert installed.runs == 0
    finally:
        gc.enable()


def test_a_paused_run_is_remembered_and_a_finished_one_is_not(installed, sent):
    class GraphInterrupt(Exception):
        pass

    with pytest.raises(GraphInterrupt), truepath.run("checkout", id="thread-1"):
        screen()
        with truepath.step("debit", arguments={"order_id": "a"}):
            raise GraphInterrupt
    truepath.flush()
    gc.collect()
    assert installed.runs == 0
    with truepath.run("checkout", id="thread-1"):
        do("debit", order_id="a")
    with truepath.run("checkout", id="thread-1"):
        assert rules(blocked("debit", order_id="a"))[0] == "order:debit:risk_check"


def test_a_new_guard_leaves_runs_under_way_their_template(installed):
    with truepath.run("checkout"):
        screen()
        with guard.install(template("steps: [{id: debit, forbidden: true}]")):
            do("debit", order_id="a")
    assert hooks.installed is installed


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_knows_the_calls_so_far(installed):
    with truepath.run("checkout"):
        screen()
        truepath.reply()
        if not (child := os.fork()):
            status = 1
            try:
                do("debit", order_id="a")
                status = int(rules(blocked("debit", order_id="a")) != ["repeat:debit"])
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0


def test_the_error_survives_pickling(installed):
    with truepath.run("checkout"):
        error = blocked("debit", order_id="a")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.violations) == (type(error), str(error), error.violations)


def test_bad_settings_are_refused_and_install_nothing(tmp_path):
    (other := tmp_path / "other.yaml").write_text(CHECKOUT.read_text().replace("max_count: 1", "max_count: 2"))
    (empty := tmp_path / "empty").mkdir()
    for sources, cause in [([empty], "no template"), ([empty / "x"], "No such file"), ([CHECKOUT, other], "already")]:
        with pytest.raises(InputError, match=cause):
            guard.install(*sources)
    for sources, options in [([], {}), ([CHECKOUT], {"mode": "blok"}), ([CHECKOUT], {"max_carrier_bytes": 1})]:
        with pytest.raises(ValueError):
            guard.install(*sources, **options)
    assert hooks.installed is None


def test_it_imports_nothing_of_the_server():
    code = f"import sys; from truepath_analytics import guard; guard.install({str(CHECKOUT)!r}); print(*sys.modules)"
    loaded = {name.partition(".")[0] for name in python("-c", code).split()}
    assert not loaded & {"numpy", "pyarrow", "scipy", "chdb", "clickhouse_connect", "pydantic_ai", "truepath_console"}


def test_the_manuals_example_prints_what_it_shows():
    code, shown = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/guard.md").read_text(), re.DOTALL)[:2]
    assert python("-c", code, cwd=ROOT) == shown
