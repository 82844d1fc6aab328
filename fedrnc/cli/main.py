"""The commands and their options. Each imports what it needs, so that help is quick."""

import logging
import signal
import sys
from datetime import datetime
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import click
import typer
from typer.core import TyperCommand

from fedrnc import __version__
from fedrnc.base.errors import RemovedError, UserError, describe
from fedrnc.protocol import events, progress
from fedrnc.settings.values import PRESETS, absolute_paths, read_values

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
SiteState = Annotated[
    Path, typer.Argument(help="A site's --state folder; in simulation, RUN/sites/NAME.")
]
TrainedModel = Annotated[
    Path, typer.Argument(help="A run's folder, a site's state, or a model file.")
]
Thresholds = Annotated[
    list[str] | None,
    typer.Option(
        "--threshold",
        metavar="CLASS=P",
        help="Answer CLASS just where its probability is at least P. Repeatable.",
    ),
]
KeyFolder = Annotated[
    Path, typer.Argument(help="This machine's folder from `provision`.")
]
State = Annotated[Path, typer.Option(metavar="DIR", help="Where to keep its state.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for a program.")]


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
    """List this machine's cached features, and the images cached in these folders."""
    from fedrnc.cli.caches import show

    show(folders or [], clear)


@app.command()
def predict(
    model: TrainedModel,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_FOLDER...")],
    top: Annotated[
        int, typer.Option(min=1, metavar="K", help="Give the K likeliest classes.")
    ] = 1,
    unknown: Annotated[
        bool, typer.Option("--unknown", help="Leave the label empty if no class fits.")
    ] = False,
    thresholds: Thresholds = None,
) -> None:
    """Classify images, and print file,label,confidence as CSV."""
    from fedrnc.cli import own_data

    limits = own_data.read_thresholds(thresholds or [])
    own_data.predict(model, images, top, unknown, limits)


@app.command()
def evaluate(
    model: TrainedModel,
    folder: Annotated[
        Path, typer.Argument(help="Labelled images, as a site has them.")
    ],
    as_json: AsJson = False,
    sensitivity: Annotated[
        float,
        typer.Option(metavar="SHARE", help="Find each class's threshold for this."),
    ] = 0.95,
    thresholds: Thresholds = None,
    unknown: Annotated[
        bool, typer.Option("--unknown", help="Let the model answer that no class fits.")
    ] = False,
    with_trained: Annotated[
        bool, typer.Option("--with-trained", help="Count what was trained on, too.")
    ] = False,
    pairs: Pairs = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to keep the review of these labels."),
    ] = None,
) -> None:
    """Score a model on labelled images: by class, with intervals and thresholds."""
    from fedrnc.cli import evaluate, own_data

    evaluate.show(
        model,
        folder,
        as_json,
        sensitivity=sensitivity,
        thresholds=own_data.read_thresholds(thresholds or []),
        unknown=unknown,
        with_trained=with_trained,
        settings=read_values(None, pairs or ()),
        state=state,
    )


@app.command()
def export(
    model: TrainedModel,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="An .onnx or .safetensors file.")
    ],
) -> None:
    """Write a trained model as one file, with its card beside it."""
    from fedrnc.results.export import export as write

    if out.exists() and out.suffix.lower() != ".onnx":
        raise UserError(f"--out: {out} exists, and is not an .onnx file; name another")
    print(f"Wrote {out} and {write(model, out)}")


@app.command()
def models(
    folder: Annotated[Path, typer.Argument(metavar="RUN_DIR | STATE_DIR")],
    use: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Use this model. Sites follow the server's choice."
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="At a site, use the server's choice again.")
    ] = False,
    remove: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="At the server, delete this model."),
    ] = None,
    hold: Annotated[
        bool, typer.Option("--hold", help="At a site, use only this run's models.")
    ] = False,
    release: Annotated[
        bool, typer.Option("--release", help="At a site, end --hold.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the numbered models, or go back to an earlier one."""
    from fedrnc.cli import models

    if hold + release + bool(use or follow or remove) > 1:
        raise UserError("give --hold or --release without the other options")
    if hold or release:
        models.hold_or_release(folder, hold)
    if use or follow or remove:
        models.change(folder, use, follow, remove)
    models.show(folder, as_json)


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
