import subprocess
import sys
import zipfile

from tests.conftest import ROOT

UV = (sys.executable, "-m", "uv", "--quiet")
AGENT = """
import importlib.util, truepath, truepath.testing
assert not any(map(importlib.util.find_spec, ("numpy", "chdb", "clickhouse_connect", "pyarrow")))
with truepath.testing.capture() as captured, truepath.run("payment"):
    truepath.step("debit")(lambda: 1)()
print(len(captured.steps))
"""


def test_the_wheel_is_whole_and_with_no_extra_brings_no_server(tmp_path):
    subprocess.run([*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([*UV, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([*UV, "pip", "install", "--python", python, "-c", ROOT / "constraints.txt", wheel], check=True)

    traced = subprocess.run([python, "-c", AGENT], cwd=tmp_path, capture_output=True, text=True)
    command = subprocess.run([python.with_name("truepath"), "serve"], cwd=tmp_path, capture_output=True, text=True)

    assert traced.stdout == "1\n", traced.stderr
    assert (command.returncode, "[server] extra" in command.stderr) == (2, True)
    sources = {
        str(path.relative_to(folder))
        for folder in (ROOT / name for name in ("instrumentation", "collector_processor", "analytics", "console"))
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert sources <= set(zipfile.ZipFile(wheel).namelist())
