"""Sends one OTLP request, over HTTP or gRPC, and says what became of it."""

import http.client
import ssl
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from truepath._settings import Settings

TIMEOUT_SECONDS = 10.0


class Verdict(Enum):
    ACCEPTED = auto()
    BUSY = auto()
    UNREACHABLE = auto()
    UNAUTHORIZED = auto()
    TOO_LARGE = auto()
    REFUSED = auto()


class Answer(NamedTuple):
    verdict: Verdict
    detail: str = ""
    retry_after: float = 0.0
    rejected: int = 0  # spans that the collector left out of a request it accepted


_HTTP_VERDICTS = {
    **dict.fromkeys((408, 429, 502, 503, 504), Verdict.BUSY),
    **dict.fromkeys((401, 403), Verdict.UNAUTHORIZED),
    413: Verdict.TOO_LARGE,
}
_GRPC_VERDICTS = {
    **dict.fromkeys(("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "DATA_LOSS"), Verdict.BUSY),
    **dict.fromkeys(("UNAUTHENTICATED", "PERMISSION_DENIED"), Verdict.UNAUTHORIZED),
    "UNAVAILABLE": Verdict.UNREACHABLE,
    "RESOURCE_EXHAUSTED": Verdict.TOO_LARGE,
}


class HttpTransport:
    """Follows no redirect and uses no proxy, so spans go to the endpoint and nowhere else."""

    def __init__(self, settings: Settings) -> None:
        url = urlsplit(settings.endpoint)
        path = url.path.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._path = f"{path}?{url.query}" if url.query else path
        self._headers = settings.request_headers | {"content-type": "application/x-protobuf"}
        certificates = _certificates(settings)
        if url.scheme == "https":
            trust = ssl.create_default_context(cadata=certificates)
            self._connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                url.netloc, timeout=TIMEOUT_SECONDS, context=trust
            )
        else:
            self._connection = http.client.HTTPConnection(url.netloc, timeout=TIMEOUT_SECONDS)

    def send(self, body: bytes) -> Answer:
        reused = self._connection.sock is not None
        try:
            # A server may answer 413 or 401 and hang up before it has read the body.
            with suppress(BrokenPipeError, ConnectionResetError):
                self._connection.request("POST", self._path, body, self._headers)
            response = self._connection.getresponse()
            content = response.read(65536)
        except (OSError, http.client.HTTPException) as error:
            self.close()
            if reused and not isinstance(error, TimeoutError):  # The server had closed an idle connection.
                return self.send(body)
            return Answer(Verdict.UNREACHABLE, str(error) or type(error).__name__)
        if response.status >= 300 or not response.isclosed():
            self.close()
        if 200 <= response.status < 300:
            return _accepted(content)
        verdict = _HTTP_VERDICTS.get(response.status, Verdict.REFUSED)
        return Answer(verdict, f"HTTP {response.status}", _seconds(response.headers.get("retry-after", "")))

    def close(self) -> None:
        self._connection.close()


class GrpcTransport:
    def __init__(self, settings: Settings) -> None:
        try:
            import grpc
        except ImportError:
            raise ValueError("protocol 'grpc' needs the grpcio package, which the [grpc] extra brings") from None
        self._grpc = grpc
        self._url = urlsplit(settings.endpoint)
        self._metadata = tuple(settings.request_headers.items())
        self._trust = _certificates(settings)
        self._channel: Any = None

    def send(self, body: bytes) -> Answer:
        grpc = self._grpc
        if self._channel is None:
            # A channel of its own, so that a new one connects at once instead of sharing an old one's back-off.
            options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            if self._url.scheme == "https":
                credentials = grpc.ssl_channel_credentials(self._trust.encode() if self._trust else None)
                self._channel = grpc.secure_channel(self._url.netloc, credentials, options)
            else:
                self._channel = grpc.insecure_channel(self._url.netloc, options)
        export = self._channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        try:
            return _accepted(export(body, timeout=TIMEOUT_SECONDS, metadata=self._metadata))
        except grpc.RpcError as error:
            code, delay = error.code().name, _retry_delay(error.trailing_metadata())
            self.close()
            verdict = Verdict.BUSY if delay is not None else _GRPC_VERDICTS.get(code, Verdict.REFUSED)
            return Answer(verdict, f"gRPC {code}", delay or 0.0)

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()


def _certificates(settings: Settings) -> str | None:
    try:
        text = Path(settings.ca_file).read_text(errors="ignore") if settings.ca_file else None
        if text is not None:
            ssl.create_default_context(cadata=text or "-")
    except (OSError, TypeError) as error:
        raise ValueError(f"ca_file {settings.ca_file} cannot be read as PEM certificates: {error}") from None
    return text


def _accepted(content: bytes) -> Answer:
    try:
        partial = ExportTraceServiceResponse.FromString(content).partial_success
    except DecodeError:
        return Answer(Verdict.ACCEPTED)
    return Answer(Verdict.ACCEPTED, partial.error_message[:200], rejected=partial.rejected_spans)


def _seconds(retry_after: str) -> float:
    try:
        if retry_after.strip().isdigit():
            return float(retry_after)
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        return 0.0


def _retry_delay(metadata: Any) -> float | None:
    """The delay in a status's RetryInfo, if it has one. Field 1 of RetryInfo is a Duration."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    def fields(message: bytes, number: int) -> list[bytes]:
        found: Any = UnknownFieldSet(Empty.FromString(message))
        return [field.data for field in found if field.field_number == number]

    with suppress(DecodeError, TypeError):
        for detail in fields(dict(metadata or ()).get("grpc-status-details-bin", b""), 3):
            if fields(detail, 1) == [b"type.googleapis.com/google.rpc.RetryInfo"]:
                delay = Duration.FromString(b"".join(fields(b"".join(fields(detail, 2)), 1)))
                return delay.seconds + delay.nanos / 1e9
    return None
