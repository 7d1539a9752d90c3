import asyncio
import contextlib
import functools
import inspect
import pickle
import random
import subprocess
import sys
import threading
import typing

import pytest
from opentelemetry import trace

import truepath
from tests.instrumentation.support import adds_up, arguments, one, result, run_ids
from truepath import wire


@truepath.step
def plain(order_id: str, amount: int = 5, *, note: str | None = None) -> str:
    """Checks an order."""
    return "pass"


@truepath.step
async def coroutine(order_id: str) -> str:
    return "pass"


@truepath.step
def generator(order_id: str) -> typing.Iterator[str]:
    yield "pass"


@truepath.step
async def async_generator(order_id: str) -> typing.AsyncIterator[str]:
    yield "pass"


def test_a_run_has_its_agents_steps_and_labels(sent):
    @truepath.workflow("payment", task_id=lambda order_id: f"task-{order_id}", version="2.1")
    def pay(order_id):
        with truepath.agent("risk"):
            return {"checked": plain(order_id)}

    assert pay("o-1") == {"checked": "pass"}

    workflow, agent, step = (one(sent.spans, name) for name in ("payment", "risk", "plain"))
    assert (step.parent_id, agent.parent_id, workflow.parent_id) == (agent.span_id, workflow.span_id, "")
    assert len(run_ids(sent.spans) - {None}) == 1 and adds_up(sent.spans)
    assert {span.attributes[wire.WORKFLOW] for span in sent.spans} == {"payment"}
    assert step.attributes[wire.AGENT] == "risk" and wire.AGENT not in workflow.attributes
    assert (arguments(step), result(step)) == ({"order_id": "o-1", "amount": 5, "note": None}, "pass")
    labels = [workflow.attributes[key] for key in (wire.TASK_ID, wire.VERSION, wire.OUTCOME, wire.INPUT, wire.OUTPUT)]
    assert labels == ["task-o-1", "2.1", "success", '{"order_id":"o-1"}', '{"checked":"pass"}']
    assert workflow.resource[wire.FORMAT] == 1 and workflow.resource["host.name"]


@pytest.mark.parametrize("function", [plain, coroutine, generator, async_generator])
def test_a_decorated_function_looks_like_the_original(function):
    original = function.__wrapped__
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    for look in (*kinds, inspect.signature, typing.get_type_hints, inspect.getdoc, inspect.getsource):
        assert look(function) == look(original)
    assert (function.__name__, function.__module__) == (original.__name__, original.__module__)
    assert pickle.loads(pickle.dumps(function)) is function


def test_methods_of_every_kind_in_either_order(sent):
    class Ledger:
        @truepath.step
        def method(self, x):
            return self

        @truepath.step
        @classmethod
        def above_class(cls, x):
            return cls

        @classmethod
        @truepath.step
        def below_class(cls, x):
            return cls

        @truepath.step("static")
        @staticmethod
        def above_static(x):
            return x

        @truepath.step
        @property
        def balance(self):
            return 3

        @truepath.step
        def stream(self, x):
            yield self

    class Branch(Ledger):
        pass

    ledger = Branch()
    answers = [ledger.method(1), ledger.above_class(1), Branch.below_class(1), ledger.above_static(1), ledger.balance]
    assert [*answers, *ledger.stream(1)] == [ledger, Branch, Branch, 1, 3, ledger]
    assert sent.steps == ["method", "above_class", "below_class", "static", "balance", "stream"]
    assert [arguments(span) for span in sent.spans if "balance" not in span.name] == [{"x": 1}] * 5


def test_partials_and_callable_objects(sent):
    class Scorer:
        async def __call__(self, amount):
            return amount

    def fee(rate, amount):
        return rate * amount

    assert truepath.step(functools.partial(fee, 2))(4) == 8
    assert asyncio.run(truepath.step(Scorer())(7)) == 7
    assert [(arguments(span), result(span)) for span in sent.spans] == [({"amount": 4}, 8), ({"amount": 7}, 7)]
    assert sent.steps == ["fee", "Scorer"]


def test_an_async_function_under_a_plain_decorator_is_timed_to_its_end(sent):
    async def debit():
        await asyncio.sleep(0)
        plain("inner")
        raise TimeoutError("bank")

    hidden = truepath.step("debit")(lambda: debit())

    async def main():
        pending = hidden()
        plain.__wrapped__("not traced")
        with truepath.step("sibling"):
            pass
        await pending

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    span = one(sent.spans, "debit")
    assert not span.ok and one(sent.spans, "plain").parent_id == span.span_id
    assert one(sent.spans, "sibling").parent_id == ""


@pytest.mark.parametrize("target", [dict, 3])
def test_what_is_no_function_is_refused_when_decorated(target):
    with pytest.raises(TypeError, match="decorates functions"):
        truepath.step(target)


@pytest.mark.parametrize("error", [ValueError("no funds"), KeyboardInterrupt(), SystemExit(3)])
def test_exceptions_pass_through_and_fail_the_step_and_the_run(sent, error):
    @truepath.step
    def debit():
        raise error

    with pytest.raises(type(error)) as caught, truepath.run("payment"):
        debit()

    assert caught.value is error and error.__context__ is None
    step = one(sent.spans, "debit")
    assert (step.ok, step.error, step.attributes["error.type"]) == (False, str(error), type(error).__name__)
    assert wire.TOOL_RESULT not in step.attributes
    assert one(sent.spans, "payment").attributes[wire.OUTCOME] == "failure"


def test_an_exception_that_cannot_be_printed_still_passes(sent):
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    with pytest.raises(Mute), truepath.step("debit"):
        raise Mute
    assert not one(sent.spans, "debit").ok


def test_a_wrong_call_raises_the_function_s_own_error(sent):
    for function in (plain, generator, async_generator):
        with pytest.raises(TypeError, match="order_id"):
            function()


def test_the_with_form(sent):
    async def main():
        async with truepath.run("payment", input={"a": 1}, id="run-7") as run:
            async with truepath.step("auth", arguments={"user": "ann"}) as step:
                step.set_result(True)
            run.set_output("receipt")
            run.set_outcome("failure")
        return run.id

    assert asyncio.run(main()) == "run-7" and run_ids(sent.spans) == {"run-7"}
    assert (arguments(one(sent.spans, "auth")), result(one(sent.spans, "auth"))) == ({"user": "ann"}, True)
    attributes = one(sent.spans, "payment").attributes
    assert (attributes[wire.OUTPUT], attributes[wire.OUTCOME]) == ('"receipt"', "failure")


def test_one_scope_can_be_open_in_many_tasks(sent):
    scope = truepath.step("shared")

    async def work(number):
        with scope as step:
            for _ in range(number):
                await asyncio.sleep(0)
            step.set_result(number)

    async def main():
        await asyncio.gather(*map(work, range(1, 5)))

    asyncio.run(main())
    assert [result(span) for span in sent.spans] == [1, 2, 3, 4]


def test_a_context_manager_made_from_a_decorated_generator(sent):
    @contextlib.contextmanager
    @truepath.step
    def transaction():
        with contextlib.suppress(KeyError):
            yield "open"

    with transaction() as state:
        raise KeyError(state)
    assert one(sent.spans, "transaction").ok


def test_a_run_inside_a_run_is_another_run(sent):
    with truepath.run("outer", id="a"):
        with truepath.run("inner", id="b"):
            plain("1")
        with truepath.step("after"):
            pass
    assert [one(sent.spans, name).attributes[wire.RUN_ID] for name in ("plain", "after")] == ["b", "a"]
    assert adds_up(sent.spans) and len({span.trace_id for span in sent.spans}) == 2


def test_notes(sent):
    with truepath.run("payment"):
        truepath.message("user", "Yes, pay it")
        truepath.reason("The customer agreed")
        with truepath.step("debit"):
            truepath.read("balance", 4)
            truepath.write("balance", 5)

    notes = [span for span in sent.spans if span.name.startswith("truepath.")]
    assert [tuple(n.attributes.get(key) for key in (wire.OPERATION, wire.NAME, wire.INPUT)) for n in notes] == [
        (wire.MESSAGE, "user", "Yes, pay it"),
        (wire.REASON, None, "The customer agreed"),
        (wire.READ, "balance", "4"),
        (wire.WRITE, "balance", "5"),
    ]
    assert all(note.start == note.end for note in notes)
    assert notes[2].parent_id == one(sent.spans, "debit").span_id


def test_attributes_set_through_opentelemetry_are_kept_and_masked(sent):
    with truepath.run("payment"):
        trace.get_current_span().set_attributes({"region": "eu", "db.password": "x", wire.RUN_ID: "forged"})
    attributes = sent.spans[0].attributes
    assert (attributes["region"], attributes["db.password"]) == ("eu", wire.MASKED)
    assert attributes[wire.RUN_ID] != "forged"
    assert not trace.get_current_span().get_span_context().is_valid


def test_seeding_random_neither_repeats_ids_nor_is_disturbed(sent):
    draws = []
    for steps in (1, 3):
        random.seed(1)
        with truepath.run("payment"):
            for _ in range(steps):
                plain("1")
        draws.append(random.random())
    assert draws[0] == draws[1] and len(run_ids(sent.spans)) == 2 and adds_up(sent.spans)


def test_recursion_to_the_limit_raises_only_the_program_s_own_error(sent, faults_expected):
    @truepath.step
    def down(depth):
        return down(depth + 1)

    with pytest.raises(RecursionError), truepath.run("deep"):
        down(0)
    plain("after")
    assert one(sent.spans, "plain").parent_id == ""


def test_many_threads_in_one_run_add_up(sent):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with truepath.run("payment"):
            threads = [threading.Thread(target=lambda: [plain("1") for _ in range(300)]) for _ in range(6)]
            for thread in threads:
                thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(sent.steps) == 1800 and adds_up(sent.spans)


def test_mypy_sees_through_the_decorators(tmp_path):
    (tmp_path / "user.py").write_text("""
from typing import TypeVar
import truepath
T = TypeVar("T")

@truepath.step
def check(order_id: str) -> int: return 1
@truepath.workflow("payment")
async def pay(order_id: str, *, fast: bool = False) -> bytes: return b""
@truepath.agent("risk")
def same(value: T) -> T: return value
class Ledger:
    @truepath.step("open")
    @classmethod
    def open(cls, name: str) -> float: return 1.0

reveal_type(check)
reveal_type(pay)
reveal_type(same(1.5))
reveal_type(Ledger.open("a"))
check(3)
with truepath.run("payment") as run:
    reveal_type(run.id)
""")
    source = truepath.__path__[0].removesuffix("truepath")
    # Only our own types matter here, and reading other packages' would take ten seconds.
    command = [sys.executable, "-m", "mypy", "--strict", "--no-site-packages", "--follow-imports=silent", "user.py"]
    output = subprocess.run(command, cwd=tmp_path, env={"MYPYPATH": source}, capture_output=True, text=True).stdout
    revealed = [line.partition("Revealed type is ")[2].replace("builtins.", "") for line in output.splitlines()]
    assert [text.strip('"').replace("typing.", "") for text in revealed if text] == [
        "def (order_id: str) -> int",
        "def (order_id: str, *, fast: bool =) -> Coroutine[Any, Any, bytes]",
        "float",
        "float",
        "str",
    ]
    assert output.count("error:") == 1 and 'incompatible type "int"; expected "str"' in output
