"""The embedded store, wherever the user keeps it and whatever lies in the working directory."""

import os

import pytest

from tests.support import Trace, cli, cli_json, trace_file


@pytest.fixture
def traces(tmp_path):
    return trace_file(tmp_path, *Trace("paid").payment()).rename(tmp_path / "traces.json")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("name", ["R&D", 'O\'Neil "é" [1] 100%20 #a=b+c; d\\e :: <f> $g'])
def test_a_store_under_an_unusual_name_keeps_its_runs_and_writes_nowhere_else(tmp_path, traces, name):
    (folder := tmp_path / name).mkdir()

    cli("import", traces, "--data", "data", cwd=folder)

    assert "paid" in cli("runs", "--data", "data", cwd=folder).stdout
    assert names(tmp_path) == [name, "traces.json"] and names(folder) == ["data"]


@pytest.mark.parametrize(
    ("name", "cause"), [("why?", "'?'"), ("{team}", "'{'"), ("a*", "'*'"), (os.fsdecode(b"caf\xe9"), "not UTF-8")]
)
def test_a_data_folder_that_the_engine_would_misread_is_refused(tmp_path, traces, name, cause):
    refused = cli("import", traces, "--data", tmp_path / name / "data", status=2)

    assert "as the data folder" in refused.stderr and cause in refused.stderr
    assert names(tmp_path) == ["traces.json"]


@pytest.mark.parametrize("name", ["{job}", "R&D"])
def test_a_temporary_folder_that_the_engine_would_misread_is_refused(tmp_path, traces, name):
    (tmp_path / name).mkdir()

    assert "TMPDIR" in cli("runs", traces, env={"TMPDIR": str(tmp_path / name)}, status=2).stderr


def test_other_programs_settings_files_are_not_read(tmp_path, traces):
    (tmp_path / ".clickhouse-local").mkdir()
    for name in ("config.xml", "clickhouse-local.xml", ".clickhouse-local/config.xml"):
        (tmp_path / name).write_text("not even XML")
    here = {"cwd": tmp_path, "env": {"HOME": str(tmp_path)}}

    cli("import", traces, "--data", "data", **here)

    assert cli_json("runs", "--data", "data", **here) and "paid" in cli("runs", traces, **here).stdout
