"""OTLP/HTTP, as a plain ASGI application."""

from collections.abc import Callable

import orjson
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from truepath_collector import otlp_json
from truepath_collector.admission import parse_protobuf
from truepath_collector.compression import MAX_REQUEST_BYTES, UnsupportedEncoding, decompress
from truepath_collector.errors import BadRequest, StoreUnavailable, TooLarge
from truepath_collector.receivers.intake import RETRY_AFTER_SECONDS, Intake
from truepath_collector.store.grouping import Overloaded

PROTOBUF, JSON = "application/x-protobuf", "application/json"
IMPORT_HEADER = "truepath-import"  # marks the request's spans as history
MAX_HELD_BYTES = 2 * MAX_REQUEST_BYTES

_PARSERS: dict[str, Callable[[bytes], ExportTraceServiceRequest]] = {
    PROTOBUF: parse_protobuf,
    "application/protobuf": parse_protobuf,
    JSON: otlp_json.parse_request,
}
_TOO_LARGE = f"the request is larger than {MAX_REQUEST_BYTES >> 20} MiB: send smaller batches"


class HttpReceiver:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        chunks: list[bytes] = []
        try:
            status, message = await self._answer(request, media_type, chunks)
        except ClientDisconnect:
            return
        finally:
            self._held_bytes -= sum(map(len, chunks))
        headers = {"Retry-After": str(RETRY_AFTER_SECONDS)} if status in (429, 503) else None
        if media_type in _PARSERS and media_type != JSON:
            response = Response(message.SerializeToString(), status, headers, PROTOBUF)
        else:
            response = Response(orjson.dumps(MessageToDict(message)), status, headers, JSON)
        await response(scope, receive, send)

    async def _answer(self, request: Request, media_type: str, chunks: list[bytes]) -> tuple[int, Message]:
        if (parse := _PARSERS.get(media_type)) is None:
            return 415, Status(code=3, message=f"Content-Type must be {PROTOBUF} or {JSON}")
        encoding = request.headers.get("content-encoding", "")
        try:
            await self._read(request, chunks)
            return 200, await self._intake.store(
                lambda: parse(decompress(b"".join(chunks), encoding)), imported=IMPORT_HEADER in request.headers
            )
        except BadRequest as error:
            status = 413 if isinstance(error, TooLarge) else 415 if isinstance(error, UnsupportedEncoding) else 400
            return status, Status(code=3, message=str(error))
        except Overloaded as error:
            return 429, Status(code=8, message=str(error))
        except StoreUnavailable:
            # The cause is in the server's log: it may name paths and hosts that are no business of a sender's.
            return 503, Status(code=14, message="The store is unavailable. Try again.")

    async def _read(self, request: Request, chunks: list[bytes]) -> None:
        if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            raise TooLarge(_TOO_LARGE)
        size = 0
        async for chunk in request.stream():
            chunks.append(chunk)
            size += len(chunk)
            self._held_bytes += len(chunk)
            if size > MAX_REQUEST_BYTES:
                raise TooLarge(_TOO_LARGE)
            if self._held_bytes > MAX_HELD_BYTES:
                raise Overloaded("Too many large requests are under way.")
