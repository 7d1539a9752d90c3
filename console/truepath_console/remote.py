"""A running server, as a source of runs."""

import os
import ssl
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache
from typing import Any

import httpx
import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from pydantic import TypeAdapter

from truepath_analytics.fidelity import Scorer, Template, parse_template
from truepath_analytics.runs.reading import Detail, detail_for
from truepath_analytics.runs.regrading import is_current, scored_in_full
from truepath_analytics.runs.summary import RunSummary
from truepath_analytics.runs.table import Pair, Selection
from truepath_collector.errors import UserError
from truepath_collector.receivers.http import IMPORT_HEADER, PROTOBUF
from truepath_console.reports.terminal import visible
from truepath_console.sources import Source

_TRIES_WHEN_BUSY = 30
_IDS_A_REQUEST = 50
# The server lacks one of the template's Python rules, the token may only read, or the server's rules differ.
_WILL_NOT_SCORE = (400, 403, 409)


class Refused(UserError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ServerSource(Source):
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/") if "://" in url else f"http://{url}"

    def answers(self) -> bool:
        """Whether Truepath is what listens there."""
        try:
            return "healthy" in httpx.get(f"{self._url}/healthz", timeout=2, trust_env=False, verify=_trust()).json()
        except (httpx.HTTPError, ValueError, TypeError):
            return False

    def json(self, method: str, path: str, **arguments: Any) -> Any:
        with self._request(method, path, **arguments) as response:
            response.read()
            try:
                return response.json()
            except ValueError:
                raise UserError(f"{self} does not answer like a Truepath server.") from None

    def download(self, path: str) -> Iterator[bytes]:
        with self._request("GET", path) as response:
            yield from response.iter_bytes(1 << 20)

    def workflows(self) -> dict[str, int]:
        return dict(self.json("GET", "/api/bulk/workflows"))

    def template(self, workflow: str) -> Template | None:
        text = self.json("GET", "/api/bulk/template", params={"workflow": workflow})
        return parse_template(text, f"the template of {workflow}") if text else None

    def scan(
        self, selection: Selection, latest: int | None = None, template: Template | None = None
    ) -> Iterator[RunSummary]:
        method, body = ("POST", {"template": template.text, "version": template.version}) if template else ("GET", None)
        try:
            for line in self._lines(method, "/api/bulk/summaries", _query(selection, latest=latest), body):
                yield RunSummary(**orjson.loads(line))
        except Refused as refusal:
            if not template or refusal.status not in _WILL_NOT_SCORE:
                raise
            scorer = Scorer(template)
            if all(is_current(summary, scorer) for summary in self.scan(selection, latest)):
                yield from self.scan(selection, latest)
            else:
                pairs = self.paired(selection, detail_for(scorer), latest)
                yield from (scored_in_full(summary, run, scorer)[0] for summary, run in pairs)

    def paired(self, selection: Selection, detail: Detail = Detail.FACTS, latest: int | None = None) -> Iterator[Pair]:
        return self._pairs(_query(selection, detail=detail.value, latest=latest))

    def named(self, ids: Sequence[str], detail: Detail = Detail.FACTS) -> Iterator[Pair]:
        for start in range(0, len(ids), _IDS_A_REQUEST):
            yield from self._pairs({"id": ids[start : start + _IDS_A_REQUEST], "detail": detail.value})

    def count_spans(self) -> int:
        return int(self.json("GET", "/api/status")["spans"])

    def export(self, selection: Selection) -> Iterator[ExportTraceServiceRequest]:
        with self._request("GET", "/api/bulk/spans", params=_query(selection)) as response:
            pending = bytearray()
            for chunk in response.iter_bytes():
                pending += chunk
                while len(pending) >= (end := 4 + int.from_bytes(pending[:4])):
                    yield ExportTraceServiceRequest.FromString(bytes(pending[4:end]))
                    del pending[:end]

    def load(self, requests: Iterable[ExportTraceServiceRequest]) -> tuple[int, int]:
        def send(body: bytes) -> int:
            headers = {"content-type": PROTOBUF, IMPORT_HEADER: "1"}
            with self._request("POST", "/v1/traces", content=body, headers=headers) as response:
                return ExportTraceServiceResponse.FromString(response.read()).partial_success.rejected_spans

        sent = rejected = 0
        # One at a time, to keep their order, while the next is read.
        with ThreadPoolExecutor(1) as sender:
            last = sender.submit(int)
            for request in requests:
                sent += sum(len(scope.spans) for resource in request.resource_spans for scope in resource.scope_spans)
                rejected += last.result()
                last = sender.submit(send, request.SerializeToString())
            rejected += last.result()
        return sent - rejected, rejected

    def stored_traces(self, ids: Sequence[str]) -> dict[str, set[bytes]]:
        found = self.json("POST", "/api/bulk/traces", json={"ids": list(ids)})
        return {run_id: set(map(bytes.fromhex, traces)) for run_id, traces in found.items()}

    def rescore(self, selection: Selection) -> int:
        return int(self.json("POST", "/api/rescore", json=asdict(selection))["runs"])

    def __str__(self) -> str:
        return self._url.rpartition("@")[2]

    def _pairs(self, query: dict[str, Any]) -> Iterator[Pair]:
        return map(TypeAdapter(Pair).validate_json, self._lines("GET", "/api/bulk/runs", query))

    def _lines(self, method: str, path: str, query: dict[str, Any], body: object = None) -> Iterator[bytes]:
        # httpx's own iter_lines also splits at Unicode separators, which JSON leaves unescaped.
        with self._request(method, path, params=query, json=body) as response:
            rest = b""
            for chunk in response.iter_bytes(1 << 20):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines

    @contextmanager
    def _request(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        timeout = httpx.Timeout(300, connect=5)
        try:
            with httpx.Client(base_url=self._url, headers=_credentials(), timeout=timeout, verify=_trust()) as client:
                for tries_left in reversed(range(_TRIES_WHEN_BUSY)):
                    with client.stream(method, path, **arguments) as response:
                        if response.is_success:
                            yield response
                            return
                        if response.status_code not in (429, 503) or not tries_left:
                            raise Refused(response.status_code, f"{self} answered {_complaint(response, path)}")
                    time.sleep(1)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UserError(f"Cannot reach a server at {self}: {error}") from None


def _credentials() -> dict[str, str]:
    token = os.environ.get("TRUEPATH_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        # httpx would refuse it too, but with the token in its message.
        raise UserError("TRUEPATH_TOKEN must be one line of ASCII.")
    return {"authorization": f"Bearer {token}"} if token else {}


def _trust() -> ssl.SSLContext:
    return _authorities(os.environ.get("TRUEPATH_CA_FILE", ""))


@cache  # Loading them takes longer than most requests.
def _authorities(path: str) -> ssl.SSLContext:
    if not path:
        return httpx.create_ssl_context()
    try:
        return ssl.create_default_context(cafile=path)
    except OSError:
        raise UserError(f"Cannot read PEM certificates from TRUEPATH_CA_FILE, {path}.") from None


def _complaint(response: httpx.Response, path: str) -> str:
    said = response.read().decode(errors="ignore")
    with suppress(ValueError, KeyError, TypeError):
        said = str(response.json()["detail"])
    return f"{response.status_code} to {path}: {visible(said[:300].strip())}"


def _query(selection: Selection, **others: int | None) -> dict[str, Any]:
    given = {name: value for name, value in asdict(selection).items() if value}
    return given | {name: value for name, value in others.items() if value is not None}
