import collections
import dataclasses
import datetime
import enum
import json
import uuid
from decimal import Decimal
from pathlib import Path

import attrs
import httpx
import numpy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import truepath
from tests.instrumentation.support import CARD, arguments, one, result
from truepath import wire
from truepath.testing import capture
from truepath.wire import CUT, MASKED


@truepath.step
def take(value, order_id="o-1"):
    return value


class Currency(enum.Enum):
    EUR = "eur"


class Payment(pydantic.BaseModel):
    amount: Decimal
    currency: Currency
    signature: pydantic.SecretStr
    internal: str = pydantic.Field("x", exclude=True)


@dataclasses.dataclass
class Node:
    name: str
    next: object = None


class Hostile:
    def __repr__(self):
        raise SystemExit

    __str__ = __iter__ = __len__ = __repr__

    def __getattribute__(self, name):
        raise SystemExit


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            Payment(amount="10.50", currency="eur", signature="s"),
            {"amount": 10.5, "currency": "eur", "signature": MASKED, "internal": MASKED},
        ),
        (pydantic.RootModel[list[int]]([1]), [1]),
        (pydantic.HttpUrl("https://shop.example/a"), "https://shop.example/a"),
        (Node("a", Node("b")), {"name": "a", "next": {"name": "b", "next": None}}),
        (attrs.make_class("Pair", {"a": attrs.field(), "b": attrs.field(repr=False)})(1, 2), {"a": 1, "b": MASKED}),
        (collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        ((1, {2}, collections.deque([3])), [1, [2], [3]]),
        ({1: "a", None: "b", (1, 2): "c", Currency.EUR: "d"}, {"1": "a", "null": "b", "[1,2]": "c", "eur": "d"}),
        ([datetime.date(2027, 1, 2), datetime.timedelta(minutes=1), Path("/a")], ["2027-01-02", 60, "/a"]),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ([b"text", b"\xff\x00"], ["text", f"<2 bytes>{CUT}"]),
        ([float("nan"), Decimal("Infinity"), 2**70, 10**5000], ["nan", "Infinity", 2**70, CUT]),
        ({"half \ud83d": "\ud83d"}, {"half ?": "?"}),
        ([numpy.int64(3), numpy.float32(0.5), numpy.eye(2), numpy.bool_(True)], [3, 0.5, [[1, 0], [0, 1]], True]),
    ],
    ids=lambda _: "",
)
def test_values_become_json(sent, value, expected):
    assert take(value) is value
    assert arguments(sent.spans[0])["value"] == result(sent.spans[0]) == expected


def test_a_decimal_keeps_its_digits(sent):
    take(Decimal("12345678901234567.10"))
    assert sent.spans[0].attributes[wire.TOOL_RESULT] == "12345678901234567.10"


def test_other_objects_are_named_and_never_touched(sent):
    numbers = iter([1, 2])
    with httpx.Client(verify=False, headers={"x": "private"}) as client:
        take([client, Hostile(), numbers])
    assert result(sent.spans[0]) == [f"<Client>{CUT}", f"<Hostile>{CUT}", f"<list_iterator>{CUT}"]
    assert list(numbers) == [1, 2]


def test_cycles_are_cut_and_repeats_are_not(sent):
    loop, node, shared = {}, Node("a"), [1]
    loop["x"], node.next = loop, node
    take([loop, node, shared, shared])
    assert result(sent.spans[0]) == [{"x": CUT}, {"name": "a", "next": CUT}, [1], [1]]


def _nested(depth, copies):
    value = [0]
    for _ in range(depth):
        value = [value] * copies
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: "QUJD" * 2_000_000,
        lambda: "支払い\n" * 100_000,
        lambda: b"x" * 10_000_000,
        lambda: range(10**15),
        lambda: [1.2345678901234] * 100_000,
        lambda: dict.fromkeys(range(100_000), "value"),
        lambda: {"k" * 1_000_000: 1},
        lambda: _nested(1000, 1),
        lambda: _nested(30, 10),
    ],
)
def test_a_huge_value_is_cut_and_leaves_room_for_the_others(sent, make):
    take(make())
    (span,) = sent.spans
    for text in (span.attributes[wire.TOOL_ARGUMENTS], span.attributes[wire.TOOL_RESULT]):
        assert len(text.encode()) <= 65536 and CUT in text
    assert arguments(span)["order_id"] == "o-1" and result(span)


def test_a_value_near_the_limit_is_whole(sent):
    take(value := [{"id": number, "text": "x" * 100} for number in range(480)])
    assert arguments(sent.spans[0])["value"] == value


def test_a_cut_leaves_no_half_of_a_card_number(sent):
    truepath.configure(max_value_bytes=256)
    with truepath.run("payment"):
        for length in range(90, 130):
            for card in (CARD, "4111 1111 1111 1111"):
                take(text := "a " * length + card + " and so on" * 9)
                truepath.message("user", text)
    assert "4111" not in str([(s.attributes.get(wire.TOOL_RESULT), s.attributes.get(wire.INPUT)) for s in sent.spans])


def test_values_are_taken_at_the_time_of_the_call(sent):
    @truepath.step
    def fill(basket):
        basket.append("added")
        return basket

    fill(["first"]).clear()
    assert (arguments(sent.spans[0]), result(sent.spans[0])) == ({"basket": ["first"]}, ["first", "added"])


def test_every_kind_of_parameter_is_named(sent):
    truepath.step("call")(lambda a, /, b=2, *rest, c, **more: None)(1, 5, 6, c=3, d=4)
    assert arguments(sent.spans[0]) == {"a": 1, "b": 5, "rest": [6], "c": 3, "d": 4}


def test_json_returned_as_text_is_readable_as_json(sent):
    take('{"decision": "pass"}')
    assert result(sent.spans[0]) == {"decision": "pass"}


@pytest.mark.parametrize(
    ("everywhere", "here", "kept"),
    [(True, False, []), (True, "arguments", ["arguments"]), (False, None, []), (False, "result", ["result"])],
)
def test_capture_is_switched_for_one_step_or_all(sent, everywhere, here, kept):
    truepath.configure(capture=everywhere)
    truepath.step("debit", capture=here)(lambda amount: amount)(5)
    assert [key.rpartition(".")[2] for key in sent.spans[0].attributes if ".call." in key] == kept


def test_with_capture_off_no_content_leaves(sent):
    truepath.configure(capture=False)
    with pytest.raises(ValueError), truepath.run("payment", input="private") as run, truepath.agent("a"):
        run.set_output("private")
        truepath.message("user", "private")
        truepath.reason("private")
        truepath.handoff(to="risk", message="private")
        with truepath.step("debit", arguments={"a": "private"}):
            raise ValueError("private")
    assert b"private" not in b"".join(sent.requests) and not one(sent.spans, "debit").ok


def test_an_uncaptured_step_s_error_message_is_kept_from_the_spans_around_it(sent):
    with pytest.raises(ValueError), truepath.run("payment"), truepath.agent("a"), truepath.step("x", capture=False):
        raise ValueError("private")
    assert b"private" not in b"".join(sent.requests) and not any(span.ok for span in sent.spans)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=300) | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=25,
)


@given(values, st.integers(256, 600))
def test_any_value_gives_valid_json_within_the_limit(value, limit):
    with capture() as sent:
        truepath.configure(max_value_bytes=limit)
        take(value)
    text = sent.spans[0].attributes[wire.TOOL_ARGUMENTS]
    assert json.loads(text) and len(text.encode()) <= limit
