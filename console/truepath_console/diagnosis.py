"""Follows the path from decorator to alert, as far as it goes, and says what it finds at each stage."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from truepath import _settings
from truepath._transport import GrpcTransport, HttpTransport, Verdict
from truepath_collector.errors import UserError
from truepath_console.remote import Refused, ServerSource
from truepath_console.reports.sizes import size
from truepath_console.reports.terminal import counted

SCORING_PATIENCE = 10
LONG_LAG = 60
LITTLE_DISK = 2 * 10**9

State = Literal["ok", "warning", "failed", "unchecked"]


@dataclass(frozen=True, slots=True)
class Finding:
    stage: str
    state: State
    words: str


_SENDING_ADVICE = {
    Verdict.UNREACHABLE: "Start `truepath serve`, or set TRUEPATH_ENDPOINT to where it is.",
    Verdict.UNAUTHORIZED: "Set TRUEPATH_TOKEN to a send or admin token from `truepath tokens create`.",
    Verdict.BUSY: "The collector is overloaded or cannot reach its store: its log says which.",
    Verdict.REFUSED: "Check that it is a collector's address, with the port for this TRUEPATH_PROTOCOL.",
}


def diagnose(server: str | None, *, notify: bool) -> Iterator[Finding]:
    """The decorators' settings come from this environment. `server` is the console, if it is not their endpoint."""
    try:
        endpoint = None if "TRUEPATH_ENDPOINT" in os.environ or not server or "://" not in server else server
        settings = _settings.load({"endpoint": endpoint})
        transport = (GrpcTransport if settings.protocol == "grpc" else HttpTransport)(settings)
    except ValueError as error:
        yield Finding("decorators", "failed", f"Their settings cannot be used: {error}.")
        return
    yield from _decorators(settings)
    probe, run_id = _probe()
    with closing(transport):
        answer = transport.send(probe)
    target = settings.endpoint.partition("?")[0]
    if sent := answer.verdict is Verdict.ACCEPTED:
        yield Finding("collector", "ok", f"{target} took a test span.")
    else:
        advice = _SENDING_ADVICE.get(answer.verdict, "")
        if "CERTIFICATE_VERIFY_FAILED" in answer.detail:
            advice = "Set TRUEPATH_CA_FILE to the authority that signed its certificate, and use a name that it covers."
        yield Finding("collector", "failed", f"{target} did not take a test span ({answer.detail}). {advice}")
    if not server and settings.protocol == "grpc":
        yield Finding("server", "unchecked", "Give its HTTP address with --server to check the later stages.")
    elif server or answer.verdict is not Verdict.UNREACHABLE:
        console = ServerSource(server or target.removesuffix("/v1/traces"))
        try:
            yield from _scoring(console, run_id if sent else None)
            yield from _templates(console)
            yield from _alerts(console, notify)
            yield _disk(console.json("GET", "/api/storage"))
        except Refused as error:
            if error.status in (401, 403):
                yield Finding("server", "unchecked", "The later stages need an admin token in TRUEPATH_TOKEN.")
            elif error.status == 404:
                yield Finding("server", "unchecked", f"{console} is no Truepath console. Name one with --server.")
            else:
                yield Finding("server", "failed", f"{error} Its log has the cause.")
        except UserError as error:
            yield Finding("server", "failed", str(error))


def _decorators(settings: _settings.Settings) -> Iterator[Finding]:
    if not settings.enabled:
        yield Finding("decorators", "failed", "They are switched off by TRUEPATH_ENABLED or OTEL_SDK_DISABLED.")
    elif settings.sample_rate == 0:
        yield Finding("decorators", "failed", "TRUEPATH_SAMPLE_RATE is 0, so they send no run.")
    elif not settings.capture:
        yield Finding("decorators", "warning", "TRUEPATH_CAPTURE is off, so rules that read values will be unknown.")
    else:
        share = "every run" if settings.sample_rate == 1 else f"{settings.sample_rate:.1%} of runs"
        yield Finding("decorators", "ok", f"In this environment they send {share}, over {settings.protocol}.")
    ours = {"TRUEPATH_ENDPOINT", "TRUEPATH_USE_OTEL_ENV"}
    if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ and not ours & os.environ.keys():
        yield Finding("decorators", "warning", "They ignore OTEL_EXPORTER_OTLP_ENDPOINT. Set TRUEPATH_ENDPOINT.")


def _probe() -> tuple[bytes, str]:
    """A span with no agent activity. The scoring job files it, but it is no run, so it changes no score."""
    request, trace_id, now = ExportTraceServiceRequest(), secrets.token_bytes(16), time.time_ns()
    span = request.resource_spans.add().scope_spans.add().spans.add(name="truepath doctor")
    span.trace_id, span.span_id = trace_id, secrets.token_bytes(8)
    span.start_time_unix_nano = span.end_time_unix_nano = now
    return request.SerializeToString(), trace_id.hex()


def _scoring(console: ServerSource, run_id: str | None) -> Iterator[Finding]:
    began, status = time.monotonic(), console.json("GET", "/api/status")
    if missing := [str(number) for number, holder in enumerate(status["workers"]) if not holder]:
        advice = "Start `truepath serve` with that --worker number."
        yield Finding("scoring", "failed", f"No process is worker {', '.join(missing)}. {advice}")
    elif status["lag_seconds"] > LONG_LAG:
        behind = f"{status['lag_seconds']:,.0f} s behind, with {counted(status['spans_waiting'], 'span')} waiting"
        yield Finding("scoring", "failed", f"It is {behind}. Add workers, or see their logs.")
    elif run_id:
        while not (filed := _is_filed(console, run_id)) and time.monotonic() - began < SCORING_PATIENCE:
            time.sleep(0.2)
        if filed:
            yield Finding("scoring", "ok", f"The test span was processed within {time.monotonic() - began:.1f} s.")
        else:
            causes = "The collector may write to another store, or the workers may be behind."
            yield Finding("scoring", "failed", f"{console} has not seen the span in {SCORING_PATIENCE} s. {causes}")
    for job in status["failing_jobs"]:
        yield Finding("jobs", "failed", f"The {job} job is failing. The server's log has the cause.")


def _is_filed(console: ServerSource, run_id: str) -> bool:
    try:
        return bool(console.json("GET", f"/api/runs/{run_id}"))
    except Refused as error:
        if error.status != 404:
            raise
        return False


def _templates(console: ServerSource) -> Iterator[Finding]:
    status, workflows = console.json("GET", "/api/status"), console.workflows()
    templates = status["templates"]
    if workflows:
        yield Finding("runs", "ok", f"{counted(sum(workflows.values()), 'run')} of {_names(workflows)}.")
    else:
        yield Finding("runs", "warning", "None has come yet. Put @truepath.workflow on the function that is one run.")
    for error in status["template_errors"]:
        yield Finding("templates", "failed", error)
    if bare := workflows.keys() - templates.keys():
        advice = "Draft one with `truepath discover`, and put it in the --templates folder."
        yield Finding("templates", "warning", f"None for {_names(bare)}, so no fidelity or drop alerts. {advice}")
    elif not templates:
        yield Finding("templates", "warning", "There are none, so nothing is scored. See --templates.")
    if workflows and (unused := templates.keys() - workflows.keys()):
        yield Finding("templates", "warning", f"No run belongs to {_names(unused)}. The names must match exactly.")
    if used := templates.keys() & workflows.keys():
        yield Finding("templates", "ok", f"In force for {_names(used)}.")


def _alerts(console: ServerSource, notify: bool) -> Iterator[Finding]:
    for each in console.json("GET", "/api/alerts/workflows"):
        name = repr(each["workflow"])
        if each["muted_until"]:
            yield Finding("alerts", "warning", f"{name} is muted until {each['muted_until']}.")
        elif each["status"] == "learning":
            yield Finding("alerts", "warning", f"Drops in {name} go unseen until its baseline has been learnt.")
        elif each["status"] == "unmonitorable":
            yield Finding("alerts", "warning", f"So many runs of {name} fail that a drop cannot be seen.")
    status = console.json("GET", "/api/status")
    if status["notices_waiting"]:
        waiting = counted(status["notices_waiting"], "notification")
        yield Finding("alerts", "warning", f"{waiting} not yet delivered. Worker 0's log says why, if that lasts.")
    if not status["destinations"]:
        yield Finding("alerts", "warning", f"{console} has no --notify URL. Only Grafana's rules can page anyone.")
    elif not notify:
        yield Finding("alerts", "ok", f"{counted(status['destinations'], 'destination')}. Try with --test-alert.")
    for result in console.json("POST", "/api/alerts/test") if notify else ():
        if result["problem"]:
            yield Finding("alerts", "failed", f"Could not notify {result['name']}: {result['problem']}.")
        else:
            yield Finding("alerts", "ok", f"Sent a test message to {result['name']}.")


def _disk(storage: dict[str, Any]) -> Finding:
    used, free = sum(table["bytes"] for table in storage["tables"].values()), storage["free_bytes"]
    words = f"The store takes {size(used)}, and {size(free)} is free."
    if free < max(LITTLE_DISK, used / 10):
        return Finding("disk", "warning", f"{words} Add disk, or set --keep-spans.")
    return Finding("disk", "ok", words)


def _names(names: Any) -> str:
    ordered = sorted(names)
    return ", ".join(map(repr, ordered[:5])) + (f" and {len(ordered) - 5:,} more" if len(ordered) > 5 else "")
