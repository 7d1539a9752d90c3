import sys
from pathlib import Path
from typing import Annotated

import typer

from truepath_console import options
from truepath_console.settings import DEFAULT_PORT, Settings


def demo(
    seconds: Annotated[float | None, typer.Option("--for", metavar="SECONDS", min=0, help="Stop after this.")] = None,
    port: options.Port = DEFAULT_PORT,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the runs here. Default: discard them.")] = None,
    notify: options.Notify = None,
    public_url: options.PublicUrl = None,
    remote_write: options.RemoteWrite = None,
    otlp_metrics: options.OtlpMetrics = None,
    metrics_interval: options.MetricsInterval = 15,
    metrics_headers: options.MetricsHeaders = None,
) -> None:
    """Run the server with simulated payment agents, one of whose releases skips the risk check."""
    import asyncio
    import os
    import tempfile

    from truepath_collector.errors import UserError
    from truepath_console.server import run_server

    async def run_agents(url: str) -> None:
        print(
            f"\nThe payment agents are simulated. Open {url} and watch release 1.1 arrive. Ctrl-C stops.\n", flush=True
        )
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("TRUEPATH_", "OTEL_"))}
        agents = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "truepath_console.demo.agents", url),
            stdin=asyncio.subprocess.PIPE,
            env=environment | {"TRUEPATH_SPOOL_DIR": str(Path(scratch) / "spool")},
            start_new_session=True,  # Ctrl-C is for the server, which then stops the agents in good order.
        )
        try:
            await asyncio.wait([asyncio.ensure_future(agents.wait())], timeout=seconds)
        finally:
            assert agents.stdin
            agents.stdin.close()
            await agents.wait()
        if agents.returncode:
            raise UserError("The simulated agents failed: see their messages above.")

    with tempfile.TemporaryDirectory(prefix="truepath-demo-") as scratch:
        settings = Settings(
            data=data or Path(scratch) / "data",
            templates=Path(__file__).parent.parent / "demo",
            port=port,
            grpc_port=None if port == DEFAULT_PORT else 0,
            notify=notify or (),
            public_url=public_url,
            remote_write=remote_write,
            otlp_metrics=otlp_metrics,
            metrics_interval=metrics_interval,
            metrics_headers=metrics_headers or (),
            simulated=True,
        )
        run_server(settings, run_agents)
