"""The `simkit` command.

Each command is the function `command` of the module with its name. Those modules import what they
need lazily, so that `simkit --help` stays quick.
"""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from simkit.errors import RunFailed, SimkitError
from simkit.version import VERSION

# In the order of the help page.
COMMANDS: list[str] = [
    "new",
    "check",
    "run",
    "summary",
    "report",
    "replay",
    "reproduce",
    "fit",
    "clean",
]  # fmt: skip


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with 0 (success), 1 (it failed), 2 (bad input) or 130 (interrupted)."""
    if arguments is None:
        _own_the_process()
    try:
        app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
        app.callback()(_options)
        for name in COMMANDS:
            app.command(name)(import_module(f"simkit.cli.{name}").command)
        app(arguments, prog_name="simkit")
    except (SimkitError, OSError) as error:  # an OSError may be a full disk under redirected output
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunFailed | OSError) else 2)
    except KeyboardInterrupt:
        sys.exit(130)


def _own_the_process() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # labels may be in any script, whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Imports make a million objects that last. Searching them for garbage, then and at exit, is wasted.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"simkit {VERSION}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Monte Carlo studies of regression with binary outcomes."""
