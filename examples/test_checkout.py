"""Tests of an agent's process, with no server.

Run `pip install ".[server]" pytest`, then `pytest examples/test_checkout.py`.
"""

from pathlib import Path

import pytest

import truepath
from truepath_analytics import guard

TEMPLATE = Path(__file__).parent / "templates" / "checkout.yaml"
pytestmark = pytest.mark.truepath(TEMPLATE)


@truepath.step
def auth():
    return "ok"


@truepath.step
def risk_check(order_id):
    return "deny" if order_id == "stolen" else "pass"


@truepath.step
def debit(order_id):
    return "done"


@truepath.workflow("checkout")
@truepath.agent("cashier")
def pay(order_id, hurry=False):
    auth()
    if hurry or risk_check(order_id) == "pass":
        debit(order_id)


def test_a_payment_follows_the_process(truepath_runs):
    pay("order-7")
    truepath_runs.assert_verdict("pass")
    truepath_runs.assert_steps([..., "risk_check", "debit"])


def test_stopping_at_a_denial_is_right(truepath_runs):
    pay("stolen")
    truepath_runs.assert_fidelity(at_least=1)


def test_a_hurried_payment_is_caught(truepath_runs):
    pay("order-7", hurry=True)
    assert truepath_runs.one.broken[0] == "missing:risk_check"


def test_the_guard_prevents_it(truepath_runs):
    with guard.install(TEMPLATE), pytest.raises(truepath.Blocked, match="First call risk_check"):
        pay("order-7", hurry=True)
    assert "order:debit:risk_check" in truepath_runs.one.prevented


def test_it_is_dependable(truepath_runs):
    trials = truepath_runs.repeat(lambda: pay("order-7"), times=10)
    trials.assert_pass_hat_k(5, at_least=0.9)
    trials.assert_reproducible(at_least=0.9)
