"""`fedrnc decide`: read a table of decisions, from the page or from a spreadsheet."""

import re
from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.base.names import MAX_NAME, clean, loose
from fedrnc.data_prep.tables import read_table
from fedrnc.review import label_studio
from fedrnc.review.new_decisions import NewDecision, Outcome, store_decisions
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.store.decisions import LONG_AGO

COLUMNS = {
    "file": ("file",),
    "decision": ("decision",),
    "label": ("label", "newlabel"),
    "given": ("givenlabel",),
    "suggested": ("suggestedlabel", "suggested"),
    "by": ("by",),
    "stamp": ("stamp",),
}
# The file's digest, the version shown, the browser, and the time in milliseconds.
STAMP = re.compile(r"s/([0-9a-fx]{0,33})/(none|\d{1,20})/(\w{0,64})/(\d{0,14})")
ON_CLUSTERS = {"dismiss": "", "restore": None}


def take_decisions(site: StoredSite, path: Path) -> Outcome:
    """Store a table's decisions, or Label Studio's. If one is unclear, none is."""
    if path.suffix.lower() == ".json":
        rows = label_studio.read_export(path)
    else:
        lines = read_table(path, COLUMNS, needed=("file", "decision"))
        rows = [(f"line {number} of {path}", row) for number, row in lines]
    if not (decisions := [*_new_decisions(site, rows)]):
        raise UserError(f"{path} holds no decision; fill in its `decision` column")
    outcome = store_decisions(site, decisions)
    if len(outcome.missing) == len(decisions):
        raise UserError(f"this site has none of the files in {path}; is it another's?")
    return outcome


def _new_decisions(
    site: StoredSite, rows: list[tuple[str, dict[str, str]]]
) -> Iterator[NewDecision]:
    own = {sample.given for sample in site.samples} | {*site.classes}
    numbers = {name: float(name) for name in own if _is_number(name)}
    suggestions = cache(lambda: _suggestions(site))
    for where, cells in rows:
        row = dict.fromkeys(COLUMNS, "") | cells
        if not row["decision"] and not row["label"]:
            continue
        file, stamp = row["file"], _stamp(row["stamp"], where)
        file = file.replace("\\", "/") if site.files.named(file) is None else file
        place = site.files.named(file)
        if place is None and not stamp:
            raise UserError(
                f"{where}: this site has no file {file!r}; is it another's table?"
            )
        if place is not None and not (stamp and row["given"]):
            given = site.samples[place].given
            row["given"] = site.naming(given) or given
        for column in ("label", "given", "suggested"):
            if row[column] not in own:
                row[column] = _as_it_was(clean(row[column]), numbers, where)
        if loose(row["decision"]) == "accept" and not (
            row["suggested"] or row["label"]
        ):
            row["suggested"] = "" if place is None else suggestions().get(place, "")
        yield NewDecision(
            file=file,
            label=_label(row, where),
            topic="cluster" if loose(row["decision"]) in ON_CLUSTERS else "label",
            by=row["by"][:MAX_NAME],
            **stamp,
        )


def _suggestions(site: StoredSite) -> dict[int, str]:
    """What `accept` means for each row: the model's suggestion, or else a person's."""
    verdicts = site.verdicts() + site.judged()
    return {one.row: one.suggested for one in verdicts if one.suggested}


def _stamp(cell: str, where: str) -> dict[str, Any]:
    if not cell:
        return {}
    if not (match := STAMP.fullmatch(cell)):
        raise UserError(f"{where}: its stamp is damaged; empty that cell, or save anew")
    made = LONG_AGO + timedelta(milliseconds=int(match[4])) if match[4] else None
    return {"digest": match[1], "seen": match[2], "source": match[3], "made": made}


def _is_number(name: str) -> bool:
    return bool(re.fullmatch(r"\d+(\.\d+)?", name, re.ASCII))


def _as_it_was(typed: str, numbers: dict[str, float], where: str) -> str:
    """Restore the class name that a spreadsheet has turned into a number.

    A spreadsheet turns a typed `007` into `7`.
    """
    alike = [
        n for n, value in numbers.items() if _is_number(typed) and value == float(typed)
    ]
    if alike[1:]:
        raise UserError(
            f"{where}: {typed!r} may be {alike[0]!r} or {alike[1]!r}; type an "
            "apostrophe before it"
        )
    return alike[0] if alike else typed


def _label(row: dict[str, str], where: str) -> str | None:
    decision, typed = loose(row["decision"]) or "retype", row["label"]
    labels = {
        "accept": row["suggested"] or typed,
        "reject": row["given"],
        "retype": typed,
        "exclude": "",
        "withdraw": None,
    } | ON_CLUSTERS
    if decision not in labels:
        raise UserError(
            f"{where}: {row['decision']!r} is not one of {', '.join(labels)}"
        )
    label = labels[decision]
    if label == "" and decision == "accept":
        raise UserError(
            f"{where}: the model suggests no label for this file; write reject to keep "
            "its own, or put one under `label`"
        )
    if label == "" and decision not in ("exclude", "dismiss"):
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
