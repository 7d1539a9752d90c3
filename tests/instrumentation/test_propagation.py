import asyncio
import contextvars
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from email.message import Message

import pytest
import uvloop

import truepath
from tests.instrumentation.support import adds_up, comes_after, execute, one, run_ids
from truepath import _parts, wire


def do(name):
    with truepath.step(name):
        pass


def test_a_pool_s_tasks_belong_to_the_run_that_submitted_them(sent):
    with ThreadPoolExecutor(1) as pool:
        for run in ("a", "b"):
            with truepath.run("payment", id=run), truepath.agent("risk"):
                pool.submit(do, name=run).result()
        pool.submit(do, "outside").result()

    assert [one(sent.spans, name).attributes.get(wire.RUN_ID) for name in ("a", "b", "outside")] == ["a", "b", None]
    assert one(sent.spans, "a").attributes[wire.AGENT] == "risk"


def test_a_run_stays_open_for_a_queued_task_and_closes_if_it_is_cancelled(sent, monkeypatch):
    monkeypatch.setattr(_parts, "PATIENCE_SECONDS", 0)
    gate = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(gate.wait)
        with truepath.run("payment"):
            late, cancelled = pool.submit(do, "late"), pool.submit(do, "never")
        try:
            assert not adds_up(sent.spans) and cancelled.cancel() and not adds_up(sent.spans)
        finally:
            gate.set()
        late.result()
    assert sent.steps == ["late"] and adds_up(sent.spans)


def test_a_thread_that_never_ends_holds_the_run_only_so_long(sent, monkeypatch):
    monkeypatch.setattr(_parts, "PATIENCE_SECONDS", 0)
    gate = threading.Event()
    with truepath.run("payment"):
        do("early")
        thread = threading.Thread(target=lambda: (gate.wait(), do("late")))
        thread.start()
    closed = adds_up(sent.spans)
    gate.set()
    thread.join()
    assert closed
    assert adds_up(sent.spans) and comes_after(one(sent.spans, "late"), one(sent.spans, "early"))
    assert len(run_ids(sent.spans)) == 1


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run])
def test_a_run_stays_open_for_a_task_that_nobody_awaits(sent, run_loop):
    async def main():
        gate = asyncio.Event()

        async def later():
            await gate.wait()
            do("notify")

        with truepath.run("payment"):
            task = asyncio.create_task(later(), name="notify")
            await asyncio.get_running_loop().run_in_executor(None, do, "blocking")
        assert not adds_up(sent.spans)
        gate.set()
        await task
        assert adds_up(sent.spans)

    run_loop(main())
    assert sent.steps == ["blocking", "notify"] and len(run_ids(sent.spans)) == 1


def test_concurrent_runs_do_not_mix(sent):
    @truepath.workflow("payment", id=lambda name: name)
    async def pay(name):
        for _ in range(3):
            await asyncio.sleep(0)
            do(name)

    async def main():
        await asyncio.gather(*(pay(f"run{number}") for number in range(20)))

    asyncio.run(main())
    steps = [span.attributes for span in sent.spans if wire.TOOL_NAME in span.attributes]
    assert len(steps) == 60 and all(step[wire.TOOL_NAME] == step[wire.RUN_ID] for step in steps)


def test_endless_background_work_keeps_a_short_clock(sent):
    with truepath.run("payment"):
        context = contextvars.copy_context()
    for _ in range(20):
        assert adds_up(sent.spans)
        context.run(do, "poll")
    assert max(span.attributes[wire.PARTS].count(",") for span in sent.spans) == 2


def test_following_tasks_can_be_switched_off(sent):
    truepath.configure(follow_tasks=False)
    with truepath.run("payment"), ThreadPoolExecutor() as pool:
        pool.submit(do, "apart").result()
    assert wire.RUN_ID not in one(sent.spans, "apart").attributes


def _as_http(carrier):
    headers = Message()
    for name, value in carrier.items():
        headers[name.title()] = value
    return headers


@pytest.mark.parametrize(
    "deliver",
    [
        lambda carrier: json.loads(json.dumps(carrier)),
        lambda carrier: [(name, value.encode()) for name, value in carrier.items()],
        lambda carrier: [(b"host", None), *((name.encode(), value.encode()) for name, value in carrier.items())],
        lambda carrier: {"HTTP_" + name.upper().replace("-", "_"): value for name, value in carrier.items()},
        _as_http,
    ],
    ids=["json", "kafka", "asgi", "wsgi", "http"],
)
def test_a_carrier_takes_the_run_and_its_order_there_and_back(sent, deliver):
    name = "Zahlung & 支払い\r\nx: y"
    with truepath.run(name, id="a=b&c/é"):
        do("auth")
        carrier = truepath.handoff(to="risk", message={"order_id": "o-1"})
        assert all(value.isascii() and value.isprintable() for value in carrier.values())
        with truepath.resume(deliver(carrier)):
            do("risk_check")
            answer = truepath.reply()
            do("afterwards")
        truepath.join(deliver(answer))
        do("debit")

    auth, risk, after, debit = (one(sent.spans, step) for step in ("auth", "risk_check", "afterwards", "debit"))
    assert comes_after(risk, auth) and comes_after(debit, risk) and not comes_after(debit, after)
    assert run_ids(sent.spans) == {"a=b&c/é"} and {span.attributes[wire.WORKFLOW] for span in sent.spans} == {name}
    assert risk.attributes[wire.AGENT] == "risk" and adds_up(sent.spans)
    handoff = one(sent.spans, "risk")
    assert one(sent.spans, wire.RESUME).parent_id == handoff.span_id
    assert handoff.attributes[wire.INPUT] == '{"order_id":"o-1"}'


def test_a_reply_joined_last_still_shows_its_loss(sent):
    with truepath.run("payment"):
        with truepath.resume(truepath.handoff(to="risk")) as part:
            do("risk_check")
        truepath.join(part.reply())
    assert adds_up(sent.spans)
    assert not adds_up([span for span in sent.spans if span.attributes.get(wire.AGENT) != "risk"])


def test_a_carrier_stays_small_however_many_replies_were_joined(sent):
    with truepath.run("payment"):
        for _ in range(300):
            with truepath.resume(carrier := truepath.handoff(to="worker")):
                answer = truepath.reply()
            truepath.join(answer)
    assert len(carrier[wire.CARRIER]) < 2500 and adds_up(sent.spans)


GOOD = "v=1&run=r&parent=" + "1" * 32 + "-" + "2" * 16


@pytest.mark.parametrize(
    "headers",
    [None, {}, 5, "text", {wire.CARRIER: None}, {wire.CARRIER: b"\xff"}]
    + [
        {wire.CARRIER: text} for text in (GOOD[:-3], GOOD + "&clock=zz", GOOD.replace("v=1", "v=2"), GOOD + "x" * 10**6)
    ],
    ids=lambda headers: str(headers)[:30],
)
def test_without_a_usable_carrier_the_work_just_runs(sent, headers):
    with truepath.resume(headers) as run:
        truepath.join(headers)
        run.set_output(1)
        assert (run.id, truepath.reply(), run.reply(), run.pause(), truepath.handoff(to="x")) == ("", {}, {}, {}, {})
        do("work")
    assert run_ids(sent.spans) == {None}


def test_a_reply_from_another_run_is_ignored(sent, caplog):
    with truepath.run("payment"):
        stray = truepath.reply()
    with truepath.run("payment", id="mine"):
        truepath.join(stray)
    assert adds_up([span for span in sent.spans if run_ids([span]) == {"mine"}]) and "another run" in caplog.text


def test_only_a_resumed_pause_settles_the_outcome(sent):
    with truepath.run("payment") as run:
        with pytest.raises(KeyError), truepath.resume(truepath.handoff(to="risk")):
            raise KeyError
        carrier = run.pause()
    with truepath.resume(carrier):
        do("debit")
    ends = [span for span in sent.spans if span.attributes[wire.OPERATION] in (wire.RESUME, wire.INVOKE_WORKFLOW)]
    assert [span.attributes.get(wire.OUTCOME) for span in ends] == [None, "paused", "success"]


def test_sampling_keeps_or_drops_whole_runs(sent):
    truepath.configure(sample_rate=0.25)
    carriers = []
    for number in range(400):
        with truepath.run("payment", id=number):
            do("auth")
            carriers.append(truepath.handoff(to="risk"))
    truepath.configure(sample_rate=0.9)
    for carrier in carriers:
        with truepath.resume(carrier):
            do("risk_check")
    kept = run_ids(sent.spans)
    assert 70 < len(kept) < 130 and len(sent.spans) == 5 * len(kept) and adds_up(sent.spans)


def test_after_a_fork_each_process_sends_its_own_spans_once(sink, tmp_path):
    code = """
        import os, sys
        with truepath.run("before"):
            pass
        with truepath.run("payment"):
            with truepath.step("auth"):
                pass
            child = os.fork()
            with truepath.step("in_parent" if child else "in_child"):
                pass
        with truepath.run("after"):
            pass
        assert truepath.flush(30)
        sys.exit(os.waitpid(child, 0)[1] if child else 0)
    """
    execute(code, sink.url, tmp_path)
    assert adds_up(sink.spans) and len(sink.spans) == 7 and len(run_ids(sink.spans)) == 4
    assert comes_after(one(sink.spans, "in_child"), one(sink.spans, "auth"))
    assert run_ids([one(sink.spans, "in_child")]) == run_ids([one(sink.spans, "payment")])


def test_forking_under_load_neither_hangs_nor_repeats(sink, tmp_path):
    code = """
        import multiprocessing, threading
        pay = truepath.workflow("payment")(truepath.step("auth")(lambda: None))
        busy = threading.Thread(target=lambda: [pay() for _ in range(3000)])
        pay()
        busy.start()
        children = [multiprocessing.get_context("fork").Process(target=pay) for _ in range(10)]
        for child in children:
            child.start()
        for each in (*children, busy):
            each.join()
        assert truepath.flush(30)
    """
    execute(code, sink.url, tmp_path)
    assert adds_up(sink.spans) and len(sink.spans) == 2 * 3011


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_s_tasks_belong_to_the_run_that_submitted_them(sink, tmp_path, method):
    code = """
        import multiprocessing, sys
        from concurrent.futures import ProcessPoolExecutor
        @truepath.step
        def score(run):
            return run
        if __name__ == "__main__":
            with ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as pool:
                for run in ("a", "b"):
                    with truepath.run("payment", id=run):
                        assert list(pool.map(score, [run])) == [run]
    """
    execute(code, sink.url, tmp_path, method)
    steps = [span.attributes for span in sink.spans if wire.TOOL_NAME in span.attributes]
    assert [(step[wire.RUN_ID], step[wire.TOOL_RESULT]) for step in steps] == [("a", '"a"'), ("b", '"b"')]
    assert adds_up(sink.spans) and not adds_up([span for span in sink.spans if "payment" in span.name])
