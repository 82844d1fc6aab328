"""`fedrnc decide`: take in what a person decided about labels."""

from pathlib import Path

from fedrnc.base import storage
from fedrnc.base.errors import UserError
from fedrnc.base.names import loose, tidy
from fedrnc.base.tables import read_table
from fedrnc.protocol.messages import MAX_NAME
from fedrnc.review.verdicts import StoredSite
from fedrnc.sites.own_data import DECISIONS

COLUMNS = {
    "file": ("file",),
    "decision": ("decision",),
    "label": ("label", "newlabel"),
    "suggested": ("suggestedlabel", "suggested"),
}


def take_decisions(site: StoredSite, table: Path) -> dict[str, str | None]:
    """Store the table's decisions, all or none, over earlier ones on the same files."""
    given = {verdict.file: verdict.given for verdict in site.verdicts()}
    spelling = {loose(name): name for name in site.state.notes.classes}
    taken: dict[str, str | None] = {}
    for number, row in read_table(table, COLUMNS, needed=("file", "decision")):
        if not row["decision"] and not row["label"]:
            continue
        where, file = f"line {number} of {table}", row["file"]
        file = file if file in given else file.replace("\\", "/")
        if file not in given:
            raise UserError(
                f"{where}: this site has no file {file!r}; is it another's table?"
            )
        label = _label(row, given[file], where)
        if label and not site.data.plan.data.case_sensitive:
            label = spelling.get(loose(label), label)
        if taken.setdefault(file, label) != label:
            raise UserError(
                f"{where}: {file!r} is decided twice, differently; keep one"
            )
    if not taken:
        raise UserError(f"{table} holds no decision; fill in its `decision` column")

    decisions = site.data.read_decisions()
    decisions.labels |= taken
    storage.save(site.data.home / DECISIONS, decisions, {})
    return taken


def _label(row: dict[str, str], given: str, where: str) -> str | None:
    decision, typed = loose(row["decision"]) or "retype", tidy(row["label"])
    labels = {
        "accept": tidy(row["suggested"]) or typed,
        "reject": given,
        "retype": typed,
        "exclude": None,
    }
    if decision not in labels:
        raise UserError(
            f"{where}: {row['decision']!r} is not one of {', '.join(labels)}"
        )
    label = labels[decision]
    if label == "":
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
