import asyncio

import pytest

import truepath
from tests.instrumentation.support import CARD, adds_up, one, result
from truepath import hooks, wire


class Recorder(hooks.Hook):
    def __init__(self):
        self.seen = []

    def before_step(self, call):
        if call.name == "debit":
            raise truepath.Blocked("Run risk_check first.", [("order:debit:risk_check", "No risk check yet")])
        self.seen.append(("before", call.run.id, call.run.input, call.agent, call.name, call.arguments))

    def after_step(self, call):
        self.seen.append(("after", call.name, call.ok, call.result))

    def message(self, run, agent, role, text):
        self.seen.append((role, text))

    def carry(self, run, handoff):
        return f'{{"calls": {len(self.seen)}, "&": "é"}}'

    def receive(self, run, carried):
        self.seen.append(("received", run.id, carried))


@pytest.fixture
def hook():
    before = hooks.set_hook(recorder := Recorder())
    yield recorder
    hooks.set_hook(before)


@pytest.mark.parametrize("settings", [{}, {"sample_rate": 0}, {"enabled": False}])
def test_the_hook_sees_masked_steps_messages_and_carriers_whether_or_not_they_are_sent(sent, hook, settings):
    truepath.configure(**settings)
    with truepath.run("payment", id="r", input={"pin": 1234}):
        truepath.message("user", f"use {CARD}")
        with truepath.resume(truepath.handoff(to="risk")):
            truepath.step("check")(lambda card: "pass")(CARD)
            with pytest.raises(ZeroDivisionError):
                truepath.step("score")(lambda: 1 / 0)()
            answer = truepath.reply()
        truepath.join(answer)
        with truepath.step("notify"):
            pass

    assert hook.seen == [
        ("user", f"use {wire.MASKED}"),
        ("received", "r", '{"calls": 1, "&": "é"}'),
        ("before", "r", "", "risk", "check", f'{{"card":"{wire.MASKED}"}}'),
        ("after", "check", True, '"pass"'),
        ("before", "r", "", "risk", "score", "{}"),
        ("after", "score", False, ""),
        ("received", "r", '{"calls": 6, "&": "é"}'),
        ("before", "r", f'{{"pin":"{wire.MASKED}"}}', "", "notify", ""),
        ("after", "notify", True, ""),
    ]
    assert bool(sent.spans) == (not settings)


def test_a_blocked_step_of_any_kind_does_not_run(sent, hook):
    ran, debit = [], truepath.step("debit")

    def block():
        with debit:
            ran.append(1)

    async def coroutine():
        ran.append(1)

    async def stream():
        yield ran.append(1)

    async def consume():
        return [item async for item in debit(stream)()]

    attempts = [
        block,
        debit(lambda: ran.append(1)),
        lambda: list(debit(lambda: (yield ran.append(1)))()),
        lambda: asyncio.run(debit(coroutine)()),
        lambda: asyncio.run(consume()),
    ]
    with truepath.run("payment"):
        for attempt in attempts:
            with pytest.raises(truepath.Blocked, match="risk_check first"):
                attempt()

    assert not ran and not hook.seen and adds_up(sent.spans)
    root, *steps = reversed(sent.spans)
    assert [(step.attributes[wire.OUTCOME], step.parent_id) for step in steps] == [("prevented", root.span_id)] * 5
    assert result(steps[0]) == [{"rule": "order:debit:risk_check", "message": "No risk check yet"}]


def test_a_broken_hook_stops_nothing(sent, hook, faults_expected):
    hook.before_step = hook.after_step = hook.carry = hook.receive = hook.message = lambda *_: 1 / 0
    with truepath.run("payment"), truepath.resume(truepath.handoff(to="risk")):
        truepath.message("user", "yes")
        assert truepath.step("check")(lambda: "pass")() == "pass"
    assert one(sent.spans, "check").ok and adds_up(sent.spans)
