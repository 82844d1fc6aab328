"""The commands for a site's images and labels."""

from pathlib import Path
from typing import Annotated

import typer

from fedrnc.base.errors import UserError
from fedrnc.cli.commands.options import AsJson, Pairs
from fedrnc.settings.values import read_values

app = typer.Typer()

SiteState = Annotated[
    Path, typer.Argument(help="A site's --state folder; in simulation, RUN/sites/NAME.")
]


@app.command()
def check(
    folder: Annotated[Path, typer.Argument(help="One site's images, or all sites'.")],
    pairs: Pairs = None,
    several: Annotated[
        bool | None,
        typer.Option("--sites/--one-site", help="What it is, if its depth misleads."),
    ] = None,
    as_json: AsJson = False,
    html: Annotated[
        Path | None,
        typer.Option(
            help="Write a page of each class's pictures, and what is left out."
        ),
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Save how it was read, as fedrnc.toml.")
    ] = False,
) -> None:
    """Show how a folder is read, ask where that is unclear, and list every problem."""
    from fedrnc.cli.check import show
    from fedrnc.runs.presets import for_own_data
    from fedrnc.strategies.checks import build_settings

    settings = build_settings(for_own_data(None, read_values(None, pairs or ())))
    raise typer.Exit(0 if show(folder, settings, several, as_json, html, write) else 1)


@app.command()
def review(
    state_dir: SiteState,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For a page to hand over, and tables."),
    ] = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Open a page that saves as you go.")
    ] = False,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The site's images, if they moved."),
    ] = None,
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="For --serve; 0 is the last one, or any."),
    ] = 0,
    host: Annotated[
        str, typer.Option(help="For --serve in a container: the address to listen on.")
    ] = "127.0.0.1",
    wait: Annotated[
        bool, typer.Option("--wait", help="For --serve: wait for the site's first run.")
    ] = False,
    tasks: Annotated[
        bool, typer.Option("--label-studio", help="Also write tasks for Label Studio.")
    ] = False,
) -> None:
    """Show a site's suspect labels, for a person to decide on."""
    from fedrnc.cli import review

    if not out and (tasks or not serve):
        raise UserError("name a folder for the files with --out, or use --serve alone")
    if out:
        review.review(state_dir, out, data, tasks)
    if serve:
        review.serve(state_dir, data, port, host, wait)


@app.command()
def decide(
    state_dir: SiteState,
    decisions: Annotated[
        Path, typer.Argument(help="The review's CSV, or Label Studio's JSON.")
    ],
) -> None:
    """Take in a person's decisions on labels. They outrank the model from then on."""
    from fedrnc.cli import review

    review.decide(state_dir, decisions)


@app.command()
def labels(
    state_dir: SiteState,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
) -> None:
    """Write a site's labels with people's decisions, and the model's guesses apart."""
    from fedrnc.cli import review

    review.labels(state_dir, out)


@app.command()
def forget(
    state_dir: SiteState, tasks: Annotated[list[str], typer.Argument(metavar="TASK...")]
) -> None:
    """Erase what a site has of tasks whose images are gone."""
    from fedrnc.cli import own_data

    own_data.forget(state_dir, tasks)


@app.command()
def keep(
    state_dir: SiteState, tasks: Annotated[list[str], typer.Argument(metavar="TASK...")]
) -> None:
    """Go on using what a site has of tasks whose images are gone."""
    from fedrnc.cli import own_data

    own_data.keep(state_dir, tasks)


@app.command()
def cache(
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[RUN_DIR | STATE_DIR]...")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Delete them.")] = False,
) -> None:
    """List this machine's cached features and checks, and these folders' images."""
    from fedrnc.cli.caches import show

    show(folders or [], clear)
