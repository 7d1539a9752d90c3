import gzip
import json
import uuid
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from markdown_it import MarkdownIt
from pytest import approx

from tests.support import PAYMENT_TEMPLATE, Trace, cli, cli_json, eventually
from truepath_console.ci_reports import Case, write_junit, write_markdown

HOSTILE = "<b>x</b> | [a](http://evil.test) `c` *d* _e_ &amp; ]]> \x1b[31m\n# f"


@pytest.fixture(scope="module")
def airline(shared):
    return shared / "data/tau-bench-airline/gpt-4o-airline.json.gz"


@pytest.fixture
def template(tmp_path):
    path = tmp_path / "payment.yaml"
    path.write_text(PAYMENT_TEMPLATE.replace("{id: risk_check,", "{id: risk_check, severity: critical,"))
    return path


def table(path, *runs, outcome="success"):
    """A CSV of runs, each given as its steps."""
    rows = [
        f"{path.stem}{i},{step},2026-01-01T00:00:0{at}Z,{outcome},pass"
        for i, steps in enumerate(runs)
        for at, step in enumerate(steps.split())
    ]
    path.write_text("\n".join(["run,step,time,outcome,result", *rows]))
    return path


def test_tau_bench_gives_the_published_pass_k(airline):
    report = cli_json("reliability", airline, "--k", 8)
    assert (report["runs"], report["success_rate"]) == (200, approx(0.42))
    assert [report["pass_hat_k"][k] for k in "1234"] == approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert [report["pass_at_k"][k] for k in "1234"] == approx([0.42, 0.566667, 0.66, 0.72], abs=1e-6)
    assert 0.031 < report["pass_hat_k"]["8"] < 0.2
    assert (report["audit"]["verdict"], report["curve"]) == ("inconclusive", report["observed"]["curve"])


def test_tau_bench_gives_the_known_distinct_sequences(airline):
    tasks = cli_json("consistency", airline)["tasks"]
    assert [sum(task["distinct_sequences"] == n for task in tasks) for n in (1, 2, 3, 4)] == [2, 7, 17, 24]
    assert all(task["runs"] == 4 and 0 <= task["sequence_similarity"] <= 1 for task in tasks)


def test_tau_bench_trials_do_not_fail_against_each_other(airline, shared, tmp_path):
    runs = json.loads(gzip.decompress(airline.read_bytes()))
    for name, trials in ("early", (0, 1)), ("late", (2, 3)):
        (tmp_path / f"{name}.json").write_text(json.dumps([run for run in runs if run["trial"] in trials]))
    files = tmp_path / "early.json", tmp_path / "late.json"
    report = cli_json("compare", *files, "--template", shared / "templates/airline.yaml", status=3)
    assert (report["verdict"], report["paired_tasks"]) == ("inconclusive", 50)
    assert {each["kind"] for each in report["measures"]} == {
        "fidelity",
        "rule",
        "success",
        "pass_hat_k",
        "reproducibility",
    }
    assert report["more_runs"] > 100


def test_success_can_require_fidelity_and_states_can_come_from_an_encoder(tmp_path, template):
    runs = table(tmp_path / "runs.csv", *["auth risk_check debit"] * 3, "auth debit")
    (tmp_path / "mine.py").write_text("def encode(call):\n    return [call.name == 'auth']\n")
    options = "--success", "both", "-t", template, "--encoder", "mine:encode", "--fallback", "auth=0.5"
    said = cli("reliability", runs, *options, cwd=tmp_path).stdout
    assert "4 runs: 3 succeeded, 1 failed" in said
    assert "Stop the failures that follow debit / risk_check" in said
    assert "add a fallback that succeeds with chance 0.5" in said


def test_runs_without_outcomes_give_the_reason(tmp_path):
    assert "records an outcome" in cli("reliability", table(tmp_path / "runs.csv", "auth", outcome=""), status=2).stderr


def test_a_failed_gate_says_why_in_every_report(tmp_path, template):
    old = table(tmp_path / "old.csv", *["auth risk_check debit"] * 200)
    new = table(tmp_path / "new.csv", *["auth risk_check debit"] * 199, "auth debit")
    reports = "--junit", tmp_path / "out/gate.xml", "--markdown", tmp_path / "out/gate.md"
    said = cli("compare", old, new, "-t", template, *reports, status=1).stdout
    assert "FAIL: The critical rule missing:risk_check" in said
    assert "new199" in ElementTree.parse(tmp_path / "out/gate.xml").find(".//failure").get("message")
    assert "## Truepath release gate: fail" in (tmp_path / "out/gate.md").read_text()


def test_a_mistyped_file_is_not_taken_for_a_version(tmp_path):
    said = cli("compare", "old.json", "new.json", "--data", tmp_path, status=2).stderr
    assert "'old.json' is not a file" in said


def test_names_stay_text_in_ci_reports(tmp_path):
    write_junit(
        tmp_path / "r.xml", HOSTILE, [Case(HOSTILE, status, HOSTILE) for status in ("pass", "fail", "inconclusive")]
    )
    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert suite.find("testcase").get("name").startswith("<b>x</b> | [a]")
    write_markdown(tmp_path / "r.md", HOSTILE, [HOSTILE], ["a", "b"], [[HOSTILE, "risk_check"]])
    blocks = MarkdownIt().enable("table").parse((tmp_path / "r.md").read_text())
    inline = [block.children for block in blocks if block.type == "inline"]
    assert [[child.type for child in children] for children in inline] == [["text"]] * 6
    assert inline[4][0].content.startswith("<b>x</b> | [a](http://evil.test) `c` *d* _e_ &amp;")


def test_the_example_workflow_uses_options_that_exist():
    workflow = yaml.safe_load((Path(__file__).parents[2] / "examples/github-actions.yml").read_text())
    [command] = [step["run"] for step in workflow["jobs"]["gate"]["steps"] if step.get("name") == "Compare"]
    usage = cli("compare", "--help", env={"COLUMNS": "200", "NO_COLOR": "1"}).stdout
    assert [word for word in command.split() if word.startswith("--") and word not in usage] == []


@pytest.fixture(scope="module")
def served(server):
    """A workflow whose second version skips the risk check, and fails, in half its runs."""
    name = f"pay {uuid.uuid4().hex[:6]}"
    (server.templates / f"{name}.yaml").write_text(PAYMENT_TEMPLATE.replace("standard_payment", name))
    eventually(lambda: server.get("/api/bulk/template", workflow=name))
    spans = []
    for version, i in ((version, i) for version in "12" for i in range(40)):
        bad = version == "2" and i % 2 == 1
        marks = {"version": version, "task_id": f"t{i // 4}", "outcome": "failure" if bad else "success"}
        spans += Trace(f"{name}/{version}/{i}", name).payment(skip_risk=bad, **marks)
    server.send(*spans)

    def reported():
        mine = [each["reliability"] for each in server.get("/api/statistics") if each["workflow"] == name]
        return [each and (each["runs"], each["success_rate"]["value"]) for each in mine] == [
            (80, 0.75),
            (40, 1),
            (40, 0.5),
        ]

    eventually(reported, timeout=90)
    return name


def test_the_job_stores_reports_by_workflow_and_version(server, served):
    report = server.get("/api/reliability", workflow=served, version="2")["report"]
    assert (report["pass_hat_k"]["2"], report["pass_at_k"]["3"]) == approx((1 / 6, 1))
    tasks = server.get("/api/consistency", workflow=served, version="2")["report"]["tasks"]
    assert [(task["runs"], task["diagnosis"], task["divergence"]["position"]) for task in tasks] == [
        (4, "erratic", 2)
    ] * 10
    assert server.get("/api/consistency", workflow=served, version="1")["report"]["summary"]["score"] == 1
    assert server.http.get("/api/reliability", params={"workflow": "nobody's"}).status_code == 404


def test_what_ifs_and_divergence_are_served(server, served):
    asked = {"workflow": served, "version": "2"}
    assert server.get("/api/reliability/what-if", **asked, fallback="debit=0.5")["after"] == approx(0.75, abs=0.02)
    refused = server.http.get("/api/reliability/what-if", params=asked | {"retry": "nothing"})
    assert (refused.status_code, "no state 'nothing'" in refused.text) == (400, True)
    parted = server.get("/api/consistency/divergence", first=f"{served}/2/0", second=f"{served}/2/1")
    assert "calls risk_check and" in parted["words"]


def test_stored_versions_are_compared_alike_by_the_command_and_the_api(server, served):
    report = cli_json("compare", "1", "2", "--server", server.url, "--workflow", served, status=1)
    answer = server.get("/api/compare", workflow=served, baseline="1", candidate="2")
    assert answer.pop("updated") > 0 and answer == report
    failed = {each["name"] for each in report["measures"] if each["verdict"] == "fail"}
    assert {"fidelity", "missing:risk_check", "success"} <= failed
