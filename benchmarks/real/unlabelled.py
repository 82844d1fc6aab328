"""What unlabelled images add to a fit of `photos`, and what they cost.

    PYTHONPATH=benchmarks python -m real.unlabelled DATA --out runs/real

Each case is fitted with and without learning from them, under the same blur of its
labelled images.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fedrnc.maths import Array, Rng
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.fedrnc.sums.proposals import nudge
from real import conditions, studies
from real.conditions import SITES, Case, Images
from real.federation import federate

FEW = 5  # labels of each class at each site
STRANGERS = 1000


def _only_labelled(case: Case, labelled: Array) -> Case:
    return replace(case, given=np.where(labelled, case.given, NO_CLASS))


def _first(case: Case, most: int, rng: Rng) -> Array:
    """Mark up to so many images under each label at each site."""
    chosen = np.zeros(len(case.given), bool)
    for cell in np.unique(cells := case.given * SITES + case.site):
        chosen[rng.permutation(np.flatnonzero(cells == cell))[:most]] = True
    return chosen


def few(images: Images, rng: Rng) -> Case:
    """A few right labels of each class."""
    case = conditions.clean(images, rng)
    return _only_labelled(case, _first(case, FEW, rng))


def half(images: Images, rng: Rng) -> Case:
    """Half of the images have a label, and a tenth of those are wrong."""
    case = conditions.random(0.1, images, rng)
    return _only_labelled(case, rng.random(len(case.given)) < 0.5)


def no_labels_at_a_site(images: Images, rng: Rng) -> Case:
    """One site has half of the images, and no label."""
    case = half(images, rng)
    return replace(case, site=np.where(case.given == NO_CLASS, SITES, case.site))


def unknown(images: Images, rng: Rng) -> Case | None:
    """As `half`, but a third of the classes have no label, and are not tested."""
    if images.classes < 3:
        return None
    case, lost = (
        half(images, rng),
        rng.permutation(images.classes)[: images.classes // 3],
    )
    case = _only_labelled(case, ~np.isin(case.truth, lost) & ~np.isin(case.given, lost))
    tested = ~np.isin(case.test_truth, lost)
    return replace(
        case, test_inputs=case.test_inputs[tested], test_truth=case.test_truth[tested]
    )


def one_class(images: Images, rng: Rng) -> Case:
    """As `few`, but the unlabelled images are all of the commonest class."""
    case = few(images, rng)
    commonest = case.truth == np.bincount(case.truth).argmax()
    return case.only(np.flatnonzero(commonest | (case.given != NO_CLASS)))


def another_camera(images: Images, rng: Rng) -> Case | None:
    """The labelled and the test images are one camera's, and the rest the others'."""
    if images.cameras is None:
        return None
    case = conditions.random(0.1, replace(images, inputs=images.cameras), rng)
    ours = images.camera == rng.choice(np.unique(images.camera))
    case, tested = _only_labelled(case, ours[~images.test]), ours[images.test]
    return replace(
        case, test_inputs=case.test_inputs[tested], test_truth=case.test_truth[tested]
    )


def strangers(other: Callable[[], Images], images: Images, rng: Rng) -> Case:
    """As `half`, but the unlabelled images are those of another set."""
    case = half(images, rng)
    rows = np.flatnonzero(case.given == NO_CLASS)[:STRANGERS]
    inputs = case.inputs.copy()
    inputs[rows] = rng.choice(other().inputs, len(rows), replace=False)
    kept = np.union1d(rows, np.flatnonzero(case.given != NO_CLASS))
    return replace(case, inputs=inputs, sketches=None).only(kept)


def figures(case: Case, seed: int) -> dict[str, float]:
    values = studies.settings(seed)
    ours, rows = federate(case, values), case.given == NO_CLASS
    learned = sum(nudge(site, wanted=True)[1] for site in ours.sites)
    without = (
        federate(case, values | {"fedrnc-sums.proposals": False}) if learned else ours
    )
    return {
        "#Labelled": np.sum(~rows),
        "#Unlabelled": np.sum(rows),
        "#Learned": learned,
        "Right proposals, %": 100 * np.mean((ours.suggested == case.truth)[rows]),
        "Without": without.accuracy,
        "+Gain": ours.accuracy - without.accuracy,
    }


if __name__ == "__main__":
    study = studies.Study.from_command_line("unlabelled", __doc__)
    cases = {
        "few labels": few,
        "half labelled": half,
        "a site without labels": no_labels_at_a_site,
        "one class": one_class,
        "unknown classes": unknown,
        "another camera": another_camera,
        "another set": partial(strangers, partial(study.images, "aerial")),
    }
    print(study.table(cases, figures))
