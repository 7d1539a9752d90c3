"""Three simulated agents, each in its own process. No model is called, but the tracing is real.

Run it alone, against any server, with `python -m truepath_console.demo.agents URL`. It stops when its input closes.
"""

import multiprocessing
import random
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import truepath

RUNS_A_SECOND = 20
GOOD, BAD, FIXED = "1.0", "1.1", "1.2"
RELEASES = (
    (0, GOOD, "the agents follow the process"),
    (15, BAD, "the risk agent now waves returning customers through"),
    (35, FIXED, "the shortcut is gone"),
)
TASKS = 60

Payment = dict[str, Any]


def work(*, failing: float = 0) -> None:
    time.sleep(random.uniform(0.002, 0.008))
    if random.random() < failing:
        raise TimeoutError("the simulated service did not answer")


@truepath.step
def auth(customer: str) -> str:
    work(failing=0.01)
    return "verified"


@truepath.step
def risk_check(order_id: str, amount: int) -> str:
    work(failing=0.08)
    return "deny" if amount > 9_400 else "pass"


@truepath.step
def debit(order_id: str, amount: int) -> dict[str, str]:
    work(failing=0.03)
    return {"receipt": f"receipt for {amount}"}


@truepath.agent("risk")
def screen(payment: Payment, release: str) -> str:
    if release == BAD and payment["returning"]:
        truepath.reason("A returning customer has been screened before.")
        return "pass"
    with suppress(TimeoutError):
        return risk_check(payment["order_id"], payment["amount"])
    return risk_check(payment["order_id"], payment["amount"])


@truepath.agent("ledger")
def settle(payment: Payment, release: str) -> str:
    return debit(payment["order_id"], payment["amount"])["receipt"]


def serve_agent(act: Callable[[Payment, str], str], name: str, line: Connection, endpoint: str) -> None:
    _configure(endpoint, name)
    with suppress(EOFError, ConnectionError):
        while True:
            carrier, payment, release = line.recv()
            with truepath.resume(carrier):
                answer = None
                with suppress(TimeoutError):
                    answer = act(payment, release)
                line.send((answer, truepath.reply()))
    truepath.flush()


def ask(agent: str, line: Connection, payment: Payment, release: str) -> str:
    line.send((truepath.handoff(to=agent, message=payment), payment, release))
    answer, reply = line.recv()
    truepath.join(reply)
    if answer is None:
        raise TimeoutError(f"the {agent} agent gave up")
    return str(answer)


@truepath.agent("intake")
def take_in(payment: Payment, lines: dict[str, Connection], release: str) -> str:
    truepath.message("user", f"Please pay {payment['amount']} for order {payment['order_id']}.")
    auth(payment["customer"])
    if ask("risk", lines["risk"], payment, release) != "pass":
        return "declined"
    return ask("ledger", lines["ledger"], payment, release)


def simulate(endpoint: str, stop: threading.Event) -> None:
    context = multiprocessing.get_context("spawn")
    lines, processes = {}, []
    for name, act in (("risk", screen), ("ledger", settle)):
        lines[name], far_end = context.Pipe()
        processes.append(context.Process(target=serve_agent, args=(act, name, far_end, endpoint)))
        processes[-1].start()
        far_end.close()
    _configure(endpoint, "intake")
    began, release = time.monotonic(), ""
    while not stop.wait(-(time.monotonic() - began) % (1 / RUNS_A_SECOND)):
        _, current, news = max(each for each in RELEASES if each[0] <= time.monotonic() - began)
        if current != release:
            release = current
            print(f"{time.strftime('%H:%M:%S')} Simulated release {release}: {news}.", flush=True)
        task = random.randrange(TASKS)
        payment = {
            "order_id": f"order-{1000 + task}",
            "customer": f"customer-{task}",
            "amount": random.Random(task).randrange(10, 10_000),
            "returning": task % 5 < 2,
        }
        run = truepath.run("standard_payment", input=payment, task_id=f"payment-{task:02}", version=release)
        with suppress(TimeoutError), run as attempt:
            attempt.set_output(take_in(payment, lines, release))
    for line in lines.values():
        line.close()
    for process in processes:
        process.join()


def _configure(endpoint: str, name: str) -> None:
    truepath.configure(endpoint=endpoint, service_name=f"simulated-{name}")


if __name__ == "__main__":
    input_closed = threading.Event()

    def watch_input() -> None:
        sys.stdin.read()
        input_closed.set()

    threading.Thread(target=watch_input, daemon=True).start()
    simulate(sys.argv[1], input_closed)
