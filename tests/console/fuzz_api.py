"""Runs schemathesis against a server of its own: `python -m tests.console.fuzz_api`.

It has an environment to itself, because it pins another version of a library that Truepath uses.
"""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.peers import peer_python
from tests.console.site import SKIPS, open_site

OPTIONS = ("--checks", "not_a_server_error,response_schema_conformance", "--max-examples", "50", "--seed", "1")


def main():
    schemathesis = peer_python("schemathesis", "schemathesis==4.32.5").with_name("schemathesis")
    with tempfile.TemporaryDirectory() as folder, open_site(Path(folder)) as site:
        real = {"workflow": "standard_payment", "version": "", "baseline": "1", "candidate": "2"}
        real |= {"run_id": "long", "first": SKIPS[0], "second": SKIPS[1]}
        real |= {"incident_id": site.get("/api/incidents")[0]["id"]}
        failed = False
        # Made-up names mostly meet a 404, so one pass has real ones.
        for parameters in (real, {}):
            lines = "".join(f'{name} = "{value}"\n' for name, value in parameters.items())
            (Path(folder) / "schemathesis.toml").write_text(f"[parameters]\n{lines}")
            command = [schemathesis, "run", f"{site.url}/api/openapi.json", *OPTIONS, "--continue-on-failure"]
            failed |= subprocess.run(command, cwd=folder).returncode != 0
        print(site.log if failed else "No call failed.")
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
