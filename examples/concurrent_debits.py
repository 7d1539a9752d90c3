"""Two threads debit one order at the same moment. Under `max_count: 1` the guard lets exactly one through.

It needs the [guard] extra, and no server: `TRUEPATH_ENABLED=false python examples/concurrent_debits.py`.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import truepath
from truepath_analytics import guard

guard.install(Path(__file__).parent / "templates" / "checkout.yaml")
debits = []


@truepath.step
def auth() -> str:
    return "ok"


@truepath.step
def risk_check(order_id: str) -> str:
    return "pass"


@truepath.step
def debit(order_id: str) -> str:
    time.sleep(0.2)  # The bank is slow, so the first debit is still running when the second is checked.
    debits.append(order_id)
    return "done"


with truepath.run("checkout"), ThreadPoolExecutor() as pool:
    auth()
    risk_check("order-7")
    for attempt in [pool.submit(debit, "order-7"), pool.submit(debit, "order-7")]:
        try:
            print(attempt.result())
        except truepath.Blocked as error:
            print(error)

print(f"The debit's body ran {len(debits)} time(s).")
