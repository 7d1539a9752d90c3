"""Tells an application which incidents are open, so that it can fall back meanwhile. See docs/guard.md."""

import http.client
import json
import os
import ssl
import time
from collections.abc import Iterable
from contextvars import Context
from dataclasses import replace
from threading import Event, Thread
from typing import NamedTuple
from urllib.parse import urlsplit
from weakref import finalize, ref

from truepath import _runtime
from truepath._problems import say_once
from truepath._settings import Settings, load

KINDS = ("critical", "drop", "threshold", "no_data")
_PATH = "/api/fallback"
_MOST_BYTES = 32 * 1024 * 1024
_TIMEOUT_SECONDS = 5.0


class _Answer(NamedTuple):
    at: float
    open: frozenset[tuple[str, str]]  # each incident's workflow and agent, with "" for any, in every combination


class Incidents:
    """The server's open incidents, fetched in the background every `every` seconds.

    `unreachable` is the answer before the first fetch, and once the last is more than `stale_after` seconds old.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        unreachable: bool = False,
        # Falling back can itself silence a workflow, so `no_data` would keep it there.
        kinds: Iterable[str] = ("critical", "drop", "threshold"),
        every: float = 5.0,
        stale_after: float = 60.0,
    ) -> None:
        self._kinds = frozenset(kinds)
        if not self._kinds or not self._kinds.issubset(KINDS):
            raise ValueError(f"kinds must be a list of some of {', '.join(KINDS)}")
        if not 0 < every < stale_after:
            raise ValueError("every must be above 0 and below stale_after")
        self._server = server or os.environ.get("TRUEPATH_SERVER", "").strip()
        self._token = token or os.environ.get("TRUEPATH_READ_TOKEN", "")
        Settings(endpoint=self._server or Settings.endpoint, token=self._token)  # It refuses a bad one.
        self._unreachable, self._every, self._stale_after = unreachable, every, stale_after
        self._answer: _Answer | None = None
        self._pollers: dict[int, tuple[Event, Event]] = {}  # by process: one event to stop it, one for its first try
        self._closed = False

    def is_open(self, workflow: str = "", *, agent: str = "") -> bool:
        """Whether that workflow has an open incident, or one blames that agent, or both. It never waits or raises."""
        answer = self._current()
        return self._unreachable if answer is None else (workflow, agent) in answer.open

    @property
    def known(self) -> bool:
        """Whether `is_open` gives the server's answer just now, and not `unreachable`."""
        return self._current() is not None

    def wait(self, timeout: float = _TIMEOUT_SECONDS) -> bool:
        """Waits for the first fetch to succeed or fail, as at start-up. Gives `known`."""
        if not self._closed:
            self._start()[1].wait(timeout)
        return self.known

    def close(self) -> None:
        self._closed, self._answer = True, None
        if poller := self._pollers.get(os.getpid()):
            poller[0].set()

    def _current(self) -> _Answer | None:
        if self._closed:
            return None
        self._start()
        answer = self._answer
        # Not the monotonic clock, which may stand still while a process is frozen.
        return answer if answer and abs(time.time() - answer.at) <= self._stale_after else None

    def _start(self) -> tuple[Event, Event]:
        """A forked child has no threads, and starts its own. There is no lock for a fork to leave held."""
        if poller := self._pollers.get(os.getpid()):
            return poller
        mine = Event(), Event()
        if (poller := self._pollers.setdefault(os.getpid(), mine)) is mine:
            thread = Thread(target=_poll, args=(ref(self), *mine), name="truepath-incidents", daemon=True)
            try:
                Context().run(thread.start)  # outside any run, or that would wait for it
            except RuntimeError:  # Python is shutting down, or is out of threads.
                del self._pollers[os.getpid()]
            finalize(self, mine[0].set).atexit = False
        return poller

    def _refresh(self) -> None:
        runtime = _runtime.get() if _runtime.is_configured() else None
        if runtime and runtime.sink and not self._server:
            return  # Under `truepath.testing.capture`, nothing goes to the endpoint.
        try:
            sending = runtime.settings if runtime else load({})
            to = _elsewhere(self._server, sending) if self._server else sending
            if to.protocol == "grpc":
                raise ValueError("spans go by gRPC, so it needs the server's URL: set TRUEPATH_SERVER")
            listed = _fetch(replace(to, token=self._token or to.token))
            found = [(each["workflow"], each["agent"] or "") for each in listed if each["kind"] in self._kinds]
            pairs = {(w, a) for workflow, agent in found for w in (workflow, "") for a in (agent, "")}
            self._answer = _Answer(time.time(), frozenset(pairs))
        except Exception as error:
            cause = "the answer is not a list of incidents" if isinstance(error, LookupError | TypeError) else error
            say_once(
                f"incidents {type(error).__name__}",
                f"cannot ask for incidents: {cause}. Without a recent answer, is_open gives {self._unreachable}.",
            )


def _elsewhere(server: str, sending: Settings) -> Settings:
    """The endpoint's headers are for the endpoint alone. Its token is for its host, where gRPC has another port."""
    ours, theirs = urlsplit(sending.endpoint), urlsplit(server)
    trusted = ours.hostname == theirs.hostname and theirs.scheme in (ours.scheme, "https")
    return Settings(endpoint=server, ca_file=sending.ca_file, token=sending.token if trusted else "")


def _poll(owner: "ref[Incidents]", stop: Event, tried: Event) -> None:
    while incidents := owner():
        incidents._refresh()
        every = incidents._every
        del incidents
        tried.set()
        if stop.wait(every):
            return


def _fetch(settings: Settings) -> list[dict[str, str]]:
    """Follows no redirect and uses no proxy, so the token goes to the server and nowhere else."""
    url = urlsplit(settings.endpoint)
    connection = http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT_SECONDS)
    if url.scheme == "https":
        trust = ssl.create_default_context(cafile=settings.ca_file or None)
        connection = http.client.HTTPSConnection(url.netloc, timeout=_TIMEOUT_SECONDS, context=trust)
    try:
        connection.request(
            "POST", url.path.rstrip("/").removesuffix("/v1/traces") + _PATH, None, settings.request_headers
        )
        response = connection.getresponse()
        if response.status == 401:
            raise PermissionError(f"{url.netloc} needs one of its tokens, of any scope: give it as token=")
        if response.status != 200:
            raise ValueError(f"{url.netloc} answered {response.status}; if it is not Truepath, set TRUEPATH_SERVER")
        listed = json.loads(response.read(_MOST_BYTES))
    finally:
        connection.close()
    if not isinstance(listed, list):
        raise TypeError
    return listed
