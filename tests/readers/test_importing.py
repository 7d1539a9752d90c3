"""Files through the real commands."""

from collections import Counter

import pytest

from tests.readers.building import benchmark_run, save
from tests.support import cli, cli_json, eventually
from truepath_analytics.runs import locating
from truepath_analytics.runs.outlines import Wanted, outlines
from truepath_collector import readers
from truepath_console.sources import StoreSource


def names(run):
    return [step["name"] for step in run["steps"]]


def listed(shared, *paths):
    return cli_json("runs", *(shared / "data" / path for path in paths))


def test_public_span_files(shared):
    report = listed(shared, "otel")
    crew = [run for run in report["runs"] if run["id"].startswith("crewai-")]
    assert (len(crew), sum(run["spans"] for run in crew), sum(len(run["steps"]) for run in crew)) == (9, 186, 41)
    assert sum(len(run["handoffs"]) for run in crew) == 4
    others = [(run["spans"], names(run)) for run in report["runs"] if run not in crew]
    assert sorted(others) == [
        (1, []),
        (1, []),
        (2, ["calculate"]),
        (7, ["calculator"]),
        (17, ["ask_research_specialist", "lookup_stock_price", "ask_math_specialist", *["multiply_numbers"] * 2]),
        (17, ["multiply_numbers"]),
        (18, []),
        (19, ["ask_math_specialist", "multiply_numbers", "divide_numbers", "divide_numbers"]),
        (50, ["parentheses", "addition", "division", "addition", "is_result_correct"]),
        (73, []),
        (96, ["helm_list_releases"]),
    ]
    [swarm] = [run for run in crew if run["handoffs"]]
    assert {step["agent"] for step in swarm["steps"] if step["name"] == "search_web"} == {"Research Specialist"}


@pytest.mark.parametrize(
    ("path", "runs", "successes", "calls", "errors"),
    [
        ("tau-bench-airline", 200, 84, 1164, 73),
        ("tau-bench-retail-agentrx/tau_dataset_full.json.gz", 100, 73, 793, 34),
        ("tau-bench-retail-agentrx/tau_dataset_failed.json.gz", 29, 0, 284, 15),
        ("tau2-airline", 50, 28, 581, 6),
    ],
)
def test_public_benchmarks(shared, path, runs, successes, calls, errors):
    found = listed(shared, path)["runs"]
    steps = [step for run in found for step in run["steps"]]
    assert (len(found), sum(run["outcome"] == "success" for run in found)) == (runs, successes)
    assert (len(steps), sum(not step["ok"] for step in steps)) == (calls, errors)


def test_the_public_receipt_log(shared):
    runs = listed(shared, "process-mining")["runs"]
    variants = Counter(tuple(names(run)) for run in runs)
    assert (len(runs), sum(len(run["steps"]) for run in runs)) == (1434, 8577)
    assert (len(variants), max(variants.values()), len({name for each in variants for name in each})) == (116, 713, 27)


def test_importing_again_changes_nothing_and_another_files_run_stays_apart(tmp_path, server):
    first = save(tmp_path, [benchmark_run("auth", "debit", task="reused")], "first.json")
    other = save(tmp_path, [benchmark_run("debit", task="reused")], "other.json")
    for path in (first, other, first, other):
        cli("import", path, "--server", server.url, "--workflow", "reused-ids")
    eventually(lambda: server.get("/api/bulk/workflows").get("reused-ids", 0) >= 2)
    runs = cli_json("runs", "--server", server.url, "--workflow", "reused-ids")["runs"]
    assert sorted(map(names, runs)) == [["auth", "debit"], ["debit"]]


def test_a_terminal_that_lacks_a_letter_gets_its_code(tmp_path):
    path = save(tmp_path, [benchmark_run("prüfen", "debit")])

    assert r"pr\xfcfen \u2192 debit" in cli("runs", path, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_runs_that_begin_with_their_first_step_share_a_shape(tmp_path, store):
    rows = [f"{run},{step},2026-03-01T10:{run:02}:0{at}Z" for run in range(30) for at, step in enumerate("abc")]
    StoreSource(store).load(readers.read([save(tmp_path, "\n".join(["run,step,time", *rows]))]))

    extent = locating.extent_of_runs(store, map(str, range(30)))

    assert outlines(store, extent, Wanted(), "1").cohorts["size"].to_pylist() == [30]


def test_a_table_that_names_no_workflow_is_one_workflow(tmp_path):
    path = tmp_path / "steps.csv"
    path.write_text("run,step,time,agent\na,auth,2026-03-01T10:00:00Z,ann\nb,auth,2026-03-01T10:00:00Z,bo\n")

    assert {run["workflow"] for run in cli_json("runs", path)["runs"]} == {"imported"}
