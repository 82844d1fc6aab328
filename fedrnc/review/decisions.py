"""`fedrnc decide`: take in what a person decided about labels."""

from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import MAX_NAME, clean, loose
from fedrnc.base.tables import read_table
from fedrnc.review.verdicts import StoredSite

COLUMNS = {
    "file": ("file",),
    "decision": ("decision",),
    "label": ("label", "newlabel"),
    "suggested": ("suggestedlabel", "suggested"),
}


def take_decisions(site: StoredSite, table: Path) -> dict[str, str | None]:
    """Store the table's decisions, all or none, over earlier ones on the same files.

    Returns each file's label. It is "" if the file is excluded, and None if its
    decision is withdrawn.
    """
    verdicts = {verdict.file: verdict for verdict in site.verdicts()}
    spelling = _spellings(site)
    taken: dict[str, str | None] = {}
    for number, row in read_table(table, COLUMNS, needed=("file", "decision")):
        if not row["decision"] and not row["label"]:
            continue
        where, file = f"line {number} of {table}", row["file"]
        file = file if file in verdicts else file.replace("\\", "/")
        if file not in verdicts:
            raise UserError(
                f"{where}: this site has no file {file!r}; is it another's table?"
            )
        label, key = _label(row, verdicts[file].given, where), site.naming.key
        if label and key(label) == key(verdicts[file].given):
            label = site.samples[verdicts[file].row].given
        elif label:
            label = spelling.get(key(label), label)
        if taken.setdefault(file, label) != label:
            raise UserError(
                f"{where}: {file!r} is decided twice, differently; keep one"
            )
    if not taken:
        raise UserError(f"{table} holds no decision; fill in its `decision` column")
    site.log.add(site.samples, {verdicts[f].row: label for f, label in taken.items()})
    return taken


def _spellings(site: StoredSite) -> dict[str, str]:
    """The site's own name for each class, so that a decision outlasts a renaming."""
    key, own = site.naming.key, sorted({sample.given for sample in site.samples})
    return (
        {key(name): name for name in site.state.notes.classes}
        | {key(site.naming(name)): name for name in own}
        | {key(name): name for name in own}
    )


def _label(row: dict[str, str], given: str, where: str) -> str | None:
    decision, typed = loose(row["decision"]) or "retype", clean(row["label"])
    labels = {
        "accept": clean(row["suggested"]) or typed,
        "reject": given,
        "retype": typed,
        "exclude": "",
        "withdraw": None,
    }
    if decision not in labels:
        raise UserError(
            f"{where}: {row['decision']!r} is not one of {', '.join(labels)}"
        )
    label = labels[decision]
    if label == "" and decision != "exclude":
        raise UserError(
            f"{where}: there is no label to {decision}; put one under `label`"
        )
    if typed and loose(typed) != loose(label or ""):
        raise UserError(
            f"{where}: {decision} contradicts the label {typed!r}; write retype"
        )
    if label and len(label) > MAX_NAME:
        raise UserError(
            f"{where}: the label is over the limit of {MAX_NAME} characters"
        )
    return label
