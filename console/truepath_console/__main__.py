"""The `truepath` command."""

import gc
import importlib
import importlib.util
import io
import os
import sys

from truepath_collector.errors import UserError

# Runs are many small objects with no cycles, and at its usual pace the garbage collector takes a third of the time.
GC_THRESHOLDS = (50_000, 20, 20)

# By heading in the help. Each is a module of `commands` with a function of its name, or a group called `app`.
COMMANDS = {
    "Run": ("demo", "serve", "doctor"),
    "Report": ("runs", "check", "reliability", "consistency", "compare"),
    "Templates": ("discover", "template", "rescore"),
    "Alerts": ("alerts", "grafana"),
    "Store": ("import_", "export", "storage", "erase", "backup", "restore", "tokens"),
}


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        from importlib.metadata import version

        print(f"truepath {version('truepath')}")
        return
    if not all(importlib.util.find_spec(name) for name in ("typer", "chdb")):
        print("The truepath command needs the [server] extra. Install Truepath again with it.", file=sys.stderr)
        sys.exit(2)
    gc.set_threshold(*GC_THRESHOLDS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    import typer

    app = typer.Typer(
        help="Find out whether your agents follow their process, how reliable they are, and who broke what.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for heading, modules in COMMANDS.items():
        for module_name in modules:
            module, name = importlib.import_module(f"truepath_console.commands.{module_name}"), module_name.rstrip("_")
            if hasattr(module, "app"):
                app.add_typer(module.app, name=name, rich_help_panel=heading)
            else:
                app.command(name, rich_help_panel=heading)(getattr(module, module_name))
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
