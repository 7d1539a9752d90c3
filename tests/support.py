"""Real servers, the real command, and hand-made OTLP, for any test."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from truepath_collector.otlp_json import dump_request
from truepath_collector.protobuf import fill

TRUEPATH = (sys.executable, "-m", "truepath_console")
SECOND = 10**9

PAYMENT_TEMPLATE = """\
workflow_template:
  name: standard_payment
  steps:
    - {id: auth, mandatory: true}
    - {id: risk_check, mandatory: true, must_follow: [auth]}
    - {id: debit, mandatory: true, must_follow: [risk_check], precondition: risk_check.result == 'pass'}
"""


def environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith(("TRUEPATH_", "OTEL_"))} | extra


def cli(*arguments, status=0, env=None, **options):
    """Runs `truepath`, and checks its exit status unless that is None."""
    command = [*TRUEPATH, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(**env or {}), timeout=180, **options)
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    assert "Traceback" not in done.stderr, done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def eventually(look, timeout=30, every=0.05):
    """The first true answer of `look`."""
    deadline = time.monotonic() + timeout
    while not (answer := look()):
        assert time.monotonic() < deadline, f"still {answer!r} after {timeout} s"
        time.sleep(every)
    return answer


class Server:
    """`truepath serve`, or another command that serves, on free ports. Use it as a context manager."""

    def __init__(self, folder, *options, command="serve", env=None, port=0, **popen):
        self.data, self.port = Path(folder) / "data", port
        self.options, self.command, self.env, self.popen = options, command, env or {}, popen
        self.process = None

    def start(self):
        """A restart keeps the HTTP port."""
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        weakref.finalize(self, self._output.close)  # The log is also read after it stops.
        grpc = ("--grpc-port", 0) if self.command == "serve" else ()
        arguments = (self.command, "--data", self.data, "--port", self.port, *grpc, *self.options)
        self.process = subprocess.Popen(
            [*TRUEPATH, *map(str, arguments)],
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=environment(**self.env),
            **self.popen,
        )
        eventually(lambda: "  Templates" in self.log or self.process.poll() is not None, timeout=90)
        assert self.process.poll() is None, self.log
        self.url = re.search(r"Truepath is at (\S+)", self.log)[1]
        self.grpc = re.search(r"OTLP/gRPC +(\S+)", self.log)[1]
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, timeout=60)
        return self

    @property
    def log(self):
        return os.pread(self._output.fileno(), 1 << 24, 0).decode()

    def stop(self, how=signal.SIGTERM):
        self.http.close()
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def kill(self):
        self.stop(signal.SIGKILL)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def get(self, path, **params):
        return self.http.get(path, params=params).raise_for_status().json()

    def post(self, body, **headers):
        body = body if isinstance(body, bytes) else body.SerializeToString()
        headers = {"content-type": "application/x-protobuf"} | {k.replace("_", "-"): v for k, v in headers.items()}
        return self.http.post("/v1/traces", content=body, headers=headers)

    def send(self, *spans):
        self.post(request_of(spans)).raise_for_status()

    def run(self, run_id, until=lambda run: run["state"] != "open", timeout=30):
        """One entry of `check --json`, once it meets the condition."""
        seen = [None]

        def look():
            response = self.http.get(f"/api/runs/{quote(run_id, safe='')}")
            seen[0] = response.text
            return response.status_code == 200 and until(run := response.json()) and run

        try:
            return eventually(look, timeout)
        except AssertionError:
            raise AssertionError(f"run {run_id}: {seen[0]}\n{self.log}") from None


class Trace:
    """Makes spans by hand. Times are seconds from when it was made. Keywords that are not ours become attributes."""

    def __init__(self, run_id=None, workflow="standard_payment", resource=None, began=None):
        self.run_id, self.workflow_name, self.resource = run_id, workflow, resource or {}
        self.trace_id, self.root_id = random.randbytes(16), random.randbytes(8)
        self.began = began or time.time_ns()

    def span(self, name, start, end, attributes=None, *, parent="root", failed=False, resource=None, scope="test"):
        return {
            "trace_id": self.trace_id,
            "span_id": random.randbytes(8) if parent else self.root_id,
            "parent_span_id": self.root_id if parent == "root" else parent["span_id"] if parent else b"",
            "name": name,
            "start_time_unix_nano": self.began + round(start * SECOND),
            "end_time_unix_nano": self.began + round(end * SECOND),
            "status": {"code": 2} if failed else None,
            "attributes": ({"workflow_instance_id": self.run_id} if self.run_id else {}) | (attributes or {}),
            "resource": self.resource | (resource or {}),
            "scope": scope,
        }

    def workflow(self, start=0, end=100, attributes=None, **options):
        marks = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": self.workflow_name}
        return self.span(self.workflow_name, start, end, marks | (attributes or {}), parent=None, **options)

    def step(self, name, start, end=None, attributes=None, *, agent=None, arguments=None, result=None, **options):
        marks = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.agent.id": agent,
            "gen_ai.tool.call.arguments": json.dumps(arguments or {}),
            "gen_ai.tool.call.result": None if result is None else json.dumps(result),
        }
        marks = {key: value for key, value in marks.items() if value is not None} | (attributes or {})
        return self.span(name, start, start + 0.5 if end is None else end, marks, **options)

    def payment(self, *, skip_risk=False, **attributes):
        """A whole run of PAYMENT_TEMPLATE."""
        risk = [] if skip_risk else [self.step("risk_check", 2, agent="risk", result="pass")]
        ends = [self.step("auth", 1, agent="intake"), self.step("debit", 3, agent="ledger")]
        return [*ends, *risk, self.workflow(end=4, attributes={f"truepath.{k}": v for k, v in attributes.items()})]


def request_of(spans):
    request, scopes = ExportTraceServiceRequest(), {}
    for span in map(dict, spans):
        resource, scope, attributes = span.pop("resource"), span.pop("scope"), span.pop("attributes")
        if (origin := (str(resource), scope)) not in scopes:
            group = request.resource_spans.add()
            for key, value in resource.items():
                fill(group.resource.attributes.add(key=key).value, value)
            scopes[origin] = group.scope_spans.add(scope={"name": scope})
        made = scopes[origin].spans.add(**span)
        for key, value in attributes.items():
            fill(made.attributes.add(key=key).value, value)
    return request


def trace_file(folder, *spans):
    path = folder / f"{uuid4().hex}.json"
    path.write_bytes(dump_request(request_of(spans)))
    return path
