"""A ClickHouse server for tests: the real one at TRUEPATH_TEST_CLICKHOUSE, or else the stand-in."""

import os
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlsplit

import httpx
import pytest

USER, PASSWORD = "tester", "front-p@ss/word"


class ClickHouse:
    def __init__(self, base, pid=None):
        self.base, self.pid = urlsplit(base), pid

    def new_url(self):
        """Of a database that does not exist yet."""
        return self.base._replace(path=f"/test_{secrets.token_hex(6)}").geturl()

    def cluster_url(self):
        if not self.pid and "cluster=" not in self.base.query:
            pytest.skip("needs a cluster")
        return self.new_url() + ("" if self.base.query else "?cluster=pair")

    def misbehave(self, **faults):
        if not self.pid:
            pytest.skip("a real server cannot be made to lag or fail")
        httpx.post(f"http://127.0.0.1:{self.base.port}/faults", json=faults).raise_for_status()


@contextmanager
def running(folder):
    if real := os.environ.get("TRUEPATH_TEST_CLICKHOUSE"):
        yield ClickHouse(real)
        return
    python = os.environ.get("TRUEPATH_TEST_FRONT_PYTHON", sys.executable)
    command = [python, Path(__file__).with_name("front.py"), folder]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as front:
        port = int(front.stdout.readline())
        cluster = "?cluster=pair" if os.environ.get("TRUEPATH_TEST_SHARDS") else ""
        yield ClickHouse(f"http://{USER}:{quote(PASSWORD, safe='')}@127.0.0.1:{port}{cluster}", front.pid)
