"""What both receivers do with a request's body."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from truepath_collector.collector import Collector
from truepath_collector.errors import BadRequest, StoreUnavailable

RETRY_AFTER_SECONDS = 1


class Intake:
    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        # One request is unpacked at a time. That bounds memory, and the GIL would allow no more anyway.
        self._unpacker = ThreadPoolExecutor(1, "truepath-intake")

    async def store(
        self, unpack: Callable[[], ExportTraceServiceRequest], *, imported: bool = False
    ) -> ExportTraceServiceResponse:
        """Returns once the spans are on disk. Raises BadRequest or StoreUnavailable."""
        try:
            received = self._unpacker.submit(lambda: self.collector.receive(unpack(), imported=imported))
            receipt = await asyncio.wrap_future(received)
            await asyncio.wrap_future(receipt.stored)
        except BadRequest:
            self.collector.counts["requests_invalid"] += 1
            raise
        except StoreUnavailable:
            self.collector.counts["requests_deferred"] += 1
            raise
        return receipt.response()
