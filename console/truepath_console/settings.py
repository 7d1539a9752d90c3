"""How a server is set up."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from truepath_collector.errors import UserError

DEFAULT_PORT = 4318
DEFAULT_GRPC_PORT = 4317
DEFAULT_SERVER = f"http://127.0.0.1:{DEFAULT_PORT}"
ADDRESS_FILE = "address"  # in the data folder: where the server that has it open can be reached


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
    simulated: bool = False  # the demo: pages and alerts say that the agents are not real

    def __post_init__(self) -> None:
        for flag, port in (("--port", self.port), ("--grpc-port", self.grpc_port or 0)):
            if not 0 <= port <= 65535:
                raise UserError(f"{flag} must be between 0 and 65535, not {port}.")
        waits = {"--grace": self.grace, "--idle": self.idle, "--metrics-interval": self.metrics_interval}
        for flag, seconds in waits.items():
            if not 0 <= seconds < 1e9:
                raise UserError(f"{flag} must be a number of seconds, 0 or more, not {seconds:g}.")
