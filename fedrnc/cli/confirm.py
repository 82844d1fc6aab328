"""`fedrnc confirm`: show a site's operator its class names, and let them leave it."""

import sys
from pathlib import Path

import typer

from fedrnc.base.errors import UserError
from fedrnc.base.names import printable
from fedrnc.data_prep.benchmark.shards import MANIFEST, Shard
from fedrnc.data_prep.own.survey import survey
from fedrnc.runs.presets import for_own_data
from fedrnc.settings.values import Values
from fedrnc.site.control import classes
from fedrnc.strategies.checks import build_settings


def confirm(state: Path, data: Path | None, values: Values, agreed: bool) -> None:
    """Confirm the names in `data`, or else those that the site last held back."""
    if not (data or (state / classes.CLASSES).exists()):
        raise UserError(
            f"no run has asked {state} for its classes yet; give a site's --state "
            "folder, and add --data DIR to confirm them ahead"
        )
    known = classes.ClassList.load(state)
    names = known.unconfirmed(class_names(data, values) if data else known.waiting)
    if not names:
        print("No class name waits to be confirmed.")
        return
    print("These class names will go to the server, to all sites and into the model:")
    print(*(f"  {printable(name)}" for name in names), sep="\n")
    if not (agreed or sys.stdin.isatty()):
        raise UserError("there is no terminal to ask in; add --yes if they may leave")
    if not (agreed or typer.confirm("Are they all classes, and may they leave?")):
        raise UserError(
            "nothing is confirmed; `fedrnc check` shows how the site's folder is read"
        )
    classes.confirm(state, names)
    print(f"Confirmed {len(names):,} name(s). A run that has ended needs a resume.")


def class_names(data: Path, values: Values) -> set[str]:
    """Find the names that a shard or a site's own folder would send."""
    if (data / MANIFEST).exists():
        return classes.names_in(Shard(data, true_labels=True).describe()[0])
    own = {k: v for k, v in values.items() if not k.startswith("classes.")}
    settings = build_settings(for_own_data(None, own))  # names leave before a renaming
    found = survey(data, settings, None, keeps_pixels=False)
    if found.findings.errors:
        raise UserError(printable(found.findings.errors[0]))
    return {*found.labels.values()}
