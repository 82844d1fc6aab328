"""The commands that start runs, and say where they stand."""

from pathlib import Path
from typing import Annotated

import typer

from fedrnc.base.errors import UserError
from fedrnc.cli.commands.options import AsJson, Pairs, Source
from fedrnc.settings.values import absolute_paths, read_values

app = typer.Typer()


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
    watch: Annotated[
        bool, typer.Option("--watch", help="Stay, and fit again after each change.")
    ] = False,
    every: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10**6,
            metavar="SECONDS",
            help="For --watch: the time between two looks, by default 60.",
        ),
    ] = None,
    notify: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="For --watch: it gets each event on its input."
        ),
    ] = None,
) -> None:
    """Train a federation, and write its results to a folder."""
    from fedrnc.cli import runs
    from fedrnc.runs.job import Job

    if (resume or watch) and out is None:
        option = "--watch" if watch else "--resume"
        raise UserError(f"{option}: name the run's folder with --out")
    if not watch and (every or notify is not None):
        raise UserError(f"{'--every' if every else '--notify'}: it needs --watch")
    job = Job.asking(source, read_values(None, pairs or ()), out, resume)
    if watch:
        from fedrnc.cli.watch import watch as keep_up_to_date

        keep_up_to_date(job, source, superlink, every or 60, notify)
    else:
        runs.run(job, source, superlink)


@app.command()
def compare(
    source: Source = None,
    pairs: Pairs = None,
    tried: Annotated[
        list[str] | None,
        typer.Option(
            "--try",
            metavar="CANDIDATE",
            help="A size, a backbone, a preset or KEY=VALUE, or several in quotes. "
            "Repeatable, and replaces the default candidates.",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or one to continue.")
    ] = Path("runs/compare"),
    superlink: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Compare at the sites of `fedrnc server`."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rank sizes, backbones and adaptation on the sites' own images."""
    from fedrnc.cli.compare import show

    show(source, pairs or [], tried or [], out, superlink, yes, as_json)


@app.command()
def sweep(
    file: Annotated[
        Path, typer.Argument(metavar="FILE.toml", help="Settings and a grid.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or an earlier sweep's.")
    ],
    pairs: Pairs = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Cells to run at once.")
    ] = None,
) -> None:
    """Run a grid of settings, and write its tables and plots."""
    from fedrnc.cli import runs

    runs.sweep(file, pairs or (), out, jobs)


@app.command()
def split(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder for the shards.")
    ],
    source: Source = None,
    pairs: Pairs = None,
) -> None:
    """Split a benchmark into a shard per site, and a test shard for the server."""
    from fedrnc.data_prep.benchmark.split import write_shards
    from fedrnc.storage.migrations.settings import refuse_retired
    from fedrnc.strategies.checks import build_settings

    refuse_retired(values := read_values(source, pairs or ()))
    settings = build_settings(absolute_paths(values, Path.cwd()))
    if out.is_file() or any(out.glob("*")):
        raise UserError(f"--out: {out} is not an empty folder; choose another")
    write_shards(settings, out.resolve())
    print(f"Wrote {len(list(out.glob('site-*')))} shards and test/ to {out}")


@app.command()
def status(
    folder: Annotated[Path, typer.Argument(metavar="RUN_DIR | STATE_DIR")],
    as_json: AsJson = False,
    serve: Annotated[
        bool, typer.Option("--serve", help="Show a server's status as a live page.")
    ] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For --serve, on loopback; 0 is any.")
    ] = 0,
    host: Annotated[
        str, typer.Option(help="For --serve in a container: the address to listen on.")
    ] = "127.0.0.1",
) -> None:
    """Say where a run, a site or a server stands, and what a resume would do."""
    from fedrnc.cli import status

    if serve and as_json:
        raise UserError("give --json or --serve; the page has its own status.json")
    if serve:
        status.serve(folder, port, host)
    else:
        status.show(folder, as_json)
