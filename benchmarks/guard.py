"""What the guard adds to a step, against the decorator's own cost, in short runs and in one very long one."""

import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import truepath
from benchmarks import guard_agents as agents
from benchmarks.guard_agents import TEMPLATES
from benchmarks.measure import figure, quick, ratio
from truepath_analytics import guard

AGENTS = {
    "examples/templates/checkout.yaml": agents.checkout,
    "examples/templates/payment.yaml": agents.payment,
    "examples/templates/retail.yaml, a conversation": agents.retail,
    "Rules on all earlier calls: a count, a size and a loop": agents.limits,
    "All calls at once, in tasks": agents.gathered,
}


def cost(agent, size, runs, url, guarded):
    """Microseconds of the whole process's CPU for those runs, their steps, and their spans."""
    with guard.install(*TEMPLATES) if guarded else nullcontext():
        agent(1)
        truepath.flush(60)
        urlopen(url).read()
        began = time.process_time()
        steps, spans = map(sum, zip(*(agent(size) for _ in range(runs)), strict=True))
        assert truepath.flush(60)
        spent = time.process_time() - began
    assert int(urlopen(url).read()) == spans
    return spent * 1e6, steps, spans


def steps_cost(agent, total, rounds, url):
    for size in (3, 100, total):
        runs = max(1, total // 10 // size)
        pairs = [[cost(agent, size, runs, url, on) for on in (False, True)] for _ in range(rounds)]
        # Noise only adds, so each side's best round stands for it.
        (plain, steps, spans), (guarded, _, _) = (min(side) for side in zip(*pairs, strict=True))
        own, added = plain / spans, (guarded - plain) / steps
        ratio(
            f"{steps // runs:,} steps to a run: {added:.1f} µs ÷ the decorator's {own:.1f}",
            added / own,
            1,
            at_most=True,
        )


def hand_off_cost(earlier, guarded, repeats):
    """After so many steps: µs to make a carrier, to resume with it and debit elsewhere, and to join; and its size."""
    times = []
    with guard.install(*TEMPLATES) if guarded else nullcontext(), truepath.run("checkout"):
        agents.auth("c-1", "web", "DE")
        for id, amount in agents.fresh(earlier - 2):
            agents.risk_check(id, id, amount, "EUR")
        for id, amount in agents.fresh(repeats):
            agents.risk_check(id, id, amount, "EUR")
            began = time.thread_time()
            headers = truepath.handoff(to="ledger")
            made = time.thread_time()
            # A guard of its own, like another process's, knows only what the carrier holds.
            with guard.install(TEMPLATES[0]) if guarded else nullcontext():
                arrived = time.thread_time()
                with truepath.resume(headers) as run:
                    agents.debit(id, id, amount, "EUR")
                    reply = run.reply()
                replied = time.thread_time()
            back = time.thread_time()
            truepath.join(reply)
            times.append((made - began, replied - arrived, time.thread_time() - back))
    return *(median(each) * 1e6 for each in zip(*times, strict=True)), len(*headers.values())


def hand_offs(total):
    costs = {}
    for earlier, repeats in ((4, 1), (1000, 33), (total, 33)):
        plain, guarded = (
            [
                min(each)
                for each in zip(*(hand_off_cost(earlier, on, repeats) for _ in range(99 // repeats)), strict=True)
            ]
            for on in (False, True)
        )
        print(f"A hand-off after {earlier:,} steps, with a carrier of {guarded[-1]:,} bytes")
        for label, alone, spent in zip(("handoff", "resume, a step and reply", "join"), plain, guarded, strict=False):
            figure(f"{label} ({alone:.0f} µs with no guard)", spent, "µs")
        costs[earlier] = sum(guarded[:-1])
    ratio(f"all three after {total:,} steps ÷ after 1,000", costs[total] / costs[1000], 1.3, at_most=True)


def check_its_answers():
    decisions = []
    with guard.install(*TEMPLATES, on_decision=decisions.append):
        for agent in AGENTS.values():
            agent(100)
    assert not decisions, decisions[0]
    guard.hook.log.disabled = True
    for workflow, unprepared in [
        ("checkout", lambda: agents.debit("p", "p", 1, "EUR")),
        ("retail", lambda: agents.cancel_pending_order("p", "no longer needed")),
        ("limits", lambda: agents.buy("p", 1, "EUR")),
    ]:
        with guard.install(*TEMPLATES), truepath.run(workflow):
            try:
                unprepared()
            except truepath.Blocked:
                continue
        raise AssertionError(f"an unprepared step of {workflow} went through")


def main():
    total, rounds = (2_000, 3) if quick(__doc__) else (10_000, 5)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryDirectory() as spool,
        subprocess.Popen([sys.executable, "-P", Path(__file__).with_name("decorators_sink.py")], **pipes) as sink,
    ):
        url = f"http://127.0.0.1:{int(sink.stdout.readline())}"
        truepath.configure(url, spool_dir=spool)
        check_its_answers()
        for title, agent in AGENTS.items():
            print(title)
            steps_cost(agent, total, rounds, url)
        hand_offs(total)
        truepath.configure(enabled=False)


if __name__ == "__main__":
    main()
