"""The manual's samples load and run. Those on the decorators and the guard run with their own tests."""

import shlex
import subprocess
import sys
from textwrap import indent

import pytest
import yaml

from tests.docs.manual import PAGES, samples
from tests.support import Server, cli, environment, eventually
from truepath_analytics.fidelity import parse_template
from truepath_collector.conventions import load_conventions

# What goes before each fragment of a template to make it whole, by how the fragment starts.
STEPS = "workflow_template:\n  name: sample\n  steps:\n"
BEFORE = {
    "workflow_template:": ("", 0),
    "- ": (STEPS, 4),
    "precondition:": (
        STEPS + "    - {id: user, message: user}\n    - id: balance\n    - id: quote\n    - id: pay\n",
        6,
    ),
}


def python(code, folder, **env):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment(**env), capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page, "yaml")])
def test_yaml_samples_load(page, tmp_path):
    for text in samples(page, "yaml"):
        if page == "docs/conventions.md":
            (tmp_path / "own.yaml").write_text(text)
            assert load_conventions([tmp_path / "own.yaml"])[0].name == yaml.safe_load(text)["name"]
        elif page == "docs/metrics.md":
            assert yaml.safe_load(text)["scrape_configs"]
        else:
            [(before, depth)] = [each for start, each in BEFORE.items() if text.startswith(start)]
            assert parse_template(before + indent(text, " " * depth), page).rules


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page, "python")])
def test_python_samples_compile(page):
    assert all(compile(text, page, "exec") for text in samples(page, "python"))


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("fidelity", "order:debit:risk_check ledger"),
        ("reliability", "66.7% of runs succeed"),
        ("reproducibility", "amount is 50 in the first run and 500 in the second"),
        ("release-gate", "fidelity went from 1.000 to 0.930"),
    ],
)
def test_library_samples_run(page, printed, tmp_path):
    (tmp_path / "payment.yaml").write_text(samples("docs/templates.md", "yaml")[0])
    assert printed in python("\n".join(samples(f"docs/{page}.md", "python")), tmp_path)


def test_the_python_rule_loads_as_the_page_says(tmp_path):
    (tmp_path / "rules.py").write_text(samples("docs/templates.md", "python")[0])
    (tmp_path / "pay.yaml").write_text(STEPS + "    - {id: pay, python: known_payee}\n")
    listed = cli("template", "validate", "pay.yaml", cwd=tmp_path, env={"TRUEPATH_RULES": "rules.py"}).stdout
    assert "python:pay:known_payee" in listed


def test_the_readmes_steps_give_the_result_that_it_shows(tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates" / "payment.yaml").write_text(samples("README.md", "yaml")[0])
    serve, export, check, reliability = (
        shlex.split(line, comments=True)[1:]
        for text in samples("README.md", "sh")
        for line in text.splitlines()
        if line.startswith("truepath ")
    )
    _, check_live, *shown = samples("README.md", "console")[0].splitlines()

    with Server(tmp_path, *serve[1:], cwd=tmp_path) as server:
        env = {"TRUEPATH_ENDPOINT": server.url, "TRUEPATH_SERVER": server.url, "TRUEPATH_SPOOL_DIR": "spool"}
        python(samples("README.md", "python")[0], tmp_path, **env)
        eventually(lambda: [run["state"] for run in server.get("/api/runs")["runs"]] == ["closed"] * 2)
        live = cli(*shlex.split(check_live)[2:], cwd=tmp_path, env=env, status=1).stdout
        cli(*export, cwd=tmp_path, env=env)

    assert [line for line in shown if line.rpartition("…")[2] not in live] == []
    assert cli(*check, cwd=tmp_path, status=1).stdout == live
    assert "2 runs: 2 succeeded" in cli(*reliability, cwd=tmp_path).stdout
