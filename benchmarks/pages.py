"""Every page and API call with a million runs stored, while new runs keep arriving.

A few thousand runs are sent and scored for real. The rest of the table of runs is copies of their rows, with new ids
and earlier times, in several unmerged parts. The copies have no spans.
"""

import multiprocessing
import random
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlencode

from benchmarks import measure
from tests.console.site import long_run
from tests.support import PAYMENT_TEMPLATE, SECOND, Server, Trace, eventually, request_of

TARGET_MS = 300
PAYMENT = "standard_payment"
TOOLS = ("search", "read_policy", "look_up_order", "calculate", "write_note", "escalate")


def payment(rng, run_id, version, began=None):
    """Most take a path of their own, as real agents do."""
    trace, skips = Trace(run_id, began=began or time.time_ns() - 5 * SECOND), version == "2" and rng.random() < 0.3
    about = {"version": version, "task_id": f"task-{rng.randrange(300)}"}
    detours = [
        trace.step(rng.choice(TOOLS), 0.1 * n, 0.1 * n + 0.05, agent="intake", failed=rng.random() < 0.05)
        for n in range(rng.randrange(7))
    ]
    return detours + trace.payment(skip_risk=skips, outcome="failure" if rng.random() < 0.1 else "success", **about)


def send_real_runs(server, count):
    rng = random.Random(0)
    for first in range(0, count, 200):
        numbers = range(first, first + 200)
        server.send(*(span for n in numbers for span in payment(rng, f"real-{n}", "1" if n < count // 2 else "2")))
    refunds = [span for n in range(200) for span in Trace(f"refund-{n}", "refunds").payment()]
    server.send(*refunds, *long_run("long", "long", began=time.time_ns() - 6000 * SECOND))
    eventually(lambda: server.get("/api/status")["runs_scored"] == count + 201, timeout=120)
    return eventually(lambda: server.get("/api/incidents"))[0]["id"]


def copy_rows(folder, copies):
    from truepath_collector.store.database import Database

    with Database.in_folder(folder) as database:
        database.execute("CREATE TABLE real ENGINE = Memory AS SELECT * FROM runs FINAL WHERE id != 'long'")
        real = database.value("SELECT count() FROM real")
        done = 0
        for share in (0.6, 0.88, 0.98, 1):
            upto = round(share * copies)
            database.execute(f"""
                INSERT INTO runs SELECT * EXCEPT (place, number, back) REPLACE (
                    lower(hex(sipHash128(number))) AS id, 1 AS revision, 0 AS settled,
                    start_ns - back AS start_ns, end_ns - back AS end_ns)
                FROM (SELECT number, number % {real} AS place, (number + 100) * {30 * 86_400 * SECOND // copies} AS back
                      FROM numbers({done}, {upto - done})) AS copy
                JOIN (SELECT *, toUInt64(row_number() OVER (ORDER BY cityHash64(id)) - 1) AS place FROM real) AS source
                USING place""")
            done = upto
        database.execute("DROP TABLE real")


def calls(incident, failed):
    """Each address, and something that its answer must hold."""
    of = f"workflow={PAYMENT}"
    skipped = urlencode({"workflow": PAYMENT, "rule": "missing:risk_check"})
    return {
        "/": "risk_check skipped",
        f"/?{of}&range=all": "risk_check skipped",
        "/runs": "Next page",
        f"/runs?{skipped}&order=worst&after={failed}": "Next page",
        "/runs?agent=risk&version=1&since=2020-01-01": "Next page",
        f"/runs/{failed}": "is mandatory",
        f"/runs/{failed}?view=spans": "gen_ai.tool.name",
        "/runs/long": "of 5,000",
        "/incidents": "risk_check",
        f"/incidents/{incident}": "Runs behind it",
        "/review": "Start reviewing",
        f"/process?{of}": "risk_check skipped",
        "/draft?workflow=refunds": "must_follow",
        f"/reliability?{of}&change=retry&state=debit": "retry it once",
        f"/reproducibility?{of}": "They part at",
        "/reproducibility/runs?first=real-1&second=real-2": "Run B",
        f"/compare?{of}&baseline=1&candidate=2": "is worse than",
        "/api/runs": "next",
        f"/api/runs/{failed}": "missing:risk_check",
        "/api/runs.csv?id=real-1": "real-1",
        f"/api/totals?{of}": "missing:risk_check",
        "/api/trends": PAYMENT,
        "/api/reviews/queue": "missing:risk_check",
        "/api/reviews/rules": "missing:risk_check",
        "/api/reviews.jsonl": failed,
        "/api/incidents": incident,
        f"/api/incidents/{incident}": incident,
        "/api/alerts/workflows": PAYMENT,
        "/api/statistics": PAYMENT,
        f"/api/reliability?{of}": "curve",
        f"/api/reliability/what-if?{of}&retry=debit": "gain",
        f"/api/consistency?{of}": "tasks",
        "/api/consistency/divergence?first=real-1&second=real-2": "words",
        f"/api/compare?{of}&baseline=1&candidate=2": "fail",
        "/api/status": "runs_scored",
        "/api/storage": "{",
        "/api/bulk/workflows": PAYMENT,
        "/api/bulk/summaries?latest=100": PAYMENT,
        "/api/bulk/runs?latest=100": PAYMENT,
        "/metrics": "truepath",
        "/healthz": "true",
    }


def trickle(server, stop):
    rng = random.Random(1)
    while not stop.wait(1):
        server.post(request_of(span for _ in range(10) for span in payment(rng, rng.randbytes(16).hex(), "2")))


def main():
    quick = measure.quick(__doc__)
    real, total, rounds = (1000, 100_000, 2) if quick else (2000, 1_000_000, 40)
    with tempfile.TemporaryDirectory() as folder:
        (templates := Path(folder) / "templates").mkdir()
        (templates / "payment.yaml").write_text(PAYMENT_TEMPLATE)
        (templates / "long.yaml").write_text("workflow_template: {name: long, steps: [{id: debit, forbidden: true}]}")
        with Server(folder, "--templates", templates, "--grace", 0.1) as server:
            incident = send_real_runs(server, real)
            eventually(lambda: server.http.get("/api/consistency", params={"workflow": PAYMENT}).is_success, 120)
        copying = multiprocessing.get_context("spawn").Process(target=copy_rows, args=(server.data, total - real - 201))
        copying.start()
        copying.join()
        with server:
            assert server.get("/api/status")["runs_scored"] == total
            failed = server.get("/api/runs", id="real-", verdict="fail")["runs"][0]["id"]
            review = {"run_id": failed, "decisions": {"missing:risk_check": "confirmed"}}
            stop, times = threading.Event(), {}
            (sender := threading.Thread(target=trickle, args=(server, stop), daemon=True)).start()
            requests = {"POST /api/reviews": (server.http.build_request("POST", "/api/reviews", json=review), failed)}
            requests |= {
                path: (server.http.build_request("GET", path), holds) for path, holds in calls(incident, failed).items()
            }
            for _ in range(1 + rounds):
                for label, (request, holds) in requests.items():
                    began = time.perf_counter()
                    response = server.http.send(request)
                    times.setdefault(label, []).append(1000 * (time.perf_counter() - began))
                    assert response.status_code == 200 and holds in response.text, (label, response.text[-500:])
            stop.set()
            sender.join()
    print(f"With {total:,} runs. The first call after a start, in brackets, is not among the {rounds} that follow.")
    for label, (first, *rest) in times.items():
        name = label.replace(f"workflow={PAYMENT}", "…")[:38]
        figures = f"{name:<39}({first:,.0f}) median {measure.percentile(rest, 0.5):,.0f}, p95"
        measure.ratio(figures, measure.percentile(rest, 0.95), TARGET_MS, at_most=True, unit=" ms ")
    everything = [each for _, *rest in times.values() for each in rest]
    measure.ratio("All calls, p95", measure.percentile(everything, 0.95), TARGET_MS, at_most=True, unit=" ms ")


if __name__ == "__main__":
    main()
