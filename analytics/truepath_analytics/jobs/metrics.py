"""Pushes the metrics to a Prometheus remote-write or an OTLP/HTTP endpoint."""

import logging
import socket
import time
from collections.abc import Callable, Sequence
from typing import Literal

import httpx

from truepath_analytics.metrics.catalogue import Sample
from truepath_analytics.metrics.formats import Push, as_otlp, as_remote_write
from truepath_collector.errors import UserError

log = logging.getLogger("truepath")

Option = Literal["--remote-write", "--otlp-metrics"]
_PROTOBUF = {"Content-Type": "application/x-protobuf"}
_FORMATS = {
    "--remote-write": (
        as_remote_write,
        "/api/v1/write",
        _PROTOBUF | {"Content-Encoding": "snappy", "X-Prometheus-Remote-Write-Version": "0.1.0"},
    ),
    "--otlp-metrics": (as_otlp, "/v1/metrics", _PROTOBUF),
}


class MetricsPushJob:
    """A failed push is not queued: counters are cumulative, so the next one makes up for it."""

    def __init__(
        self, option: Option, url: str, headers: Sequence[str], collect: Callable[[], list[Sample]], port: int = 0
    ) -> None:
        self._encode, usual_path, usual_headers = _FORMATS[option]
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise UserError(f"{option} needs an http:// or https:// URL, such as http://localhost:9090{usual_path}.")
        self._url = address.copy_with(path=usual_path) if address.path == "/" else address
        # httpx logs each request's URL, which may hold a token.
        logging.getLogger("httpx").setLevel(logging.WARNING)
        self._client = httpx.Client(headers=usual_headers | dict(map(_header, headers)), timeout=10)
        self._option, self._collect = option, collect
        self._instance, self._started = f"{socket.gethostname()}:{port}", time.time()
        self._sent: list[Sample] = []
        self._problem = ""

    def __call__(self) -> None:
        samples = self._collect()
        current = {sample[:2] for sample in samples}
        ended = [sample for sample in self._sent if sample[:2] not in current]
        body = self._encode(Push(samples, ended, self._instance, self._started, time.time()))
        try:
            response = self._client.post(self._url, content=body)
            problem = "" if response.is_success else f"it answered with status {response.status_code}"
        except httpx.HTTPError as error:
            problem = f"it could not be reached ({type(error).__name__})"
        if problem and problem != self._problem:
            log.warning("Could not push metrics to the %s endpoint: %s. Retrying.", self._option, problem)
        elif self._problem and not problem:
            log.info("Metrics reach the %s endpoint again.", self._option)
        self._problem, self._sent = problem, self._sent if problem else samples


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not (colon and name.strip() and text.isascii() and text.isprintable()):
        raise UserError("--metrics-header must look like 'Authorization: Bearer TOKEN'.")
    return name.strip(), value.strip()
