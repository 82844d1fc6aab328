"""What `fedrnc forget`, `keep` and `fedrnc predict` print."""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.memory import without_gc
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.folders import files_below
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image
from fedrnc.data_prep.tables import write_table
from fedrnc.maths import Array
from fedrnc.protocol.progress import counted
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.folder.forget import forget_tasks, keep_tasks

log = logging.getLogger(__name__)


def forget(state: Path, tasks: list[str]) -> None:
    site = StoredSite(state)
    count = forget_tasks(site.folders, tasks)
    model = "The model keeps what it learned from them; only fedrnc-sums can undo that."
    if site.plan.outline.refits:
        model = "The next resume takes them out of the model, and deletes earlier ones."
    print(f"Dropped what was kept of {count:,} images. {model}")


def keep(state: Path, tasks: list[str]) -> None:
    site = StoredSite(state)
    count = keep_tasks(site.folders, tasks)
    what = "features" if site.plan.outline.refits else "buffered copies"
    print(f"The {what} of {count:,} images stay in use, until `fedrnc forget`.")


def read_thresholds(pairs: list[str]) -> dict[str, float]:
    """Parse each `--threshold CLASS=P`. A class's name may hold an equals sign."""
    thresholds: dict[str, float] = {}
    for pair in pairs:
        name, _, text = pair.rpartition("=")
        try:
            value = float(text if name else "")
        except ValueError:
            raise UserError(f"--threshold: {pair!r} is not like wolf=0.25") from None
        if thresholds.setdefault(name, value) is not value:
            raise UserError(f"--threshold: {name!r} is given twice; keep one")
    return thresholds


def predict(
    model: Path,
    sources: list[Path],
    top: int,
    unknown: bool,
    thresholds: dict[str, float],
) -> None:
    """Print each image's labels and confidences as CSV, and skip unreadable files."""
    with without_gc():
        from fedrnc.predict import Model

    if missing := [source for source in sources if not source.exists()]:
        raise UserError(f"{missing[0]} does not exist; give image files or folders")
    classifier = Model(model)
    top, limits = min(top, len(classifier.classes)), classifier._limits(thresholds)
    if unknown and classifier._network.judge is None:
        log.warning(
            "Warning: this model can tell an unknown class only by a confidence below "
            "0.5; one from the preset photos does much better"
        )
    files = [f for s in sources for f in (files_below(s) if s.is_dir() else [s])]

    findings, notes = Findings(), defaultdict[str, list[str]](list)

    def pictures() -> Iterator[tuple[Path, Array]]:
        for file in counted(files, len(files), "predicting"):
            try:
                yield file, read_image(file, classifier._frame, notes[str(file)])
            except UnreadableImageError as error:
                findings.skip(str(file), str(error))
        findings.remark_on(notes, may_ask=False)
        findings.log()

    def rows() -> Iterator[list[str]]:
        remaining, any_read = pictures(), False
        while batch := dict(islice(remaining, 64)):
            any_read = True
            ranked = classifier._ranked(iter(batch.values()), top, unknown, limits)
            for file, row in zip(batch, ranked, strict=True):
                cells = ((one.label, f"{one.confidence:.4f}") for one in row)
                yield [str(file), *(cell for pair in cells for cell in pair)]
        if not any_read:
            raise UserError("none of the files is a readable image")

    ends = ["", *(f"_{place}" for place in range(2, top + 1))]
    header = [name + end for end in ends for name in ("label", "confidence")]
    write_table(sys.stdout, ["file", *header], rows())
