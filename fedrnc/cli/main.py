"""The commands and their options. Each imports what it needs, so that help is quick."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedrnc.config import PRESETS, read_values
from fedrnc.errors import UserError, describe

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)

Source = Annotated[
    str | None,
    typer.Argument(
        metavar="[PRESET | FILE.toml]",
        help=f"A file of settings, or one of: {', '.join(PRESETS)}.",
    ),
]
Pairs = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable."),
]


@app.callback()
def fedrnc() -> None:
    """Federated class-incremental learning from noisy labels, on Flower."""


@app.command()
def run(
    source: Source = None,
    pairs: Pairs = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The run's folder. By default a new one in runs/."
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out.")
    ] = False,
    superlink: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Run on this Flower connection; paths are then on its machine.",
        ),
    ] = None,
) -> None:
    """Train a federation, and write its results to a folder."""
    from fedrnc.cli.run import run_job
    from fedrnc.job import Job, default_folder

    if resume and out is None:
        raise UserError("--resume: name the run's folder with --out")
    values = read_values(source, pairs or ())
    run_job(
        Job(values=values, out=out or default_folder(source), resume=resume), superlink
    )


def main() -> None:
    logging.getLogger("fedrnc").addHandler(logging.StreamHandler())
    for name in ("SIGTERM", "SIGHUP"):  # clean up as for Ctrl-C
        if (
            hasattr(signal, name)
            and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN
        ):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        app(prog_name="fedrnc")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {describe(error)}")
