"""The commands that use a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from fedrnc.base.errors import UserError
from fedrnc.cli.commands.options import AsJson, Pairs
from fedrnc.settings.values import read_values

app = typer.Typer()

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
