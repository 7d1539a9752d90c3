"""Agents for the guard's benchmark. Each makes one run that keeps every rule, and gives its steps and its spans."""

import asyncio
from itertools import count, islice
from pathlib import Path

import truepath
from truepath_analytics.fidelity import load_template, parse_template

LIMITS = """
workflow_template:
  name: limits
  steps:
    - {id: quote}
    - id: buy
      must_follow: [quote]
      max_count: 1000000
      precondition:
        within_quote: args.price <= quote.result.price
        few_enough: size(quote.calls) < 1000000
        none_withdrawn: quote.calls.all(each, each.result.status == 'firm')
"""
GATHERED = "workflow_template: {name: gathered, steps: [{id: fetch}, {id: store, must_follow: [fetch]}]}"
EXAMPLES = Path(__file__).parents[1] / "examples" / "templates"
TEMPLATES = (
    *(load_template(EXAMPLES / f"{name}.yaml") for name in ("checkout", "payment", "retail")),
    *map(parse_template, (LIMITS, GATHERED)),
)

_numbers = count()


def fresh(how_many):
    """No id or amount comes twice, so that no cache of values can help."""
    return [(f"p-{number}", 1 + number / 100 % 40_000) for number in islice(_numbers, how_many)]


@truepath.step
def auth(customer_id, channel, country):
    return {"verified": True, "level": 2}


@truepath.step
def risk_check(order_id, payment_id, amount, currency):
    return "pass"


@truepath.step
def debit(order_id, payment_id, amount, currency):
    return {"status": "done", "fee": 0.12}


@truepath.step
def receipt(payment_id, channel, language):
    return "sent"


def checkout(payments, workflow="checkout"):
    batch = fresh(payments)
    with truepath.run(workflow):
        with truepath.agent("intake"):
            auth("c-1", "web", "DE")
        with truepath.agent("risk"):
            for id, amount in batch:
                risk_check(id, id, amount, "EUR")
        with truepath.agent("ledger"):
            for id, amount in batch:
                debit(id, id, amount, "EUR")
                if workflow == "payment":
                    receipt(id, "mail", "de")
    steps = 1 + payments * (3 if workflow == "payment" else 2)
    return steps, steps + 4


def payment(payments):
    return checkout(payments, "payment")


@truepath.step
def find_user_id_by_email(email):
    return "user-1"


@truepath.step
def get_order_details(order_id):
    return {"order_id": order_id, "status": "pending", "items": [{"item_id": order_id, "price": 20}]}


@truepath.step
def cancel_pending_order(order_id, reason):
    return {"order_id": order_id, "status": "cancelled"}


def retail(orders):
    """A conversation. Its messages count as steps, since the guard takes them in too."""
    with truepath.run("retail"):
        find_user_id_by_email("a user")
        for id, _ in fresh(orders):
            truepath.message("user", f"Please cancel {id}")
            get_order_details(id)
            truepath.message("assistant", f"That is {id}, for 20 dollars. Shall I?")
            truepath.message("user", f"Yes, {id}")
            cancel_pending_order(id, "no longer needed")
    return 1 + 5 * orders, 2 + 5 * orders


@truepath.step
def quote(item, quantity, currency):
    return {"status": "firm", "price": quantity * 2}


@truepath.step
def buy(item, price, currency):
    return "bought"


def limits(items):
    """Every rule of `buy` but one is about all the calls so far."""
    with truepath.run("limits"):
        for id, amount in fresh(items):
            quote(id, amount, "EUR")
            buy(id, amount, "EUR")
    return 2 * items, 2 * items + 1


@truepath.step
async def fetch(item, source, language):
    await asyncio.sleep(0)
    return "fetched"


@truepath.step
async def store(item, folder, language):
    return "stored"


def gathered(items):
    """All at once, with no field to tell the calls apart."""

    async def copy(id):
        await fetch(id, "web", "de")
        await store(id, "inbox", "de")

    async def copy_all():
        with truepath.run("gathered"):
            await asyncio.gather(*(copy(id) for id, _ in fresh(items)))

    _loop.run_until_complete(copy_all())
    return 2 * items, 2 * items + 1


_loop = asyncio.new_event_loop()
