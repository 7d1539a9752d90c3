"""Runs schemathesis against a server of its own: `python -m tests.console.fuzz_api`.

It has an environment to itself, because it pins another version of a library that Truepath uses.
"""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.peers import peer_python
from tests.console.site import open_site

if __name__ == "__main__":
    schemathesis = peer_python("schemathesis", "schemathesis==4.32.5").with_name("schemathesis")
    checks = "not_a_server_error,response_schema_conformance"
    with tempfile.TemporaryDirectory() as folder, open_site(Path(folder)) as site:
        options = ("--checks", checks, "--max-examples", "50", "--seed", "1", "--continue-on-failure")
        done = subprocess.run([schemathesis, "run", f"{site.url}/api/openapi.json", *options], cwd=folder)
        print(site.log)
    raise SystemExit(done.returncode)
