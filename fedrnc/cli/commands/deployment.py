"""The commands that set up and oversee a deployment."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import click
import typer
from typer.core import TyperCommand

from fedrnc.base.errors import UserError
from fedrnc.cli.commands.options import AsJson, Pairs
from fedrnc.settings.values import read_values

app = typer.Typer()

KeyFolder = Annotated[
    Path, typer.Argument(help="This machine's folder from `provision`.")
]
State = Annotated[Path, typer.Option(metavar="DIR", help="Where to keep its state.")]


class SeveralValues(TyperCommand):
    """Reads `--site a b` as `--site a --site b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        several = ["--site"], ["--host"], ["--key"], ["--remove"]
        for word in args:
            if not word.startswith("-") and spread[-2:-1] in several:
                spread.append(spread[-2])
            spread.append(word)
        return super().parse_args(ctx, spread)


@app.command(cls=SeveralValues)
def provision(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    site: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="The sites' names.")
    ] = None,
    host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME...", help="The names that sites reach the server by."
        ),
    ] = None,
    key: Annotated[
        list[Path] | None,
        typer.Option(metavar="NAME.pub...", help="Sites that made their own keys."),
    ] = None,
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME...", help="Sites to remove for good."),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="A running server to tell at once."),
    ] = None,
) -> None:
    """Make a deployment's certificates and keys. Run it again to change or renew."""
    from fedrnc.cli import deployment
    from fedrnc.deploy.calls import with_port

    server = server and with_port(server)  # before anything is changed
    deployment.provision(folder, site or [], host or [], key or [], remove or [])
    if server:
        deployment.tell_server(folder, server)


@app.command()
def keygen(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    site: Annotated[str, typer.Option(metavar="NAME", help="This site's name.")],
) -> None:
    """Make a site's private key at the site, and a public file for `provision`."""
    from fedrnc.cli import deployment

    deployment.keygen(folder, site)


@app.command()
def server(
    keys: KeyFolder,
    state: State,
    address: Annotated[str, typer.Option(help="Where sites connect.")] = "0.0.0.0:9092",
    control_port: Annotated[
        int, typer.Option(help="For `fedrnc run`, on loopback.")
    ] = 8000,
) -> None:
    """Run a deployment's SuperLink."""
    from fedrnc.deploy.server import serve

    raise typer.Exit(serve(keys, state, address, control_port))


@app.command()
def site(
    keys: KeyFolder,
    server: Annotated[str, typer.Option(metavar="HOST[:PORT]", help="The SuperLink.")],
    data: Annotated[Path, typer.Option(metavar="DIR", help="This site's data.")],
    state: State,
    device: Annotated[
        str | None, typer.Option(help="Overrides the run's device.")
    ] = None,
    port: Annotated[
        int, typer.Option(help="For the node's own use, on loopback.")
    ] = 9094,
    policy: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default, policy.toml in KEYS, if any."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Test the site's set-up, and stop.")
    ] = False,
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For --check: the run's, if not `photos`."),
    ] = None,
    pairs: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="For --check: a run's setting."
        ),
    ] = None,
) -> None:
    """Run one site of a deployment, as a SuperNode."""
    if check:
        from fedrnc.cli import site_check

        options = keys, server, data, state, device, port, policy
        raise typer.Exit(0 if site_check.show(*options, preset, pairs or ()) else 1)
    if preset or pairs:
        raise UserError("--preset and --set are for --check; the server sets up a run")
    from fedrnc.deploy.site import join

    join(keys, server, data, state, device, port, policy)


@app.command()
def confirm(
    state_dir: Annotated[Path, typer.Argument(help="The site's --state folder.")],
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Read the names from the site's data, now."),
    ] = None,
    pairs: Pairs = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Show the class names that a site holds back, and let them leave it."""
    from fedrnc.cli.confirm import confirm as show_and_confirm

    show_and_confirm(state_dir, data, read_values(None, pairs or ()), yes)


@app.command()
def audit(
    state_dir: Annotated[Path, typer.Argument(help="The site's --state folder.")],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it as a page to print.")
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="DAY", help="From this day on."),
    ] = None,
    until: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="DAY", help="Up to this day's end."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say in plain words what has left a site, and what it stores."""
    from fedrnc.cli.audit import show

    show(state_dir, html, since and since.date(), until and until.date(), as_json)


@app.command()
def policy() -> None:
    """Print the default policy, as a file to edit."""
    from fedrnc.site.control.policy import TEMPLATE

    print(TEMPLATE, end="")


@app.command()
def approve(
    state_dir: Annotated[Path, typer.Argument(help="The site's --state folder.")],
    bundles: Annotated[
        list[Path],
        typer.Argument(
            metavar="BUNDLE...",
            help="A .fab file, an app's folder, or the plug-ins of one method.",
        ),
    ],
    withdraw: Annotated[
        bool,
        typer.Option("--withdraw", help="Take it back. BUNDLE may then be a digest."),
    ] = False,
) -> None:
    """Let a site run code other than its installed FedRNC."""
    from fedrnc.cli import deployment

    (deployment.withdraw if withdraw else deployment.approve)(state_dir, bundles)
