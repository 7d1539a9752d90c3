"""What the guard adds to a step, against the decorator's own cost, in short runs and in one very long one."""

import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from itertools import count, islice
from pathlib import Path
from urllib.request import urlopen

import truepath
from benchmarks.measure import figure, quick, ratio
from truepath_analytics import guard

HERE = Path(__file__).parent
TEMPLATES = HERE.parent / "examples" / "templates"
numbers = count()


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


def pay(workflow, payments):
    """One run. Gives its steps and its spans. Every step matches the template, and every rule is kept."""
    # No id or amount comes twice, so that no cache of values can help.
    batch = [(f"p-{number}", 1 + number / 100) for number in islice(numbers, payments)]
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
    return 1 + payments * (3 if workflow == "payment" else 2)


def cost(workflow, payments, runs, url, guarded):
    """Microseconds of the whole process's CPU for a step, and of the calling thread's."""
    with guard.install(TEMPLATES) if guarded else nullcontext():
        pay(workflow, 1)
        truepath.flush(60)
        urlopen(url).read()
        process, caller = time.process_time(), time.thread_time()
        steps = sum(pay(workflow, payments) for _ in range(runs))
        caller = time.thread_time() - caller
        assert truepath.flush(60)
        process = time.process_time() - process
    # Each run also has a workflow span and three agents' spans, which are not steps.
    spans = steps + 4 * runs
    assert int(urlopen(url).read()) == spans
    return process * 1e6, caller * 1e6, steps, spans


def hand_off_cost(payments, repeats=20):
    """Microseconds to make a hand-off's carrier after that many payments, and its size."""
    with guard.install(TEMPLATES), truepath.run("checkout"):
        auth("c-1", "web", "DE")
        for number in islice(numbers, payments):
            risk_check(f"p-{number}", f"p-{number}", 1, "EUR")
        truepath.reply()
        began = time.thread_time()
        sizes = [len(*truepath.handoff(to="ledger").values()) for _ in range(repeats)]
        return (time.thread_time() - began) * 1e6 / repeats, max(sizes)


def check_its_answers():
    decisions = []
    with guard.install(TEMPLATES, on_decision=decisions.append):
        pay("checkout", 100)
        pay("payment", 100)
    assert not decisions, decisions[0]
    with guard.install(TEMPLATES), truepath.run("checkout"):
        guard.hook.log.disabled = True
        try:
            debit("p", "p", 1, "EUR")
        except truepath.Blocked:
            return
    raise AssertionError("an unscreened debit went through")


def main():
    small = quick(__doc__)
    total, rounds = (2_000, 3) if small else (10_000, 9)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryDirectory() as spool,
        subprocess.Popen([sys.executable, "-P", HERE / "decorators_sink.py"], **pipes) as sink,
    ):
        url = f"http://127.0.0.1:{int(sink.stdout.readline())}"
        truepath.configure(url, spool_dir=spool)
        check_its_answers()
        for workflow in ("checkout", "payment"):
            print(f"examples/templates/{workflow}.yaml")
            for payments in (3, 100, total):
                runs = max(1, total // 10 // payments)
                pairs = [[cost(workflow, payments, runs, url, on) for on in (False, True)] for _ in range(rounds)]
                steps, spans = pairs[0][0][2:]
                # Noise only adds, so each side's best round stands for it.
                plain, guarded = (min(side) for side in zip(*pairs, strict=True))
                own, added, waited = plain[0] / spans, (guarded[0] - plain[0]) / steps, (guarded[1] - plain[1]) / steps
                label = f"{steps // runs:,} steps to a run:"
                figure(f"{label} the decorator, process CPU", own, "µs a span")
                figure(f"{label} the guard adds, to the caller's CPU", waited, "µs a step")
                ratio(f"{label} added process CPU ÷ the decorator's", added / own, 1, at_most=True)
        print("Hand-offs")
        for payments in (3, total):
            microseconds, size = hand_off_cost(payments)
            figure(f"after {payments + 1:,} steps, with a carrier of {size:,} bytes", microseconds, "µs")
        truepath.configure(enabled=False)


if __name__ == "__main__":
    main()
