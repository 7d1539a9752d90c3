"""Takes ended spans off the caller's thread, closes their parts, and hands requests to the sender."""

import time
from collections import deque
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from threading import Lock
from typing import TYPE_CHECKING

from truepath._encoding import Encoder
from truepath._parts import DAEMON_PATIENCE_SECONDS, Part
from truepath._problems import drop, dropped, fault
from truepath._sender import REQUEST_BYTES, Sender, start_thread

if TYPE_CHECKING:
    from truepath._runtime import Runtime
    from truepath._spans import Span

BATCH_SECONDS = 0.1
MAX_QUEUE_BYTES = 256 * 1024 * 1024
_SPAN_BYTES = 1024  # What a queued span takes in memory, besides its content.
_FOREIGN_SPAN_BYTES = 8 * 1024


class Exporter:
    def __init__(self, runtime: "Runtime") -> None:
        self._encoder = Encoder(runtime)
        self._sink = runtime.sink
        self._sender = None if runtime.sink else Sender(runtime.settings)
        self._request_bytes = min(REQUEST_BYTES, runtime.settings.spool_bytes // 4)
        self._queue: deque[tuple[Span, int]] = deque()
        self._bytes_in = self._bytes_out = 0
        self._held: dict[Part, tuple[Span, float]] = {}  # each idle part's last span, and since when
        self._draining = Lock()
        # Unlike an Event, a SimpleQueue is safe to use from a finalizer or a signal handler.
        self._alarm: SimpleQueue[None] = SimpleQueue()
        self._awake = self._closed = self._exiting = False
        start_thread(self._work, "truepath-encoder")

    def submit(self, span: "Span") -> None:
        size = _FOREIGN_SPAN_BYTES if span.foreign else _SPAN_BYTES + sum(map(len, span.content.values()))
        if self._queue and self._bytes_in - self._bytes_out > MAX_QUEUE_BYTES:
            drop(1, "queue_full", "they are being made faster than they can be encoded")
            return
        self._bytes_in += size
        self._queue.append((span, size))
        if self._exiting:  # A later exit handler made it, and our threads are about to be stopped.
            self._drain(1.0)
        elif not self._awake:
            self._awake = True
            self._alarm.put(None)

    def flush(self, timeout: float) -> bool:
        deadline, before = time.monotonic() + timeout, dropped()
        # A serverless process freezes next, so a library's daemon thread must not keep its run open.
        drained = self._drain(timeout, head_start=DAEMON_PATIENCE_SECONDS)
        return drained and (self._sender is None or self._sender.flush(deadline)) and dropped() == before

    def close_idle_parts(self) -> None:
        """Waits no longer for outstanding work, which forms a part of its own if it does make spans."""
        self._drain(60.0, head_start=inf)

    def finish(self, timeout: float) -> None:
        """At exit, everything goes to the spool, however long that takes; only the sending is limited."""
        self._exiting = True
        self._drain(60.0)
        if self._sender:
            self._sender.finish(time.monotonic() + timeout)

    def close(self, timeout: float, successor: "Exporter | None" = None) -> None:
        if self._sender:
            self._sender.adopts = False
        self.flush(timeout)
        self._closed = True
        self._alarm.put(None)
        if successor:
            successor._held.update(self._held)
            successor._alarm.put(None)
        if self._sender:
            self._sender.close()

    def _work(self) -> None:
        while not self._closed:
            with suppress(Empty):
                self._alarm.get(timeout=BATCH_SECONDS if self._held else None)
                time.sleep(BATCH_SECONDS)
            self._awake = False
            try:
                self._drain(-1)
            except Exception as error:
                fault(error)

    def _drain(self, timeout: float, head_start: float = 0.0) -> bool:
        if not self._draining.acquire(timeout=timeout):
            return False
        try:
            for _ in range(len(self._queue)):
                span, size = self._queue.popleft()
                self._bytes_out += size
                self._encode(span, self._count(span))
            self._close_held_parts(head_start)
            self._ship()
        finally:
            self._draining.release()
        return True

    def _count(self, span: "Span") -> int:
        """The part's count if this span closes it, otherwise 0."""
        part = span.part
        if part is None or not part.is_idle(span.end_tick):
            return 0
        # The application may send its own copy of another library's span, which would lack the count.
        if part.holds or span.foreign:
            self._held[part] = (span, time.monotonic())
            return 0
        return part.close(span.end_tick)

    def _close_held_parts(self, head_start: float) -> None:
        for part, (last, since) in list(self._held.items()):
            patience = max(part.holds.copy().values(), default=0.0)
            if part.open or part.closed:
                del self._held[part]
            elif self._exiting or time.monotonic() - since + head_start >= patience:
                del self._held[part]
                note = last.closing_note()
                self._encode(note, note.part.close(note.end_tick) if note.part else 0)

    def _encode(self, span: "Span", count: int) -> None:
        if count and span.part:
            self._held.pop(span.part, None)
        try:
            self._encoder.add(span, count)
        except Exception as error:
            drop(1, "unencodable", f"encoding failed with {type(error).__name__}")
        if self._encoder.size >= self._request_bytes:
            self._ship()

    def _ship(self) -> None:
        if self._encoder.spans:
            body, spans = self._encoder.take()
            if self._sender:
                self._sender.put(body, spans)
            elif self._sink:
                self._sink(body)
