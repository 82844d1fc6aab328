"""`fedrnc labels`: a site's labels as they stand now, as a table."""

import logging
from collections import Counter
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.data_prep.tables import save_table
from fedrnc.review.verdicts import Status, StoredSite

log = logging.getLogger(__name__)

COLUMNS = ("file", "given", "label", "source", "suggested", "status")


def write_labels(site: StoredSite, out: Path) -> Counter[Status]:
    """Write a line for each file that exists, and count the lines by their status.

    Only a person changes `label`. The model's guess has a column of its own.
    """
    if out.resolve().is_relative_to(site.root.resolve()):
        raise UserError(
            f"--out: {out} is inside the site's folder, where it would replace the "
            "labels; write it elsewhere"
        )
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out: {out} is not a .csv file; name one")
    rows = []
    for verdict in sorted(site.verdicts(), key=lambda verdict: verdict.row):
        sample, status = site.samples[verdict.row], verdict.status
        label, source = verdict.given, "given" if sample.given else "none"
        if status in (Status.DECIDED, Status.EXCLUDED):
            label, source = verdict.suggested, "person"
        if not site.naming(sample.label) and sample.label:
            source = "dropped"
        if (site.root / sample.file).is_file():
            guess = verdict.suggested if verdict.doubted else ""
            rows.append((sample.file, sample.given, label, source, guess, status))
    if not rows:
        raise UserError(
            f"none of the site's files is in {site.root}; resume the run first"
        )
    if missing := sum(bool(s.file) and not s.kept for s in site.samples) - len(rows):
        log.warning(
            "Warning: %d file(s) have moved or gone since the last resume", missing
        )
    save_table(out, COLUMNS, rows)
    return Counter(row[-1] for row in rows)
