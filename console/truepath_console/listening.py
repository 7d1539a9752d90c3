"""The server's sockets: where it may listen, and with what TLS."""

import errno
import ipaddress
import socket
import ssl

import grpc

from truepath_collector.errors import UserError
from truepath_console.settings import DEFAULT_GRPC_PORT, TOKENS_FILE, Settings
from truepath_console.tokens import Keyring


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Whether every address that `host` stands for is this machine's alone."""
    try:
        found = socket.getaddrinfo(host, None) if host else []
    except (OSError, UnicodeError):
        return False
    return bool(found) and all(ipaddress.ip_address(each[4][0]).is_loopback for each in found)


def keyring_for(settings: Settings) -> Keyring:
    """Refuses settings that would let another machine in without a token."""
    path = settings.tokens or settings.data / TOKENS_FILE
    how = f"Make them with `truepath tokens create --tokens {path}`"
    if settings.tokens and not path.exists():
        raise UserError(f"There are no tokens at {path}. {how}.")
    keyring = Keyring(path)
    if not len(keyring) and not is_loopback(settings.host):
        raise UserError(
            f"--host {settings.host or repr('')} may let other machines in, so it needs tokens. {how}, and start again."
        )
    return keyring


def check_tls(settings: Settings) -> None:
    """Says what is wrong with the files before either port is opened."""
    if not settings.tls_cert:
        return
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        cause = "they must be a PEM certificate and its unencrypted key" if isinstance(error, ssl.SSLError) else None
        raise UserError(f"Cannot use {settings.tls_cert} and {settings.tls_key}: {cause or error.strerror}.") from None
    try:
        if settings.tls_client_ca:
            context.load_verify_locations(settings.tls_client_ca)
    except OSError:
        raise UserError(f"Cannot read PEM certificates from {settings.tls_client_ca}.") from None


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        address = address_of(settings.host, settings.port)
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise UserError(f"Cannot listen on {address}: {cause}. Choose another {option}.") from None


def listen_grpc(server: grpc.aio.Server, settings: Settings) -> str:
    port = DEFAULT_GRPC_PORT if settings.grpc_port is None else settings.grpc_port
    address = address_of(settings.host, port)
    try:
        if not settings.tls_cert or not settings.tls_key:
            return address_of(settings.host, server.add_insecure_port(address))
        pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
        authority = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
        credentials = grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))
        return address_of(settings.host, server.add_secure_port(address, credentials))
    except RuntimeError:
        if settings.grpc_port is not None:
            raise UserError(f"Cannot listen on {address}. Choose another --grpc-port.") from None
        return f"off, as port {port} is taken (choose one with --grpc-port)"
