"""The application's exits, signals and garbage collection lose no span, and our faults never reach it."""

import gc
import signal

import pytest

import truepath
from tests.instrumentation.support import adds_up, execute, launch, pay, warnings
from truepath import _encoding, _exporter, _spans


def test_a_serverless_handler_that_flushes_inside_its_run_loses_nothing(sink, tmp_path):
    code = """
        import os, sys
        @truepath.workflow("payment")
        def handler():
            with truepath.step("debit"):
                pass
            if sys.argv[1] == "flush":
                truepath.flush()
        handler()
        os._exit(0)
    """
    execute(code, sink.url, tmp_path, "flush")
    execute(code, sink.url, tmp_path, "automatic", AWS_LAMBDA_FUNCTION_NAME="pay")
    assert len(sink.spans) == 4 and adds_up(sink.spans)


def test_sigterm_flushes_and_still_ends_the_process(sink, tmp_path):
    code = """
        import os, signal, time
        with truepath.run("payment"):
            pass
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
    """
    with launch(code, sink.url, tmp_path) as agent:
        assert agent.wait(30) == -signal.SIGTERM
    assert adds_up(sink.spans)


def test_the_application_s_sigterm_handler_stays_in_charge(sink, tmp_path):
    code = """
        import signal
        truepath.configure()
        before = signal.signal(signal.SIGTERM, lambda *details: print("graceful") or before(*details))
        truepath.configure()
        signal.raise_signal(signal.SIGTERM)
    """
    assert execute(code, sink.url, tmp_path)[0] == "graceful\n"


@pytest.mark.parametrize(
    ("owner", "method"),
    [(_spans.Span, name) for name in ("__init__", "enter", "begin", "leave", "finish", "fail")]
    + [(_exporter.Exporter, "submit"), (_exporter.Exporter, "_ship"), (_encoding.Encoder, "add")],
)
def test_no_fault_of_ours_reaches_the_application(sent, monkeypatch, caplog, faults_expected, owner, method):
    @truepath.step
    def stream():
        yield 1
        raise KeyError("theirs")

    def broken(*args, **kwargs):
        raise ZeroDivisionError

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, broken)
        for _ in range(2):
            with truepath.run("payment") as run, truepath.resume(truepath.handoff(to="a")):
                assert pay() == "paid"
                truepath.message("user", "yes")
                truepath.join(truepath.reply())
                run.set_output(1)
                with pytest.raises(KeyError, match="theirs"):
                    list(stream())
            truepath.flush()
    assert ["ZeroDivisionError" in warning for warning in warnings(caplog) if "outside a run" not in warning] == [True]
    _spans.move_to((None, _spans.Context()))


def test_spans_ended_by_the_collector_or_a_signal_cannot_deadlock(sent):
    stream = truepath.step("stream")(lambda: (yield))
    thresholds, handler = gc.get_threshold(), signal.signal(signal.SIGVTALRM, lambda *_: truepath.reason("tick"))
    gc.set_threshold(3)
    try:
        with truepath.run("payment"):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
            for _ in range(500):
                cycle = [stream()]
                cycle.append(cycle)
                next(cycle[0])
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    finally:
        gc.set_threshold(*thresholds)
        signal.signal(signal.SIGVTALRM, handler)
    del cycle
    gc.collect()
    assert len(sent.steps) == 500 and adds_up(sent.spans) and all(span.ok for span in sent.spans)


def test_a_generator_collected_while_a_context_variable_is_being_set_corrupts_nothing(sink, tmp_path):
    code = """
        import contextvars, gc
        stream = truepath.step("stream")(lambda: (yield))
        variables = [contextvars.ContextVar(str(number)) for number in range(8)]
        for threshold in range(1, 40):
            gc.set_threshold(threshold)
            with truepath.run("payment"):
                for number in range(30):
                    cycle = [stream()]
                    cycle.append(cycle)
                    next(cycle[0])
                    del cycle
                    for variable in variables:
                        variable.set(number)
                    assert [contextvars.copy_context()[variable] for variable in variables] == [number] * 8
    """
    execute(code, sink.url, tmp_path, PYTHONMALLOC="debug")
    assert len(sink.spans) >= 39 * 31 and adds_up(sink.spans)
