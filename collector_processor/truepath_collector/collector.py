"""The one way in. Receivers, file readers and tests all hand their OTLP requests to a Collector."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from truepath.masking import Masker
from truepath_collector.admission import BAD_IDS, Admission
from truepath_collector.conventions import BUILT_IN, Convention
from truepath_collector.store.database import Database
from truepath_collector.store.decoding import install_decoder
from truepath_collector.store.grouping import MAX_BATCH_BYTES
from truepath_collector.store.journal import Journal, replay
from truepath_collector.store.writer import Writer


@dataclass(frozen=True, slots=True)
class Receipt:
    spans: int
    rejected: int
    size: int
    stored: Future[None]  # done once the spans are on disk; fails with StoreUnavailable

    def response(self) -> ExportTraceServiceResponse:
        response = ExportTraceServiceResponse()
        if self.rejected:
            response.partial_success.rejected_spans = self.rejected
            response.partial_success.error_message = BAD_IDS
        return response


class Collector:
    def __init__(
        self,
        database: Database,
        conventions: Sequence[Convention] = BUILT_IN,
        masker: Masker | None = None,
        on_commit: Callable[[], None] = lambda: None,
    ) -> None:
        # spans_received, spans_rejected, requests_invalid and requests_deferred, since this process started.
        self.counts: Counter[str] = Counter()
        self._admission = Admission(conventions, masker or Masker())
        replay(database)
        self.writer = Writer(database, install_decoder(database, conventions), on_commit)
        self.journal = Journal(database.journal, self.writer) if database.journal else None

    def receive(self, request: ExportTraceServiceRequest, *, imported: bool = False) -> Receipt:
        """Takes `request` over. Imported spans are history: their runs close at once and notify nobody."""
        admitted = self._admission.admit(request)
        if admitted.groups and self.journal and not imported:
            stored = self.journal.submit(admitted.groups)
        elif admitted.groups:
            stored = self.writer.submit(admitted.groups, imported=imported)
        else:
            stored = Future()
            stored.set_result(None)
        self.counts.update(spans_received=admitted.spans, spans_rejected=admitted.rejected)
        return Receipt(admitted.spans, admitted.rejected, admitted.size, stored)

    def load(self, requests: Iterable[ExportTraceServiceRequest]) -> tuple[int, int]:
        """Imports them all, reading ahead of the writes. Returns how many spans were stored and rejected."""
        ahead: deque[Receipt] = deque()
        spans = rejected = size = 0
        for request in requests:
            ahead.append(receipt := self.receive(request, imported=True))
            spans, rejected, size = spans + receipt.spans, rejected + receipt.rejected, size + receipt.size
            while size > MAX_BATCH_BYTES:
                size -= ahead[0].size
                ahead.popleft().stored.result()
        for receipt in ahead:
            receipt.stored.result()
        return spans, rejected

    def close(self) -> None:
        if self.journal:
            self.journal.close()
        self.writer.close()
