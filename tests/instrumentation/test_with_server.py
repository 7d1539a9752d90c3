"""Real agent processes against a real `truepath serve`."""

import json
import uuid

import pytest

import truepath
from tests.instrumentation.support import Sink, execute, finish, launch
from tests.support import Server, eventually

LOAD = """
    import sys
    check = truepath.step("check")(lambda order_id, amount, currency: "pass")
    def load(runs):
        for number in range(runs):
            with truepath.run("load"):
                for _ in range(9):
                    check(f"order-{number}", 12.5, "EUR")
    for line in sys.stdin:
        if line == "flush\\n":
            print(truepath.flush(100), truepath.dropped(), flush=True)
        else:
            load(int(line))
            print("done", flush=True)
"""


def tell(agent, line):
    agent.stdin.write(f"{line}\n")
    agent.stdin.flush()


def test_a_burst_an_outage_and_restarts_lose_nothing_and_count_once(tmp_path):
    with Server(tmp_path) as server:
        with launch(LOAD, server.url, tmp_path) as first:
            tell(first, "5000\nflush")
            assert [first.stdout.readline() for _ in range(2)] == ["done\n", "True {}\n"]
            eventually(lambda: server.get("/api/status")["spans"] == 50_000)

            tell(first, 1000)
            eventually(
                lambda: list((tmp_path / "spool").rglob("*.otlp")) or server.get("/api/status")["spans"] > 50_000
            )
            server.kill()
            tell(first, 100)
            assert [first.stdout.readline() for _ in range(2)] == ["done\n"] * 2
            first.terminate()
        assert "sent later" in execute_load(server, tmp_path, 100)

        with launch(LOAD, server.url, tmp_path) as third:
            tell(third, 100)
            third.stdout.readline()
            server.start()
            eventually(lambda: server.get("/api/status")["spans"] >= 63_000, timeout=60)
            assert finish(third, "flush\n")[0] == "True {}\n"
        eventually(lambda: server.get("/api/status")["runs_scored"] == 6300, timeout=60)
        assert server.get("/api/status")["spans"] == 63_000 and not list((tmp_path / "spool").rglob("*.otlp"))


def execute_load(server, folder, runs):
    return finish(launch(LOAD, server.url, folder), f"{runs}\n")[1]


HELPER = """
    import json, sys, time
    step, behind = sys.argv[1], int(sys.argv[2])
    true_time = time.time_ns
    time.time_ns = lambda: true_time() - behind * 10**9
    with truepath.resume(json.load(sys.stdin)):
        truepath.step(step)(lambda: "pass")()
        print(json.dumps(truepath.reply()))
"""


def pay_with_three_agents(server, folder, risk_url, *, joins=True):
    def ask(agent, step, url, behind):
        helper = launch(HELPER, url, folder, step, behind, OTEL_RESOURCE_ATTRIBUTES=f"host.name={agent}")
        answer, _ = finish(helper, json.dumps(truepath.handoff(to=agent)))
        if joins:
            truepath.join(json.loads(answer))

    truepath.configure(server.url)
    with truepath.run("standard_payment") as run, truepath.agent("intake"):
        truepath.step("auth")(lambda: True)()
        ask("risk", "risk_check", risk_url, behind=5)
        ask("ledger", "debit", server.url, behind=0)
    assert truepath.flush(30)
    return run.id


def test_three_processes_with_one_clock_behind_give_one_run_in_order(server, tmp_path):
    run = server.run(pay_with_three_agents(server, tmp_path, server.url))
    steps = [(step["name"], step["agent"]) for step in run["steps"]]
    assert steps == [("auth", "intake"), ("risk_check", "risk"), ("debit", "ledger")]
    assert (run["fidelity"], run["verdict"], run["outcome"], run["unknown"]) == (1, "pass", "success", [])


@pytest.mark.parametrize("joins", [True, False])
def test_a_process_whose_spans_are_lost_is_unknown_and_not_a_skipped_step(server, tmp_path, joins):
    with Sink() as elsewhere:
        run_id = pay_with_three_agents(server, tmp_path, elsewhere.url, joins=joins)
    run = server.run(run_id)
    assert [step["name"] for step in run["steps"]] == ["auth", "debit"]
    assert (run["verdict"], run["violations"]) == ("unknown", [])

    for body in elsewhere.bodies:
        server.post(body).raise_for_status()
    late = server.run(run_id, until=lambda run: len(run["steps"]) == 3 and run["state"] == "closed")
    assert late["violations"] == [] and (late["verdict"] == "pass" or not joins)


def test_a_pause_resumed_in_another_process_is_one_run(server, tmp_path):
    truepath.configure(server.url)
    with truepath.run("standard_payment") as run:
        for name in ("auth", "risk_check"):
            truepath.step(name)(lambda: "pass")()
        carrier = run.pause()
    assert truepath.flush(30)
    waiting = server.run(run.id)
    assert (waiting["state"], waiting["violations"]) == ("unfinished", [])

    finish(launch(HELPER, server.url, tmp_path, "debit", 0), json.dumps(carrier))
    done = server.run(run.id, until=lambda run: run["state"] == "closed")
    assert (done["verdict"], done["outcome"], len(done["steps"])) == ("pass", "success", 3)


def test_grpc_reaches_the_server_also_after_a_fork(server, tmp_path):
    code = """
        import multiprocessing, sys
        def pay(run_id):
            with truepath.run("standard_payment", id=run_id):
                for name in ("auth", "risk_check", "debit"):
                    truepath.step(name)(lambda: "pass")()
            assert truepath.flush(20)
        pay(sys.argv[1])
        child = multiprocessing.get_context("fork").Process(target=pay, args=[sys.argv[2]])
        child.start()
        child.join()
        sys.exit(child.exitcode)
    """
    ids = [uuid.uuid4().hex for _ in range(2)]
    execute(code, f"http://{server.grpc.removeprefix('http://')}", tmp_path, *ids, TRUEPATH_PROTOCOL="grpc")
    assert [server.run(run_id)["verdict"] for run_id in ids] == ["pass", "pass"]
