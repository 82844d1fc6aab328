"""The arguments and options that commands of several kinds share."""

from typing import Annotated

import typer

from fedrnc.settings.values import PRESETS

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
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for a program.")]
