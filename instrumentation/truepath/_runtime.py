"""The process's settings and exporter: made by `configure`, or from the environment on first use."""

import atexit
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from threading import RLock
from typing import TYPE_CHECKING, Literal

from truepath import _problems
from truepath._capture import to_json, to_text
from truepath._settings import Settings, load
from truepath.masking import Masker

if TYPE_CHECKING:
    from truepath._exporter import Exporter
    from truepath._spans import Span

AUTOMATIC_FLUSH_SECONDS = 2.0
_MAX_ID_BYTES = 512

bridged = False  # whether we see the spans of the application's tracer provider
before_exit: list[Callable[[], None]] = []


class Runtime:
    def __init__(self, settings: Settings, sink: Callable[[bytes], None] | None = None) -> None:
        self.settings = settings
        self.masker = Masker(settings.mask_fields, settings.mask_patterns)
        self.name = lru_cache(maxsize=1024)(self.identifier)
        self.sink = sink
        self.exporter: Exporter | None = None

    def start(self) -> "Exporter":
        from truepath._exporter import Exporter

        with _lock:
            if self.exporter is None:
                self.exporter = Exporter(self)
                _flush_when_a_worker_exits()
            return self.exporter

    def submit(self, span: "Span") -> None:
        if self.settings.enabled:
            (self.exporter or self.start()).submit(span)

    def flush(self, timeout: float) -> bool:
        return not self.settings.enabled or (self.exporter or self.start()).flush(timeout)

    def keeps(self, identity: str | int) -> bool:
        """Whether a run is sampled. It follows from the id, so every process that uses the id agrees."""
        rate = self.settings.sample_rate if self.settings.enabled else 0
        return rate == 1 or int(_digest(str(identity)), 16) < rate * 2**64

    def json(self, value: object) -> str:
        return to_json(value, self.settings.max_value_bytes, self.settings.max_depth)

    def text(self, value: object) -> str:
        return to_text(value, self.settings.max_value_bytes) if isinstance(value, str) else self.json(value)

    def identifier(self, value: object) -> str:
        """An id or name as text. Masked or cut ones would all be equal, so those become a digest instead."""
        text = str.__str__(value) if isinstance(value, str) else format(value)
        if self.masker.mask(text) is text and to_text(text, _MAX_ID_BYTES) == text:
            return text
        return f"masked-{_digest(text)}"


_lock = RLock()
_active: Runtime | None = None
_inherited: list[object] = []


def get() -> Runtime:
    return _active or _from_environment()


def is_configured() -> bool:
    return _active is not None


def swap(runtime: Runtime | None) -> Runtime | None:
    global _active
    with _lock:
        previous, _active = _active, runtime
    return previous


def configure(
    endpoint: str | None = None,
    *,
    protocol: Literal["http", "grpc"] | None = None,
    token: str | None = None,
    headers: Mapping[str, str] | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    use_otel_env: bool | None = None,
    service_name: str | None = None,
    version: str | None = None,
    enabled: bool | None = None,
    sample_rate: float | None = None,
    capture: bool | None = None,
    max_value_bytes: int | None = None,
    max_depth: int | None = None,
    mask_fields: Iterable[str] | None = None,
    mask_patterns: Iterable[str | re.Pattern[str]] | None = None,
    spool_dir: str | os.PathLike[str] | None = None,
    spool_bytes: int | None = None,
    flush_each_run: bool | None = None,
    flush_on_sigterm: bool | None = None,
    other_spans: bool | None = None,
    follow_tasks: bool | None = None,
) -> None:
    """Sets where spans go and what they hold; raises ValueError for a bad setting. See docs/decorators.md.

    An argument left out is read from `TRUEPATH_` and its name in capitals. A second call replaces the first.
    """
    settings = load(locals())
    # Under `truepath.testing.capture`, code that configures itself must not start sending.
    runtime = Runtime(settings, _active.sink if _active else None)
    if settings.enabled:
        runtime.start()
    _watch_sigterm(settings.enabled and settings.flush_on_sigterm and not runtime.sink)
    _problems.forget()
    previous = swap(runtime)
    if previous and previous.exporter:
        previous.exporter.close(AUTOMATIC_FLUSH_SECONDS, successor=runtime.exporter)


def _from_environment() -> Runtime:
    with _lock:
        if _active is None:
            try:
                configure()
            except Exception as error:
                _problems.say_once("settings", f"nothing will be sent, because {error}.")
                swap(Runtime(Settings(enabled=False)))
        assert _active
        return _active


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


@_problems.harmless(_problems.nothing)
def _exit() -> None:
    for finish in before_exit:
        finish()
    if _active and _active.exporter:
        _active.exporter.finish(AUTOMATIC_FLUSH_SECONDS)


def _watch_sigterm(wanted: bool) -> None:
    """SIGTERM, unless the application handles it, ends the process without running `atexit`."""
    with suppress(ValueError):  # Only the main thread may set a handler.
        if signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, _terminate):
            signal.signal(signal.SIGTERM, _terminate if wanted else signal.SIG_DFL)


def _terminate(number: int, _frame: object) -> None:
    if signal.getsignal(number) is _terminate:  # Otherwise the application's own handler has called the one before.
        signal.signal(number, signal.SIG_DFL)
        try:
            if _active and _active.exporter:
                _active.exporter.flush(1.0)
        finally:
            signal.raise_signal(number)


def _flush_when_a_worker_exits() -> None:
    """A child of `multiprocessing` leaves by os._exit, past `atexit`, but runs these finalizers first."""
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _exit, exitpriority=-100)


def _forked() -> None:
    """The child starts its own exporter when it needs one; what the parent had queued is the parent's to send."""
    global _lock
    _lock = RLock()
    _watch_sigterm(False)  # A pool expects to end its workers at once.
    if _active:
        _inherited.append(_active.exporter)  # Collecting it would close a connection that the parent still uses.
        _active.exporter = None


atexit.register(_exit)
_problems.after_fork(_forked)
