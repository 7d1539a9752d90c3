from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import LCSseq

from tests.fidelity.building import PAYMENT, call, run_of, scorer_of
from truepath_analytics.fidelity import transitions

PASS = call("risk_check", "pass")
ONCE = "steps: [{id: a, mandatory: true}, {id: b, must_follow: a, max_count: 1}, {id: x, forbidden: true}]"
DIAMOND = """
steps:
  - {id: a, mandatory: true}
  - {id: b, must_follow: [a]}
  - {id: c, must_follow: [a]}
  - {id: d, must_follow: [b, c]}
  - {id: e, must_follow: [c]}
"""


def aligned(template, *calls):
    scorer, run = scorer_of(template), run_of(*calls)
    return scorer.align(run, scorer.score(run))


def test_asr():
    assert transitions("ABCD", "ABD") == pytest.approx((1 / 3, 1 / 2, 2 / 5))
    assert (transitions("A", "A").f1, transitions("A", "B").f1, transitions("AB", "A").f1) == (1, 0, 0)


@pytest.mark.parametrize(
    ("template", "calls", "rows"),
    [
        (PAYMENT, ["auth", "log", call("risk_check", ok=False), PASS, "debit"], "match other failed match match"),
        (PAYMENT, ["auth", call("risk_check", "deny")], "match match"),
        (PAYMENT, ["auth", "debit"], "match skipped match"),
        (PAYMENT, ["auth"], "match skipped skipped"),
        (PAYMENT, ["debit", "auth", PASS], "moved match match"),
        (PAYMENT, [PASS, "debit", "auth"], "match match moved"),
        (PAYMENT, ["auth", (PASS, "debit")], "match match moved"),
        (ONCE, ["a", "b", "x", "b"], "match match extra extra"),
    ],
)
def test_rows(template, calls, rows):
    result = aligned(template, *calls)

    assert " ".join(row.move for row in result.rows) == rows
    assert result.edit_distance == sum(move in ("skipped", "extra", "moved") for move in rows.split())


def test_a_skipped_step():
    result = aligned(PAYMENT, "auth", "debit")

    assert (result.observed, result.expected) == (("auth", "debit"), ("auth", "risk_check", "debit"))
    assert (result.recall, result.precision, result.asr) == (0, 0, 0)


@given(st.lists(st.sampled_from("abcde"), max_size=8))
def test_the_expected_sequence_is_permitted(names):
    assert scorer_of(DIAMOND).score(run_of(*aligned(DIAMOND, *names).expected)).verdict == "pass"


def test_no_permitted_order_needs_fewer_moves():
    scorer = scorer_of(DIAMOND)
    runs = {order: run_of(*order) for order in permutations("abcde")}
    permitted = [order for order, run in runs.items() if scorer.score(run).verdict == "pass"]

    for order, run in runs.items():
        result = scorer.align(run, scorer.score(run))
        assert result.expected in permitted
        assert result.edit_distance == min(LCSseq.distance(order, other) for other in permitted)
