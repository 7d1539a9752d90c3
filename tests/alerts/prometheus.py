"""A real Prometheus on a free loopback port."""

import json
import socket
import subprocess
from contextlib import suppress

import httpx

from tests.support import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Prometheus:
    """Scrapes `target`, or else takes remote writes. `alerts` maps names to the conditions that it evaluates."""

    def __init__(self, program, folder, target=None, alerts=None):
        folder.mkdir()
        self.url = f"http://127.0.0.1:{free_port()}"
        rules = [{"alert": name, "expr": expr} for name, expr in (alerts or {}).items()]
        (folder / "rules.yaml").write_text(json.dumps({"groups": [{"name": "truepath", "rules": rules}]}))
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "truepath", "static_configs": [{"targets": [target]}]}] if target else [],
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        self._command = [
            program,
            f"--config.file={folder / 'config.yaml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.url.removeprefix('http://')}",
            "--web.enable-remote-write-receiver",
            "--log.level=warn",
        ]

    def __enter__(self):
        self._process, self._http = subprocess.Popen(self._command), httpx.Client(base_url=self.url)
        try:
            eventually(self._is_ready)
        except AssertionError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return self._http.get("/-/ready").is_success

    def query(self, expr, by=None, at=None):
        """Each series' value, keyed by the labels `by`, or else by all its labels in the order of their names."""
        answer = self._http.post("/api/v1/query", data={"query": expr} | ({"time": at} if at else {})).json()
        assert answer["status"] == "success", (expr, answer)
        return {
            tuple(each["metric"].get(name, "") for name in by or sorted(each["metric"])): float(each["value"][1])
            for each in answer["data"]["result"]
        }

    def firing(self):
        return {name for (name,) in self.query('ALERTS{alertstate="firing"}', ["alertname"])}
