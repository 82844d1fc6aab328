"""Keep an evaluation's verdicts as a site keeps its own, so that the review opens them.

The state holds no image, and its log of decisions outlasts every evaluation.
"""

import hashlib
import os
import re
from pathlib import Path

import numpy as np

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.base.folders import data_folder
from fedrnc.data_prep.own.duplicates import Copies
from fedrnc.evaluate.sitting import Sitting
from fedrnc.maths import Array, likeness
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.site.store.decisions import DECISIONS
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan, PlanOutline
from fedrnc.site.store.state import EVALUATION, STATE, SiteHeader, SiteState

# A label looks wrong if it has this little probability, and another class that much.
FAINT, FIRM = 0.1, 0.5


def state_for(root: Path, chosen: Path | None) -> Path:
    """Return the folder for the review of a test folder, whatever the model."""
    if chosen is None:
        name = re.sub(r"[^\w-]", "_", root.name, flags=re.ASCII)[:30]
        digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:12]
        return data_folder() / "evaluations" / f"{name}-{digest}"
    if (chosen := chosen.resolve()).is_relative_to(root):
        raise UserError(f"--state: it lies inside {root}; choose another folder")
    names = {path.name for path in chosen.glob("*")} - {"lock"}
    if STATE in names:
        ours = storage.load(chosen / STATE, SiteHeader)[0].run == EVALUATION
    else:
        ours = not (chosen.is_file() or names - {DECISIONS, "decisions.lock"})
    if not ours or chosen.name == EVALUATION:
        raise UserError(
            f"--state: {chosen} is in use; name a new folder, or an earlier "
            "evaluation's"
        )
    return chosen


def looks_wrong(probabilities: Array, labels: Array) -> Array:
    """Mark the labels, (samples,), that the model knows and firmly contradicts."""
    own = _of_label(probabilities, labels)
    mask: Array = (own < FAINT) & (probabilities.max(axis=1) >= FIRM)
    return mask


def store(
    folder: Path,
    outline: PlanOutline,
    test: Sitting,
    names: list[str],
    labels: Array,
    copies: list[Copies],
) -> None:
    """Replace the verdicts in the folder. `labels` index the `names`."""
    state = SiteState.new(outline.root.name, EVALUATION, outline.settings.data.size)
    state.header.classes, state.samples = names, test.samples
    state.by_row["features"] = test.sketches[:, : likeness.THUMBNAIL]
    ledger, best = state.ledger, test.probabilities.argmax(axis=1)
    ledger.append(0, labels, held_out=True)
    ledger.score[:] = 1 - _of_label(test.probabilities, labels)
    ledger.suggested[:] = np.where(
        looks_wrong(test.probabilities, labels), best, labels
    )
    ledger.rival[:] = np.where(best == labels, NO_CLASS, best)
    with StateFolders(folder, folder).locked():
        state.save(folder)
        Plan.of(outline, {}, copies).save(folder)


def _of_label(probabilities: Array, labels: Array) -> Array:
    """Each label's probability, or NaN if the model lacks the class."""
    known = labels < probabilities.shape[1]
    return np.where(
        known, probabilities[np.arange(len(labels)), labels * known], np.nan
    )
