"""check, runs, import, export, rescore and serve, as a user runs them."""

import gzip
import json
import socket
from importlib.metadata import version
from uuid import uuid4
from xml.etree import ElementTree

import pytest

from tests.support import PAYMENT_TEMPLATE, Server, Trace, cli, cli_json, eventually, request_of, trace_file
from truepath_collector import readers
from truepath_collector.otlp_json import dump_request
from truepath_collector.protobuf import fill


@pytest.fixture
def template(tmp_path):
    (tmp_path / "templates").mkdir()
    path = tmp_path / "templates" / "payment.yaml"
    path.write_text(PAYMENT_TEMPLATE)
    return path


def test_check_fails_exactly_four_real_airline_runs(shared):
    runs, airline = shared / "data/tau-bench-airline/gpt-4o-airline.json.gz", shared / "templates/airline.yaml"

    report, words = (
        cli_json("check", runs, "--template", airline, status=1),
        cli("check", runs, "-t", airline, status=1),
    )

    broken = {run["id"]: [each["rule"] for each in run["violations"]] for run in report["runs"] if run["violations"]}
    assert broken == {run_id: ["precondition:book"] for run_id in ("0/1", "0/3", "8/1")} | {
        "41/2": ["order:amend:reservation"]
    }
    summary = report["summary"]
    assert (summary["runs"], summary["mean_fidelity"]) == (200, 0.9875)
    assert summary["verdicts"] == {"pass": 196, "fail": 4, "unknown": 0}
    assert summary["rules"]["precondition:book"] == {
        "kept": 21,
        "broken": 3,
        "unknown": 0,
        "external": 0,
        "not_applicable": 176,
    }
    assert "use at most one travel certificate" in words.stdout and "3RK2T9" in words.stdout


def test_check_adds_up_by_agent_step_and_version(tmp_path, template):
    good = Trace("good").payment(version="1")
    bad = [span for run_id in "ab" for span in Trace(run_id).payment(skip_risk=True, version="2")]

    report = cli_json("check", trace_file(tmp_path, *good, *bad), "-t", template, status=1)

    summary = report["summary"]
    assert (summary["spans"], summary["succeeded_but_failed"], summary["skipped"]) == (10, 2, {"risk_check": 2})
    assert (next(iter(summary["agents"])), next(iter(summary["steps"]))) == ("ledger", "debit")
    assert sum(agent["fidelity_lost"] for agent in summary["agents"].values()) == pytest.approx(
        2 * (1 - 0.266667), 1e-5
    )
    assert {name: group["verdicts"]["fail"] for name, group in summary["versions"].items()} == {"1": 0, "2": 2}
    order = next(each for each in report["runs"][-1]["violations"] if each["rule"].startswith("order"))
    assert (order["agent"], order["call"]["name"], order["call"]["step_number"]) == ("ledger", "debit", 2)


def test_a_step_that_matches_nothing_gets_a_warning_and_names_stay_text(tmp_path, template):
    trace = Trace("r\x1b[2J")
    done = cli(
        "check", trace_file(tmp_path, trace.step("auth", 1), trace.step("riskCheck", 2)), "-t", template, status=1
    )

    assert "step 'risk_check' matches no call in the input. The nearest names seen: riskCheck." in done.stderr
    assert "\x1b" not in done.stdout and "r\\x1b[2J" in done.stdout


def test_broken_input_gets_one_line_with_its_place(tmp_path, template):
    good, broken = trace_file(tmp_path, *Trace("r").payment()), tmp_path / "broken.jsonl"
    broken.write_text(good.read_text() + "\n{oops\n")
    misspelt = tmp_path / "misspelt.yaml"
    misspelt.write_text(PAYMENT_TEMPLATE.replace("[auth]", "[auht]"))

    for arguments, start, cause in [
        (("check", good, "-t", misspelt), f"{misspelt}:5: ", "auht"),
        (("serve", "--data", tmp_path / "data", "--port", 0, "--templates", tmp_path), f"{misspelt}:5: ", "auht"),
        (("check", broken, "-t", template), f"{broken}:2: ", "JSON"),
        (("runs", tmp_path / "absent.json"), f"{tmp_path / 'absent.json'}: ", ""),
        (("runs", "--data", tmp_path / "absent"), f"{tmp_path / 'absent'} holds no store", "--server"),
    ]:
        done = cli(*arguments, status=2)
        (line,) = done.stderr.splitlines()
        assert line.startswith(f"error: {start}") and cause in line and not done.stdout


def test_check_takes_the_templates_workflow_and_never_passes_on_nothing(tmp_path, template):
    others = [Trace(name, workflow=name).workflow() for name in ("refund", "signup")]
    mixed = cli("check", trace_file(tmp_path, *others, *Trace("r").payment()), "-t", template)
    assert "left out 2 runs" in mixed.stderr

    assert (
        "--workflow: 'refund', 'signup'" in cli("check", trace_file(tmp_path, *others), "-t", template, status=2).stderr
    )
    plumbing = trace_file(tmp_path, Trace().span("GET /", 0, 1, parent=None))
    assert "no run to check" in cli("check", plumbing, "-t", template, status=2).stderr


def test_thresholds_decide_the_exit_status_and_fill_the_ci_reports(tmp_path, template):
    runs = trace_file(tmp_path, *(span for n in range(10) for span in Trace(f"<{n}>").payment(skip_risk=n == 0)))
    junit, markdown = tmp_path / "out" / "gate.xml", tmp_path / "gate.md"
    cli("check", runs, "-t", template, "--min-fidelity", 0.9, "--max-failing", 0.1)

    cli("check", runs, "-t", template, "--min-fidelity", 0.95, "--junit", junit, "--markdown", markdown, status=1)

    (failure,) = ElementTree.parse(junit).iter("failure")
    assert "0.9267" in failure.get("message") and "Run <0>: missing:risk_check" in failure.text
    assert "## Fidelity: fail" in markdown.read_text() and "| missing:risk_check | 9 | 1 |" in markdown.read_text()
    template.write_text(PAYMENT_TEMPLATE.replace("id: risk_check,", "id: risk_check, severity: critical,"))
    assert "critical rule missing:risk_check" in cli("check", runs, "-t", template, "--max-failing", 1, status=1).stdout


def test_runs_that_cannot_be_decided_do_not_pass(tmp_path, template):
    trace = Trace("r")
    runs = trace_file(tmp_path, trace.step("auth", 1), trace.step("risk_check", 2), trace.step("debit", 3))

    assert "No run could be decided" in cli("check", runs, "-t", template, status=3).stdout


def rich_request():
    trace = Trace("rich", resource={"service.name": "shop", "tags": ["a", 1]})
    values = {"text": "é\0", "empty": "", "int": -(2**63), "zero": 0, "float": 0.1, "whole": 2.0, "no": False}
    values |= {"list": [1, 2.0, [True]], "none": [], "map": {"a": {"b": "c"}}, "nothing": None, "inf": float("inf")}
    request = request_of([trace.step("auth", 1, attributes=values, failed=True), trace.workflow()])
    span = request.resource_spans[0].scope_spans[0].spans[0]
    span.kind, span.flags, span.trace_state, span.status.message, span.dropped_links_count = 3, 257, "a=b", "no", 2
    span.attributes.add(key="bytes").value.bytes_value = b"\xff\x00"
    fill(span.events.add(name="retry", time_unix_nano=2**63 + 5).attributes.add(key="n").value, {"x": [1]})
    fill(span.links.add(trace_id=b"t" * 16, span_id=b"s" * 8).attributes.add(key="why").value, "caused by")
    return request


def canonical(requests):
    """Each span as JSON beside its resource and scope. An absent value and an empty one are the same."""
    groups = [group for request in requests for group in json.loads(dump_request(request))["resourceSpans"]]
    found = [
        [group["resource"], scope["scope"], span]
        for group in groups
        for scope in group["scopeSpans"]
        for span in scope["spans"]
    ]
    return sorted(json.dumps(each, sort_keys=True).replace(', "value": {}', "") for each in found)


def test_import_twice_changes_nothing_and_export_gives_back_what_came_in(tmp_path):
    original, data = tmp_path / "original.pb", tmp_path / "data"
    request = rich_request()
    original.write_bytes(request.SerializeToString())
    cli("import", original, "--data", data)
    once = cli_json("runs", "--data", data)
    cli("import", original, "--data", data)
    assert cli_json("runs", "--data", data) == once == cli_json("runs", original)

    (tmp_path / "out.jsonl").write_text(cli("export", "--data", data).stdout)
    cli("export", "--data", data, "--workflow", "standard_payment", "-o", tmp_path / "out.pb.gz")

    assert gzip.decompress((tmp_path / "out.pb.gz").read_bytes())[:2] == b"\0\0"
    for name in ("out.jsonl", "out.pb.gz"):
        assert canonical(readers.read([tmp_path / name])) == canonical([request])


def test_commands_read_a_running_server_as_they_read_files(tmp_path, server, template):
    name = uuid4().hex
    trace = Trace(f"{name}/\u2028", workflow=name)
    path = trace_file(tmp_path, *trace.payment(skip_risk=True))
    cli("import", path, "--server", server.url)
    server.run(trace.run_id)

    expected = cli_json("check", path, "-t", template, status=1)

    assert cli_json("check", "--data", server.data, "--workflow", name, "-t", template, status=1) == expected
    assert len(cli("export", "--server", server.url, "--workflow", name).stdout.split("\n")) == 2


def test_templates_reload_and_history_is_scored_again_only_on_request(tmp_path, template):
    text = template.read_text()
    template.unlink()
    with Server(tmp_path, "--templates", template.parent, "--grace", 0) as server:
        server.send(*Trace("old").payment(skip_risk=True))
        assert server.run("old")["verdict"] is None
        template.write_text(text)
        first = server.run("old", lambda run: run["verdict"] == "fail")["template_version"]

        template.write_text(text + "    - {id: [\n")
        (error,) = eventually(lambda: server.get("/api/status")["template_errors"])
        assert error.startswith(f"{template}:") and "last good version" in server.log
        server.send(*Trace("during").payment(skip_risk=True))
        assert server.run("during")["template_version"] == first

        template.write_text("workflow_template: {name: standard_payment, steps: [{id: auth, mandatory: true}]}")
        eventually(lambda: server.get("/api/status")["templates"]["standard_payment"] != first)
        server.send(*Trace("new").payment(skip_risk=True))
        assert server.run("new")["verdict"] == "pass"
        assert server.run("old")["violations"][0]["rule"] == "missing:risk_check"

        assert "3 runs" in cli("rescore", "--server", server.url).stdout
        server.run("old", lambda run: run["verdict"] == "pass")


def test_serve_listens_on_loopback_and_explains_a_taken_port_or_folder(tmp_path, server):
    assert server.url.startswith("http://127.0.0.1:") and server.grpc.startswith("127.0.0.1:")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = cli("serve", "--data", tmp_path, status=2, env={"TRUEPATH_PORT": str(taken.getsockname()[1])})

    assert "Address already in use. Choose another --port." in busy.stderr
    assert "Another Truepath process" in cli("serve", "--data", server.data, "--port", 0, status=2).stderr


def test_version_names_the_release():
    assert cli("--version").stdout == f"truepath {version('truepath')}\n"
