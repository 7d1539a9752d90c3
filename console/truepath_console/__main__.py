"""The `truepath` command."""

import gc
import importlib
import importlib.util
import os
import pkgutil
import sys

from truepath_collector.errors import UserError


def main() -> None:
    if not all(importlib.util.find_spec(name) for name in ("typer", "chdb")):
        print("The truepath command needs the [server] extra. Install Truepath again with it.", file=sys.stderr)
        sys.exit(2)
    # Runs are many small objects with no cycles, and at its usual pace the collector takes a third of the time.
    gc.set_threshold(50_000, 20, 20)
    import typer

    from truepath_console import commands

    app = typer.Typer(
        help="Find out whether your agents follow their process, how reliable they are, and who broke what.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        name = found.name.rstrip("_")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(getattr(module, found.name))
    try:
        app(prog_name="truepath")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


if __name__ == "__main__":
    main()
