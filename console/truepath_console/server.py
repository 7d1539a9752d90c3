"""Runs the server until it is told to stop."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import grpc
import uvicorn
import uvloop

from truepath_collector.errors import UserError
from truepath_collector.receivers.grpc import grpc_server
from truepath_collector.receivers.intake import Intake
from truepath_console.app import create_app
from truepath_console.services import Services, open_services
from truepath_console.settings import ADDRESS_FILE, DEFAULT_GRPC_PORT, Settings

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
    with _listen(settings) as listener:
        url = f"http://{_address(settings.host, listener.getsockname()[1])}"
        with open_services(settings, url) as services:
            (settings.data / ADDRESS_FILE).write_text(url)
            uvloop.run(_serve(services, listener, url, companion))


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        address = _address(settings.host, settings.port)
        raise UserError(f"Cannot listen on {address}: {cause}. Choose another --port or --host.") from None


def _listen_grpc(server: grpc.aio.Server, settings: Settings) -> str:
    port = DEFAULT_GRPC_PORT if settings.grpc_port is None else settings.grpc_port
    try:
        return _address(settings.host, server.add_insecure_port(_address(settings.host, port)))
    except RuntimeError:
        if settings.grpc_port is not None:
            raise UserError(f"Cannot listen on {_address(settings.host, port)}. Choose another --grpc-port.") from None
        return f"off, as port {port} is taken (choose one with --grpc-port)"


async def _serve(services: Services, listener: socket.socket, url: str, companion: Companion | None) -> None:
    intake = Intake(services.collector)
    config = uvicorn.Config(
        create_app(services, intake),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    http, receiver = _HttpServer(config), grpc_server(intake)
    grpc_address = _listen_grpc(receiver, services.settings)
    await receiver.start()

    services.scheduler.start()
    print(f"Truepath is at {url}")
    print(f"  OTLP/HTTP  {url}/v1/traces\n  OTLP/gRPC  {grpc_address}\n  Data       {services.database.place}")
    print(f"  Templates  {', '.join(services.library.scorers) or 'none yet (see --templates)'}", flush=True)
    # The companion ends first, so that whatever it still has to send finds the server listening.
    beside = asyncio.ensure_future(companion(url) if companion else asyncio.Event().wait())
    beside.add_done_callback(lambda _: setattr(http, "should_exit", True))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, beside.cancel)
    try:
        await http.serve([listener])
    finally:
        await receiver.stop(DRAIN_SECONDS)
    with suppress(asyncio.CancelledError):
        await beside
