"""How a server is set up."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from truepath_collector.errors import UserError

DEFAULT_PORT = 4318
DEFAULT_GRPC_PORT = 4317
DEFAULT_SERVER = f"http://127.0.0.1:{DEFAULT_PORT}"
ADDRESS_FILE = "address"  # in the data folder: where the server that has it open can be reached
TOKENS_FILE = "tokens"  # in the data folder, unless --tokens names another
MAX_WORKERS = 256


class Role(StrEnum):
    COLLECTOR = "collector"
    CONSOLE = "console"
    WORKER = "worker"


def default_data() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "truepath"


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Path
    templates: Path | None = None
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    grpc_port: int | None = None
    grace: float = 10
    idle: float = 300
    conventions: Sequence[Path] = ()
    mask_fields: Sequence[str] = ()
    mask_patterns: Sequence[str] = ()
    notify: Sequence[str] = field(default=(), repr=False)
    public_url: str | None = None
    remote_write: str | None = field(default=None, repr=False)
    otlp_metrics: str | None = field(default=None, repr=False)
    metrics_interval: float = 15
    metrics_headers: Sequence[str] = field(default=(), repr=False)
    clickhouse: str | None = field(default=None, repr=False)
    roles: Sequence[Role] = tuple(Role)
    worker: int = 0
    workers: int = 1
    lease: float = 15
    tokens: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    keep_spans: int | None = None  # days
    keep_scores: int | None = None
    simulated: bool = False  # the demo: pages and alerts say that the agents are not real

    def __post_init__(self) -> None:
        for flag, port in (("--port", self.port), ("--grpc-port", self.grpc_port or 0)):
            if not 0 <= port <= 65535:
                raise UserError(f"{flag} must be between 0 and 65535, not {port}.")
        waits = {"--grace": self.grace, "--idle": self.idle, "--metrics-interval": self.metrics_interval}
        for flag, seconds in waits.items():
            if not 0 <= seconds < 1e9:
                raise UserError(f"{flag} must be a number of seconds, 0 or more, not {seconds:g}.")
        self._check_sharing()
        self._check_retention()
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise UserError("TLS needs both --tls-cert and --tls-key.")

    def _check_sharing(self) -> None:
        if not self.clickhouse and (set(self.roles) != set(Role) or self.workers != 1):
            raise UserError("--role and --workers need --clickhouse: only one process can open the embedded store.")
        if not 1 <= self.workers <= MAX_WORKERS:
            raise UserError(f"--workers must be between 1 and {MAX_WORKERS}, not {self.workers}.")
        if not 0 <= self.worker < self.workers:
            raise UserError(f"--worker must be at least 0 and less than --workers ({self.workers}), not {self.worker}.")
        if not 1 <= self.lease <= 3600:
            raise UserError(f"--lease must be between 1 and 3600 seconds, not {self.lease:g}.")

    def _check_retention(self) -> None:
        for flag, days in (("--keep-spans", self.keep_spans), ("--keep-scores", self.keep_scores)):
            if days is not None and days < 1:
                raise UserError(f"{flag} must be 1 day or more, not {days}. Leave it out to keep them for ever.")
        if self.keep_scores and not (self.keep_spans and self.keep_spans <= self.keep_scores):
            raise UserError("--keep-scores needs a --keep-spans that is no longer: spans are found by their scores.")
