"""Runs the server until it is told to stop."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
import uvloop

from truepath_collector.errors import UserError
from truepath_collector.receivers.grpc import grpc_server
from truepath_collector.receivers.intake import Intake
from truepath_console.app import create_app
from truepath_console.gate import INTAKE, Gate, GrpcGate
from truepath_console.listening import address_of, check_tls, is_loopback, keyring_for, listen, listen_grpc
from truepath_console.services import Services, open_services
from truepath_console.settings import ADDRESS_FILE, Role, Settings

DRAIN_SECONDS = 20

log = logging.getLogger("truepath")

# Work that runs beside the server, given its address. The server stops when it returns.
Companion = Callable[[str], Awaitable[None]]


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would raise the signal again when it stops, before the writes are drained."""
        yield


def run_server(settings: Settings, companion: Companion | None = None) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    _hide_arguments(settings)
    keyring = keyring_for(settings)
    check_tls(settings)
    with listen(settings) as listener:
        # "Every address" is no address to put in a link.
        host = socket.gethostname() if settings.host in ("", "0.0.0.0", "::") else settings.host
        url = f"{'https' if settings.tls_cert else 'http'}://{address_of(host, listener.getsockname()[1])}"
        with open_services(settings, url, keyring=keyring) as services:
            if services.database.embedded:
                (settings.data / ADDRESS_FILE).write_text(url)
            uvloop.run(_serve(services, listener, url, companion))
    if services.on_duty.replaced:
        raise UserError(f"Another process took over as worker {settings.worker}. Start this one again to stand by.")


def _hide_arguments(settings: Settings) -> None:
    """Any account can read a process's arguments, and these options hold secrets."""
    urls = (*settings.notify, settings.clickhouse, settings.remote_write, settings.otlp_metrics)
    if any(urls) or settings.metrics_headers:
        # Without this, the library would also write over the environment.
        os.environ.setdefault("SPT_NOENV", "1")
        import setproctitle

        setproctitle.setproctitle(f"truepath {'demo' if settings.simulated else 'serve'} --port {settings.port}")


async def _serve(services: Services, listener: socket.socket, url: str, companion: Companion | None) -> None:
    settings, intake = services.settings, Intake(services.collector)
    config = uvicorn.Config(
        Gate(create_app(services, intake), services.keyring, settings),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        ssl_ca_certs=settings.tls_client_ca and str(settings.tls_client_ca),
        ssl_cert_reqs=ssl.CERT_REQUIRED if settings.tls_client_ca else ssl.CERT_NONE,
    )
    http, receiver = _HttpServer(config), grpc_server(intake, [GrpcGate(services.keyring)])
    grpc_address = listen_grpc(receiver, settings) if Role.COLLECTOR in settings.roles else "off"
    await receiver.start()

    # The companion ends first, so that whatever it still has to send finds the server listening.
    beside = asyncio.ensure_future(companion(url) if companion else asyncio.Event().wait())
    beside.add_done_callback(lambda _: setattr(http, "should_exit", True))
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, beside.cancel)
    services.on_duty.on_replaced = lambda: loop.call_soon_threadsafe(beside.cancel)
    gc.freeze()  # What start-up made lives for good, and a pause to look through it would show in pages.
    services.scheduler.start()
    _announce(services, url, grpc_address)
    try:
        await http.serve([listener])
    finally:
        await receiver.stop(DRAIN_SECONDS)
    with suppress(asyncio.CancelledError):
        await beside


def _announce(services: Services, url: str, grpc_address: str) -> None:
    settings = services.settings
    lines = {
        "OTLP/HTTP": url + INTAKE if Role.COLLECTOR in settings.roles else "off",
        "OTLP/gRPC": grpc_address,
        "Data": services.database.place,
    }
    if not services.database.embedded:
        number = f" {settings.worker} (of {settings.workers})"
        lines["Roles"] = ", ".join(role + number * (role is Role.WORKER) for role in Role if role in settings.roles)
    if services.keyring.required:
        lines["Tokens"] = f"{len(services.keyring)} in {services.keyring.path}"
    if settings.keep_spans:
        scores = f"{settings.keep_scores} days" if settings.keep_scores else "ever"
        lines["Retention"] = f"spans for {settings.keep_spans} days, scores for {scores}"
    lines["Templates"] = ", ".join(services.library.scorers) or "none yet (see --templates)"
    print(f"Truepath is at {url}", *(f"  {name:<11}{text}" for name, text in lines.items()), sep="\n", flush=True)
    if not settings.tls_cert and not is_loopback(settings.host):
        log.warning("Tokens and spans cross the network unencrypted, unless a proxy adds TLS. See --tls-cert.")
