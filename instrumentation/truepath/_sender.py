"""The thread that empties the spool into the collector, and backs off while it cannot."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from queue import Empty, SimpleQueue
from threading import Thread

from truepath._encoding import halve
from truepath._problems import drop, fault, say_once
from truepath._settings import Settings
from truepath._spool import Entry, Spool
from truepath._transport import Answer, GrpcTransport, HttpTransport, Verdict

REQUEST_BYTES = 768 * 1024
_FIRST_BACKOFF, _LAST_BACKOFF, _MAX_RETRY_AFTER = 0.1, 5.0, 300.0
_ADOPT_SECONDS = 5.0
_jitter = random.SystemRandom()

Reply = SimpleQueue[Answer]
_DONE = Answer(Verdict.ACCEPTED)


def start_thread(work: Callable[[], None], name: str) -> bool:
    """Starts a daemon outside any run. Python refuses while it shuts down; the spool then keeps the spans."""
    try:
        Context().run(Thread(target=work, name=name, daemon=True).start)
    except RuntimeError:
        return False
    return True


class Sender:
    def __init__(self, settings: Settings) -> None:
        self._endpoint = settings.endpoint.partition("?")[0]
        self._transport = GrpcTransport(settings) if settings.protocol == "grpc" else HttpTransport(settings)
        self._spool = Spool(settings)
        self._inbox: SimpleQueue[Reply | None] = SimpleQueue()
        self._batch: list[Entry] = []  # taken from the spool, not yet acknowledged
        self._answer = _DONE
        self._backoff = _FIRST_BACKOFF
        self._retry_at = self._forbidden_until = self._adopt_at = 0.0
        self.adopts = self._running = True
        self._running = start_thread(self._work, "truepath-sender")

    def put(self, body: bytes, spans: int) -> None:
        self._spool.put(body, spans)
        self._inbox.put(None)

    def flush(self, deadline: float) -> bool:
        """Waits for what is spooled to be acknowledged. It outwaits a busy collector, but not an absent one."""
        while self._running:
            reply: Reply = SimpleQueue()
            self._inbox.put(reply)
            try:
                verdict = reply.get(timeout=max(0.0, deadline - time.monotonic())).verdict
            except Empty:
                return False
            if verdict is not Verdict.BUSY or self._retry_at >= deadline:
                return verdict is Verdict.ACCEPTED
            time.sleep(max(0.0, self._retry_at - time.monotonic()))
        return False

    def finish(self, deadline: float) -> None:
        if not self.flush(deadline):
            left = [*self._batch, *self._spool.entries.copy()]
            if lost := sum(entry.spans for entry in left if entry.body is not None):
                drop(lost, "exit", f"{self._endpoint} did not take them before the process ended")
            elif left:
                self._say_waiting("no answer before the process ended")

    def close(self) -> None:
        self._running = False
        self._inbox.put(None)

    def _work(self) -> None:
        while self._running:
            wake_at = self._adopt_at if self._answer is _DONE else self._retry_at
            asked = []
            with suppress(Empty):
                asked.append(self._inbox.get(timeout=max(0.0, wake_at - time.monotonic())))
                while True:
                    asked.append(self._inbox.get_nowait())
            replies = [reply for reply in asked if reply]
            if self._running and time.monotonic() >= (self._forbidden_until if replies else self._retry_at):
                self._attempt(adopt=bool(replies))
            for reply in replies:
                reply.put(self._answer)
        self._transport.close()

    def _attempt(self, *, adopt: bool) -> None:
        try:
            self._answer = self._send_spooled()
            # Only a process that can reach the collector takes on others' files.
            if self._answer is _DONE and (adopt or time.monotonic() >= self._adopt_at):
                self._adopt_at = time.monotonic() + _ADOPT_SECONDS
                if self.adopts:
                    self._spool.adopt()
                self._answer = self._send_spooled()
        except Exception as error:
            fault(error)
            self._transport.close()
            self._answer = Answer(Verdict.UNREACHABLE, type(error).__name__)
        if self._answer is _DONE:
            self._backoff, self._retry_at = _FIRST_BACKOFF, 0.0
            return
        if self._answer.verdict is Verdict.UNAUTHORIZED:
            self._say_waiting(f"{self._answer.detail}; check the token")
        elif self._answer.verdict is Verdict.UNREACHABLE or self._backoff == _LAST_BACKOFF:
            self._say_waiting(self._answer.detail)
        self._forbidden_until = time.monotonic() + min(self._answer.retry_after, _MAX_RETRY_AFTER)
        self._retry_at = max(self._forbidden_until, time.monotonic() + self._backoff * _jitter.uniform(0.5, 1))
        self._backoff = min(self._backoff * 2, _LAST_BACKOFF)

    def _say_waiting(self, cause: str) -> None:
        where = self._spool.folder or "memory"
        say_once("waiting", f"cannot send to {self._endpoint} ({cause}). Spans wait in {where} and are sent later.")

    def _send_spooled(self) -> Answer:
        """Sends what is in the spool now, small requests joined together."""
        entries = self._spool.entries
        remaining = len(entries)
        while self._running and (self._batch or remaining):
            size = sum(entry.size for entry in self._batch)
            while remaining and (not self._batch or size + entries[0].size <= REQUEST_BYTES):
                self._batch.append(entries.popleft())
                size += self._batch[-1].size
                remaining -= 1
            found = {entry: body for entry in self._batch if (body := self._spool.read(entry)) is not None}
            self._batch = list(found)
            if found:
                answer = self._send(b"".join(found.values()), sum(entry.spans for entry in found))
                if answer is not _DONE:
                    return answer
            self._batch = []
            for entry in found:
                self._spool.remove(entry)
        return _DONE

    def _send(self, body: bytes, spans: int) -> Answer:
        """Gives `_DONE` once nothing more can be done for a request, otherwise why to try again."""
        answer = self._transport.send(body)
        if answer.verdict is Verdict.TOO_LARGE and spans > 1:
            for half in halve(body):
                if (answer := self._send(*half)) is not _DONE:
                    return answer
        elif answer.verdict in (Verdict.TOO_LARGE, Verdict.REFUSED):
            drop(spans, "refused", f"{self._endpoint} refused them ({answer.detail})")
        elif answer.verdict is not Verdict.ACCEPTED:
            return answer
        elif answer.rejected:
            drop(answer.rejected, "refused", f"{self._endpoint} refused them ({answer.detail})")
        return _DONE
