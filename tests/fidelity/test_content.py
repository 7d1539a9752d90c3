"""Expressions and schemas on content as it really arrives."""

import json
import random

import pytest

from tests.fidelity.building import call, run_of, score, scorer_of
from truepath.wire import CUT, MASKED
from truepath_analytics.runs.model import Call, Kind

CARDS = {"cards": [{"id": "a", "number": MASKED}, {"id": "b", "number": "1"}]}


def status(expression, *calls):
    template = f"steps: [{{id: a}}, {{id: b, precondition: {json.dumps(expression)}}}]"
    return score(template, *calls).statuses["precondition:b"]


@pytest.mark.parametrize(
    ("expression", "arguments", "expected"),
    [
        ("args.n * 1.5 == 3 && args.n + 0.5 > 2 && size(args.l) < 2.5", {"n": 2, "l": [1]}, "kept"),
        ("args.n / 2 == 3.5 && args.n % 2 == 1 && args.n / 7 == 1", {"n": 7}, "kept"),
        ("args.fee + args.net == args.total", {"fee": 0.1, "net": 0.2, "total": 0.3}, "kept"),
        ("args.id + 1 == 9007199254740994", {"id": 9007199254740993}, "kept"),
        ("args.s + 'b' == 'ab' && args.l + [2] == [1, 2]", {"s": "a", "l": [1]}, "kept"),
        ("timestamp(args.t) + duration('1h') > timestamp(args.t)", {"t": "2024-05-15T10:00:00Z"}, "kept"),
        (
            "timestamp(args.t) - timestamp('2024-05-15T00:00:00Z') < duration('24h')",
            {"t": "2024-05-15T10:00:00Z"},
            "kept",
        ),
        (
            "math.ceil(args.n) == 2 && args.s.lowerAscii() == 'x' && type(args.s) == string",
            {"n": 1.5, "s": "X"},
            "kept",
        ),
        ("cel.bind(l, args.l, l.map(x, x * 2).sort() == [2, 4] && l[size(l) - 1] == 1)", {"l": [2, 1]}, "kept"),
        ("args.l.all(args, args > 0) && args['odd key'] == 1", {"l": [1], "odd key": 1}, "kept"),
        ("args.m.all(k, args.m[k].n > 0) && 'x' in args.m", {"m": {"x": {"n": 1, "card": MASKED}}}, "kept"),
        ("args.l.exists_one(x, x.n == 1) && args.l.map(x, x.n > 1, x)[0].n == 2", {"l": [{"n": 1}, {"n": 2}]}, "kept"),
        (r"args.s.matches(r'^[\pL\d]{1,200}$') && !args.s.matches('^1')", {"s": "Zoë1"}, "kept"),
        ("!has(args.n) || args.n < 5", {}, "kept"),
        ("args.n < 5", {}, "broken"),
        ("args.n.deeper < 5", {"n": 1}, "broken"),
        ("args.l[3] == 1", {"l": [1]}, "broken"),
        ("args.l.all(x, x.n > 0)", {"l": [{}]}, "broken"),
        ("args.n * args.n > 0", {"n": 2**62}, "unknown"),
        ("args.n < 5", {"n": "3"}, "unknown"),
        ("args.n / 0 > 1", {"n": 1}, "unknown"),
        ("args.n", {"n": 1}, "unknown"),
        # Marks
        ("args.n < 5", {"n": 1, "card": MASKED}, "kept"),
        ("args.n < 5", {"n": 9, "card": MASKED}, "broken"),
        ("args.card != '1'", {"card": MASKED}, "unknown"),
        ("args.note.contains('x')", {"note": f"card {MASKED}"}, "unknown"),
        ("args.n < 5 || args.card == '1'", {"n": 1, "card": MASKED}, "kept"),
        ("args.n < 5 && args.card == '1'", {"n": 9, "card": MASKED}, "broken"),
        ("args.gone < 5 || args.card == '1'", {"card": MASKED}, "unknown"),
        ("args.card == '1' && args.gone < 5", {"card": MASKED}, "broken"),
        ("!(args.gone < 5 && args.card == '1')", {"card": MASKED}, "unknown"),
        ("has(args.card)", {"card": MASKED}, "kept"),
        ("size(args.cards.filter(c, c.id == 'a')) == 1", CARDS, "kept"),
        ("args.cards.exists(c, c.number == '1')", CARDS, "kept"),
        ("args.cards.exists(c, c.number == '2')", CARDS, "unknown"),
        ("args.cards.all(c, has(c.number))", CARDS, "kept"),
        ("args.cards.all(c, !has(c.number) || c.number == '1')", CARDS, "unknown"),
        ("args.cards[0] == args.cards[1]", CARDS, "unknown"),
        ("args.n < 5", {"n": 1, CUT: CUT}, "kept"),
        ("args.n < 5", {CUT: CUT}, "unknown"),
        ("!has(args.n)", {CUT: CUT}, "unknown"),
        ("size(args.l) < 3", {"l": [1, CUT]}, "unknown"),
        ("args.l[0] == 1", {"l": [1, CUT]}, "kept"),
        ("args.l.all(x, x == 1)", {"l": [1, CUT]}, "unknown"),
        ("2 in args.l", {"l": [1, CUT]}, "unknown"),
        ("args.o.n == 1", {"o": MASKED}, "unknown"),
        ("args.o.n == 1", {"o": CUT}, "unknown"),
    ],
)
def test_expression(expression, arguments, expected):
    assert status(expression, call("b", raw=json.dumps(arguments))) == expected


@pytest.mark.parametrize(
    ("expression", "text", "expected"),
    [
        ("a.result == 'pass'", "pass", "kept"),
        ("a.result == 'pass'", '"pass"', "kept"),
        ("a.result == null", "null", "kept"),
        ("a.result.score < 5", "Error: no such customer", "broken"),
        ("a.result.score < 5", "{'score': 1}", "unknown"),
        ("a.result.score < 5", '{"score": 1, "trunc', "unknown"),
        ("a.result.score < 5", "[" * 5000, "unknown"),
        ("size(a.result) > 0", "[" * 300 + "]" * 300, "kept"),
        ("a.result != 1", "[" * 300 + "]" * 300, "unknown"),
    ],
    ids=lambda value: value[:20],
)
def test_a_result_is_json_or_plain_text(expression, text, expected):
    assert status(expression, Call(Kind.STEP, "a", result=text), "b") == expected


def test_calls_lists_the_successful_ones_that_precede_oldest_first():
    calls = call("a", 1), call("a", ok=False), call("a", 2, by="other"), (call("a", 3), "b"), call("a", 4)

    assert status("a.calls.map(c, c.result) == [1, 2] && size(a.calls) == 2", *calls) == "kept"
    assert status("a.calls[0].result == 1 && a.result == 2 && a.agent == 'other'", *calls) == "kept"
    assert status("size(a.calls) == 0 && a.calls == []", "b") == "kept"


def test_the_templates_own_error_is_shown():
    result = score("steps: [{id: a, precondition: args.n > 5}]", call("a", n="six"))

    assert "could not be evaluated: No matching overloads found : _>_(string, int64)" in result.unknown[0].reason


FIELDS = "{n: {type: number}, note: {type: string}, l: {items: {minimum: 0}}}"
SCHEMA = f"{{additionalProperties: true, required: [n], properties: {FIELDS}}}"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"n": 1, "card": MASKED, "rest": [CUT], "note": f"card {MASKED}"}, "kept"),
        ({"n": "1", "card": MASKED}, "broken"),
        ({"card": MASKED}, "broken"),
        ({"n": MASKED}, "unknown"),
        ({CUT: CUT}, "unknown"),
        ({"n": 1, "l": [1, CUT]}, "unknown"),
        ({"n": 1, "l": [-1, CUT]}, "broken"),
        ("n=1", "broken"),
        pytest.param('{"n": ' + "[" * 600 + "]" * 600 + "}", "unknown", id="deep"),
        ('{"n": 1, "note": "cut by an attribute lim', "unknown"),
    ],
)
def test_schema(arguments, expected):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)

    assert score(f"steps: [{{id: a, arguments: {SCHEMA}}}]", call("a", raw=text)).statuses["arguments:a"] == expected


def test_only_what_rules_read_is_asked_for():
    scorer = scorer_of("""
    steps:
      - {id: a}
      - {id: b, must_follow: [{step: a, same: [id]}]}
      - {id: c, precondition: "d.result.score < args.limit && d.calls.all(x, x.args.n > 0) && size(e.calls) > 0"}
      - {id: d}
      - {id: e}
    """)

    assert scorer.fields(Kind.STEP, "a") == ({("id",)}, {("id",)})
    assert scorer.fields(Kind.STEP, "c") == ({("limit",)}, set())
    assert scorer.fields(Kind.STEP, "d") == ({("n",)}, {("score",)})
    assert scorer.reads(Kind.STEP, "e") == scorer.reads(Kind.HANDOFF, "a") == (False, False)
    assert not scorer.needs_run and not scorer.needs_messages


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        ("args.s.matches('^a') && !args.s.matches('b$')", lambda s, _: s[:1] == "a" and s[-1:] != "b"),
        ("args.s.matches('^a') && args.s != 'ab'", lambda s, _: s[:1] == "a" and s != "ab"),
        ("args.s.matches('^a') && size(args.s) == 2", lambda s, _: s[:1] == "a" and len(s) == 2),
        ("cel.bind(s, args.s, s.matches('a') && s.endsWith('b'))", lambda s, _: "a" in s and s[-1:] == "b"),
        ("args.l.exists(x, x.t.matches('a'))", lambda _, texts: any("a" in t for t in texts)),
        ("args.l.all(x, x.t.matches('a') || x.t == args.s)", lambda s, texts: all("a" in t or t == s for t in texts)),
        (
            "args.l.filter(x, x.t.matches('a')) == [{'t': 'ab'}]",
            lambda _, texts: [t for t in texts if "a" in t] == ["ab"],
        ),
        ("args.l.map(x, x.t).exists(t, t.matches('^b') && t > 'ba')", lambda _, texts: any(t > "ba" for t in texts)),
        ("math.least(2, size(args.l)) == size(args.s)", lambda s, texts: min(2, len(texts)) == len(s)),
        ("math.least(1, size(args.l)) < size(args.l)", lambda _, texts: len(texts) > 1),
    ],
)
def test_an_answer_is_reused_only_for_values_that_the_expression_cannot_tell_apart(expression, holds):
    scorer, rng = scorer_of(f"steps: [{{id: b, precondition: {json.dumps(expression)}}}]"), random.Random(0)
    seen = set()
    for _ in range(300):
        text, *texts = ("".join(rng.choices("ab\0", k=rng.randrange(4))) for _ in range(rng.randrange(1, 5)))
        result = scorer.score(run_of(call("b", raw=json.dumps({"s": text, "l": [{"t": each} for each in texts]}))))
        assert result.verdict == ("pass" if holds(text, texts) else "fail"), (text, texts)
        seen.add(result.verdict)
    assert len(seen) == 2


def test_a_violation_quotes_its_own_text_and_not_an_earlier_one_that_matched_alike():
    scorer = scorer_of("""steps: [{id: b, precondition: "args.iban.matches('^DE')"}]""")

    messages = [scorer.score(run_of(call("b", iban=iban))).violations[0].message for iban in ("FR1", "NL22")]

    assert "FR1" in messages[0]
    assert "NL22" in messages[1]
