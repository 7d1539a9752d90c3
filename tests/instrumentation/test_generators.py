import asyncio
import gc
import itertools
import weakref

import pytest

import truepath
from tests.instrumentation.support import adds_up, execute, one, result, run_ids
from truepath import wire


@truepath.step
def child():
    pass


@truepath.step
def numbers():
    try:
        yield from range(10)
    finally:
        child()


@truepath.step
async def tokens():
    try:
        for token in "abc":
            await asyncio.sleep(0.01)
            yield token
    finally:
        await asyncio.sleep(0)
        child()


def test_send_throw_and_the_return_value_pass_through(sent):
    @truepath.step
    def dialogue():
        heard = yield "first"
        try:
            yield heard
        except KeyError:
            yield "caught"
        return "done"

    talk = dialogue()
    assert [next(talk), talk.send("echo"), talk.throw(KeyError())] == ["first", "echo", "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(talk)
    assert result(one(sent.spans, "dialogue")) == "done"


def test_asend_and_athrow_pass_through(sent):
    @truepath.step
    async def dialogue():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        raise ValueError("end")

    async def main():
        talk = dialogue()
        assert [await anext(talk), await talk.asend("e"), await talk.athrow(KeyError())] == ["first", "e", "caught"]
        with pytest.raises(ValueError, match="end"):
            await anext(talk)

    asyncio.run(main())
    assert one(sent.spans, "dialogue").error == "end"


def test_a_stream_consumed_after_its_handler_returns_keeps_the_run_open(sent):
    @truepath.workflow("chat")
    async def handler():
        return tokens()

    async def main():
        stream = await asyncio.create_task(handler())
        assert not adds_up(sent.spans)
        return [await asyncio.ensure_future(anext(stream))] + [token async for token in stream]

    assert asyncio.run(main()) == ["a", "b", "c"]
    stream = one(sent.spans, "tokens")
    assert stream.end - stream.start >= 25e6 and result(stream) == ["a", "b", "c"]
    assert stream.parent_id == one(sent.spans, "chat").span_id
    assert one(sent.spans, "child").parent_id == stream.span_id
    assert len(run_ids(sent.spans)) == 1 and adds_up(sent.spans)


def test_the_consumer_s_steps_are_not_the_generator_s_children(sent):
    @truepath.agent("writer")
    def write():
        with truepath.step("draft"):
            yield 1
            child()

    with truepath.run("chat"):
        for _ in write():
            with truepath.step("show"):
                pass

    assert one(sent.spans, "show").parent_id == one(sent.spans, "chat").span_id
    assert wire.AGENT not in one(sent.spans, "show").attributes
    assert one(sent.spans, "child").parent_id == one(sent.spans, "draft").span_id


def _break(stream):
    for _ in stream:
        break


@pytest.mark.parametrize(
    "abandon", [_break, lambda stream: (next(stream), stream.close()), lambda stream: list(itertools.islice(stream, 2))]
)
def test_an_abandoned_generator_ends_its_span(sent, abandon):
    with truepath.run("report"):
        abandon(numbers())
    span = one(sent.spans, "numbers")
    assert span.ok and one(sent.spans, "child").parent_id == span.span_id and adds_up(sent.spans)


def test_an_abandoned_generator_frees_what_it_held(sent):
    class Connection:
        pass

    @truepath.step
    def rows(connection):
        yield 1
        yield 2

    connection = Connection()
    alive = weakref.ref(connection)
    gc.disable()
    try:
        _break(rows(connection))
        del connection
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("keep", [False, True])
def test_an_abandoned_async_generator_cleans_up_quietly(sent, caplog, keep):
    kept = []

    async def main():
        with truepath.run("chat"):
            stream = tokens()
            await anext(stream)
            kept.append(stream if keep else None)
            del stream
            await asyncio.sleep(0.01)

    asyncio.run(main())
    assert one(sent.spans, "child").parent_id == one(sent.spans, "tokens").span_id and adds_up(sent.spans)
    assert not caplog.records


def test_a_generator_that_is_never_started_is_no_call(sent):
    with truepath.run("report"):
        stream = numbers()
    assert not adds_up(sent.spans)
    del stream
    assert adds_up(sent.spans) and sent.steps == []


def test_a_timeout_inside_the_generator_still_fires(sent):
    @truepath.step
    async def slow():
        async with asyncio.timeout(0.05):
            yield 1
            await asyncio.sleep(9)

    async def main():
        return [item async for item in slow()]

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    span = one(sent.spans, "slow")
    assert span.attributes["error.type"] == "TimeoutError" and span.end - span.start < 5e9


def test_cancellation_ends_the_span_as_an_error(sent):
    @truepath.step
    async def wait():
        await asyncio.sleep(9)

    async def main():
        stream = tokens()
        tasks = [asyncio.ensure_future(anext(stream)), asyncio.create_task(wait())]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)
        assert [one(sent.spans, name).attributes["error.type"] for name in ("tokens", "wait")] == ["CancelledError"] * 2

    asyncio.run(main())


def test_a_long_stream_s_result_is_bounded(sent):
    assert sum(truepath.step("many")(lambda: (yield from range(20_000)))()) == 199_990_000
    span = one(sent.spans, "many")
    assert len(span.attributes[wire.TOOL_RESULT]) <= 65536 and result(span)[-1] == wire.CUT


def test_a_block_collected_elsewhere_does_not_disturb_the_run_there(sent):
    def undecorated():
        with truepath.step("stale"):
            yield

    async def first():
        with truepath.run("first"):
            stream = undecorated()
            next(stream)
            return stream

    streams = [asyncio.run(first())]
    with truepath.run("second", id="second"):
        streams.clear()
        child()
    assert one(sent.spans, "child").attributes[wire.RUN_ID] == "second" and adds_up(sent.spans)


def test_a_generator_left_suspended_at_exit_is_sent(sink, tmp_path):
    code = """
        @truepath.step
        def rows():
            yield 1
            yield 2
        with truepath.run("report"):
            started, untouched = rows(), rows()
            next(started)
    """
    execute(code, sink.url, tmp_path)
    assert result(one(sink.spans, "rows")) == [1] and adds_up(sink.spans)
