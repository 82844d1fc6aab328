"""The program `fedrnc`: its commands, its signals and how it ends."""

import logging
import signal
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from fedrnc import __version__
from fedrnc.base.errors import RemovedError, UserError, describe
from fedrnc.cli.commands import data, deployment, models, training
from fedrnc.protocol import events, progress

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for group in (training, data, models, deployment):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fedrnc {__version__}")
        raise typer.Exit


@app.callback()
def fedrnc(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print it, and exit."),
    ] = False,
) -> None:
    """Federated class-incremental learning from noisy labels, on Flower."""


def main() -> None:
    """Run a command, and show a UserError or an OSError without a traceback."""
    if isinstance(sys.stdout, TextIOWrapper):  # names may hold any letter
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    logging.getLogger("fedrnc").addHandler(logging.StreamHandler())
    # Flower runs in a session of its own, so every way of stopping us must clean up.
    stops = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        stops.append(signal.SIGHUP)  # but not under nohup
    for stop in stops:
        signal.signal(stop, signal.default_int_handler)
    try:
        with events.listening(progress.show):
            app(prog_name="fedrnc")
    except RemovedError as error:
        print(error, file=sys.stderr)
        sys.exit(error.STATUS)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {describe(error)}")
