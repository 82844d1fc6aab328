"""Propose labels for a site's unlabelled samples, and nudge the final head by them.

The proposals come from the folds' heads, which never see an unlabelled sample. So none
confirms itself, and none has a say in the verdict on a label.

The nudge is one step down the proposals' entropy (Grandvalet and Bengio, 2004), which
moves the classes' borders out of dense regions. It adds to no class's count: taken as
labels, proposals let the classes that the heads favour swallow the others.
"""

from dataclasses import replace

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Arrays
from fedrnc.maths.blocks import Rows, blocks, mean_of, stacked, summed
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.fedrnc.sums.blur import Blur
from fedrnc.strategies.fedrnc.sums.calibration import Calibration
from fedrnc.strategies.fedrnc.sums.inputs import features_of, logits_of, shelved
from fedrnc.strategies.fedrnc.sums.noise import normalized
from fedrnc.strategies.fedrnc.sums.options import mark_of
from fedrnc.strategies.fedrnc.sums.samples import names_of
from fedrnc.strategies.fedrnc.sums.verdicts import FAR
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.shared.class_means import least_samples

WEIGHT = 0.3  # of an unlabelled sample, where a labelled one has 1
MOST = 1.5  # all of them together weigh at most so many times the labelled ones
FOREIGN = 1 / 3  # the share of far samples from which a site's are of another kind
# The total variation between the proposals' classes and the labels', over which trust
# falls to 0. The nudge would split a lone class among its neighbours.
SKEWS = 0.2, 0.35


def propose(site: Site, head: Array, scale: Calibration) -> None:
    """Store the unlabelled samples' probabilities under a head of (classes, inputs)."""
    if len(rows := np.flatnonzero(site.ledger.unlabelled)):
        found = stacked(
            lambda part: scale.balanced(logits_of(site.inputs(rows[part]), head)),
            blocks(len(rows)),
        )
        site.stored["fit"] |= {"unlabelled": rows, "proposals": shelved(found)}


def nudge(site: Site, *, wanted: bool) -> tuple[Arrays, int]:
    """Return the site's record `proposed`, and how many samples are behind it."""
    own = site.stored["fit"]
    width = site.inputs(own["rows"][:0]).shape[1]
    sums = np.zeros((len(own["classes"]), width + 1), "f4")
    nothing = {"sums": sums, "images": np.zeros((), "f4")}, 0
    if not (wanted and "proposals" in own):
        return nothing
    distances = _distances(site, rows := own["unlabelled"])
    used = ~site.ledger.held_out[rows] & (distances < learning.strangeness.HALF)
    # Of an unknown class or camera, the nearest images are no safer than the others.
    if not used.any() or np.mean(distances > FAR) >= FOREIGN:
        return nothing
    shares = normalized(own["counts"])
    soft = normalized(own["proposals"][used] * shares.astype("f4"))
    labels, features = soft.argmax(axis=1), features_of(site, rows[used])
    trust = np.interp(np.abs(soft.mean(axis=0) - shares).sum() / 2, SKEWS, (1, 0))
    common = np.bincount(labels, minlength=len(shares)) >= least_samples(site)
    if not (trust and common.any()):
        return nothing
    steps, parts = _sharpened(soft) - soft, blocks(len(soft))
    centre = mean_of(features)
    sums[:, :-1] = summed(lambda part: steps[part].T @ (features[part] - centre), parts)
    sums += _noise(site, features, labels)
    sums *= trust * common[:, None]
    return {"sums": sums, "images": np.array(len(labels), "f4")}, len(labels)


def _sharpened(soft: Array) -> Array:
    """Square the probabilities, (samples, classes), but let no class grow by that."""
    sharp, sizes = normalized(soft**2), soft.sum(axis=0)
    for _ in range(20):
        sharp = normalized(sharp * sizes / (sharp.sum(axis=0) + 1e-12))
    return sharp


def _noise(site: Site, features: Rows, labels: Array) -> Array:
    """The blur of the nudge, which has a key of its own.

    A sample has at most about a third of the weight here that it has in a class's sum,
    and so has the noise.
    """
    if not site.settings.privacy.blur:
        return np.zeros((), "f4")
    classes, labelled = site.stored["fit"]["classes"], Blur(**site.stored["blur"])
    secret = labelled.key.tobytes() + b" proposals"
    blur = Blur.of(secret, features, classes[labels], site.classes)
    blur = replace(blur, spread=np.maximum(blur.spread, labelled.spread))
    noise = blur.fresh("soft", mark_of(site.settings))
    total: Array = noise.sum(axis=0)[classes]
    return total


def nudged(sums: Array, total: Arrays) -> Array:
    """Add the sites' total `proposed` to the class sums, (1, classes, inputs)."""
    most = MOST * sums[..., -1].sum() / max(float(total["images"]), 1)
    found: Array = sums + min(WEIGHT, most) * total["sums"]
    return found


def for_review(site: Site, rows: Array, probabilities: Array) -> tuple[Array, Array]:
    """Each unlabelled sample's class, and the chance that it is wrong, (rows,).

    The final model's `probabilities` hold only if the fit has made no proposals.
    """
    own, classes = site.stored.get("fit", {}), np.arange(probabilities.shape[1])
    if "proposals" in own:
        places = np.searchsorted(own["unlabelled"], rows)
        probabilities, classes = own["proposals"][places], own["classes"]
    labels, chances = classes[probabilities.argmax(axis=1)], probabilities.max(axis=1)
    if "usual" in own:
        unknown = _distances(site, rows) >= learning.strangeness.HALF
        labels[unknown], chances[unknown] = NO_CLASS, 0
    names = names_of(site, rows)
    named = np.flatnonzero(names != NO_CLASS)
    labels[named] = names[named]
    chances[named] = probabilities[named, np.searchsorted(classes, names[named])]
    return labels, 1 - chances


def _distances(site: Site, rows: Array) -> Array:
    own = site.stored["fit"]
    return learning.strangeness.distances(own["measures"][rows], own["usual"])
