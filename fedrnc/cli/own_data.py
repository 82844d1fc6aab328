"""What the commands for a site's own data print."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import printable
from fedrnc.base.tables import write_table
from fedrnc.data_prep.own.survey import survey
from fedrnc.data_prep.readers.folders import files_below
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image
from fedrnc.review.decisions import take_decisions
from fedrnc.review.outputs import write_review
from fedrnc.review.verdicts import StoredSite
from fedrnc.settings.sections import Data

log = logging.getLogger(__name__)


def check(folder: Path, data: Data) -> bool:
    """Print a site's tasks and problems, and return whether training could start."""
    tasks, findings = survey(folder, data, cache=None)
    lines = []
    for task in tasks:
        counts = Counter(task.labels.values())
        lines.append(
            f"Task {task.name}: {len(task.labels):,} images, {len(counts)} classes"
        )
        lines += [f"{counts[name]:>9,}  {name}" for name in task.classes]
    lines += [f"Warning: {warning}" for warning in findings.warnings]
    lines += [f"Error: {error}" for error in findings.errors]
    lines.append("Training cannot start." if findings.errors else "Ready to train.")
    print(*map(printable, lines), sep="\n")
    return not findings.errors


def review(state: Path, out: Path) -> None:
    """Write a site's review page and table, and print the count of each status."""
    verdicts = write_review(StoredSite(state), out)
    counts = Counter(verdict.status for verdict in verdicts).most_common()
    print(f"{len(verdicts):,} labels:", ", ".join(f"{n:,} {s}" for s, n in counts))
    print(f"Open {out / 'review.html'}; the table is {out / 'review.csv'}")


def decide(state: Path, table: Path) -> None:
    """Store a table's decisions, and warn of any label that is not a class yet."""
    site = StoredSite(state)
    taken = take_decisions(site, table)
    print(f"Stored {len(taken):,} decision(s). Keep their files for the next task.")
    for name in sorted({*taken.values()} - {*site.state.notes.classes, None}, key=str):
        log.warning("Warning: %r is not a class yet; its images wait until it is", name)


def predict(model: Path, sources: list[Path]) -> None:
    """Print each image's label and confidence as CSV, and skip unreadable files."""
    from PIL import Image

    from fedrnc.predict import Model

    if missing := [source for source in sources if not source.exists()]:
        raise UserError(f"{missing[0]} does not exist; give image files or folders")
    classifier = Model(model)

    def pictures() -> Iterator[tuple[Path, Image.Image]]:
        for source in sources:
            for file in files_below(source) if source.is_dir() else [source]:
                try:
                    yield file, Image.fromarray(read_image(file, classifier.size))
                except UnreadableImageError as error:
                    log.warning("Warning: skipped %s: %s", printable(str(file)), error)

    def rows() -> Iterator[tuple[str, str, str]]:
        remaining, any_read = pictures(), False
        while batch := dict(islice(remaining, 256)):
            any_read = True
            for file, one in zip(
                batch, classifier.predict(batch.values()), strict=True
            ):
                yield str(file), one.label, f"{one.confidence:.4f}"
        if not any_read:
            raise UserError("none of the files is a readable image")

    write_table(sys.stdout, ("file", "label", "confidence"), rows())
