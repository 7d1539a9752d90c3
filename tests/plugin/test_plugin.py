"""The fixture in this very suite, and pytest run as a user runs it."""

import asyncio
import subprocess
import sys
import threading
from itertools import count

import pytest

import truepath
from tests.guard.support import CHECKOUT, ROOT, do
from tests.support import environment

pytestmark = pytest.mark.truepath(CHECKOUT)


def pay(skip=False, order="a", **labels):
    with truepath.run("checkout", **labels), truepath.agent("cashier"):
        do("auth")
        if not skip:
            do("risk_check", "pass", order_id=order)
        do("debit", order_id=order)


def failure(assertion, *arguments, **options):
    with pytest.raises(AssertionError) as caught:
        assertion(*arguments, **options)
    return str(caught.value)


def run_pytest(folder, *options, **env):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:langsmith_plugin", "-p", "no:cacheprovider", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=environment(**env), timeout=240)
    return done.stdout + done.stderr


def test_a_failure_shows_the_aligned_steps_and_the_blame(truepath_runs):
    pay(id="good")
    truepath_runs.assert_verdict()
    pay(skip=True, id="bad\x1b[2J")
    lines = [" ".join(line.split()) for line in failure(truepath_runs.assert_verdict).splitlines()]

    assert lines[:5] == [
        "The verdict is fail, not pass.",
        r"Run bad\x1b[2J of checkout: verdict fail, fidelity 0.4167, outcome success",
        "auth cashier",
        "- risk_check skipped",
        "! debit cashier breaks order:debit:risk_check, precondition:debit",
    ]
    assert lines[5].startswith("missing:risk_check (required; blame: cashier): ")
    assert "Fidelity is 0.4167, and should be at least 0.9." in failure(truepath_runs.assert_fidelity, 0.9)
    truepath_runs.assert_fidelity(0.3)
    assert [run.verdict for run in truepath_runs] == ["pass", "fail"]
    assert "There are 2 runs" in failure(lambda: truepath_runs.one)
    truepath_runs.clear()
    pay(id="good")
    truepath_runs.assert_steps(["auth", "risk_check", "debit"])


def test_expected_steps(truepath_runs):
    pay()
    for fitting in ([...], ["auth", ...], [..., "debit"], ["auth", ..., "risk_check", ..., "debit", ...]):
        truepath_runs.assert_steps(fitting)
    for other in ([], ["auth"], [..., "auth"], [..., "debit", ..., "auth", ...], ["x", ...]):
        failure(truepath_runs.assert_steps, other)
    shown = [line.split() for line in failure(truepath_runs.assert_steps, ["auth", "confirm", "debit"]).splitlines()]
    assert shown[3:5] == [["-", "confirm", "expected", "here"], ["+", "risk_check", "cashier", "not", "expected"]]


def test_nothing_passes_for_want_of_a_run_a_template_or_content(truepath_runs):
    assert "No run was captured" in failure(truepath_runs.assert_verdict)
    with truepath.run("chekout"):
        do("auth")
    assert "No template is named 'chekout'" in failure(truepath_runs.assert_fidelity, 0)
    truepath_runs.clear()
    truepath.configure(capture=False)
    pay()
    assert "precondition:debit (unknown)" in failure(truepath_runs.assert_verdict)


def test_a_long_run_is_shown_around_its_fault(truepath_runs):
    with truepath.run("checkout"):
        for name in ["auth", *["look"] * 200, "debit", *["look"] * 200]:
            do(name, order_id="a")
    shown = failure(truepath_runs.assert_verdict)
    assert len(shown.splitlines()) < 25 and "! debit" in shown and "… 197 more" in shown


def test_a_thread_that_outlives_the_run_does_not_make_it_unknown(truepath_runs):
    done = threading.Event()
    with truepath.run("checkout"):
        threading.Thread(target=done.wait).start()
        do("auth")
    try:
        assert truepath_runs.one.broken[0] == "missing:risk_check"
    finally:
        done.set()


@pytest.mark.parametrize("labels", [{}, {"id": "always the same"}])
def test_repeats_give_pass_hat_k(truepath_runs, labels):
    numbers = count()

    def case():
        number = next(numbers)
        pay(skip=number == 1, **labels)
        assert number != 3, "the wrong answer"

    trials = truepath_runs.repeat(case, times=5)
    assert [trial.passed for trial in trials.all] == [True, False, True, False, True]
    assert (trials.pass_hat_k(1), trials.pass_hat_k(2), trials.pass_hat_k(5)) == (0.6, 0.3, 0)
    trials.assert_pass_hat_k(2, at_least=0.3)
    shown = failure(trials.assert_pass_hat_k, 2, at_least=0.5)
    assert shown.startswith("pass^2 is 0.3, and should be at least 0.5: 3 of 5 trials passed.")
    assert "Trial 2:" in shown and "skipped" in shown and "Trial 4 raised AssertionError: the wrong answer" in shown
    assert "4 × auth → risk_check → debit" in failure(trials.assert_same_steps)
    with pytest.raises(ValueError, match="number of trials"):
        trials.pass_hat_k(6)


def test_reproducibility_sees_arguments(truepath_runs):
    truepath_runs.repeat(pay, times=3).assert_reproducible()
    numbers = count()
    varied = truepath_runs.repeat(lambda: pay(order=next(numbers)), times=3)
    varied.assert_same_steps()
    assert "Reproducibility is 0." in failure(varied.assert_reproducible)


def test_a_case_that_makes_no_run_or_several_is_refused(truepath_runs):
    def nested():
        with truepath.run("outer"):
            pay()

    with pytest.raises(ZeroDivisionError):
        truepath_runs.repeat(lambda: 1 / 0, times=2)
    with pytest.raises(TypeError, match="repeat_async"):
        truepath_runs.repeat(lambda: asyncio.sleep(0), times=2)
    assert "made 2 runs" in failure(truepath_runs.repeat, nested, times=2)
    truepath_runs.repeat(nested, times=2, workflow="checkout").assert_pass_hat_k()


USERS_SUITE = """
import asyncio, os, pytest, truepath
from pydantic_ai import Agent, InstrumentationSettings
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.test import TestModel

@pytest.fixture
def anyio_backend():
    return "asyncio"

@truepath.workflow("checkout")
async def pay():
    truepath.configure(os.environ["URL"], flush_each_run=True)
    await truepath.step("auth")(asyncio.sleep)(0)

@pytest.mark.anyio
async def test_async_failure(truepath_runs):
    trials = await truepath_runs.repeat_async(pay, times=3)
    trials.assert_pass_hat_k()

@pytest.mark.anyio
async def test_a_frameworks_own_spans(truepath_runs):
    settings = InstrumentationSettings(tracer_provider=truepath.tracer_provider())
    agent = Agent(TestModel(), name="cashier", capabilities=[Instrumentation(settings)])
    @agent.tool_plain
    def debit(order_id: str) -> str:
        return "done"
    await agent.run("Pay")
    truepath_runs.assert_steps(["debit"])
    assert "order:debit:risk_check" in truepath_runs.one.broken

@pytest.mark.truepath("absent.yaml")
def test_a_missing_template(truepath_runs):
    pass
"""


def test_a_users_suite_under_xdist_with_async_tests_sends_and_spools_nothing(tmp_path):
    from tests.instrumentation.support import Sink

    (tmp_path / "pytest.ini").write_text(f"[pytest]\ntruepath_templates = {CHECKOUT}\n")
    (tmp_path / "test_agent.py").write_text(USERS_SUITE)
    with Sink() as sink:
        output = run_pytest(tmp_path, "-n", "2", URL=sink.url, TRUEPATH_ENDPOINT=sink.url, TRUEPATH_SPOOL_DIR="spool")
        assert not sink.spans and not (tmp_path / "spool").exists()
    assert "1 failed, 1 passed, 1 error" in output, output
    assert "0 of 3 trials passed" in output and "Trial 1 and 2 more like it" in output
    assert "absent.yaml: No such file" in output and "pytest_plugin/" not in output


def test_the_example_passes():
    assert "5 passed" in run_pytest(ROOT, "examples/test_checkout.py")


def test_a_suite_that_does_not_use_it_loads_nothing_and_one_without_the_extra_is_told(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_plain():\n"
        "    ours = {name for name in sys.modules if name.startswith(('truepath', 'opentelemetry', 'numpy'))}\n"
        "    assert ours == {'truepath_console', 'truepath_console.pytest_plugin'}\n"
        "    sys.modules['clickhouse_connect'] = None\n"
        "def test_with_the_fixture(truepath_runs):\n"
        "    pass\n"
    )
    output = run_pytest(tmp_path)
    assert "1 passed, 1 error" in output and "needs Truepath's [server] extra" in output, output


def test_a_run_has_its_labels_and_one_that_waits_is_unfinished(truepath_runs):
    with truepath.run("checkout", task_id="refund-7", version="2.1") as run:
        run.pause()
    waiting = truepath_runs.one
    assert (waiting.run.task_id, waiting.run.version, waiting.run.state) == ("refund-7", "2.1", "unfinished")
    assert waiting.verdict == "unknown"
