"""Turn held-out logits into probabilities, by the likelihood of the given labels.

`logits` and `soft` are (samples, classes), and `given` and `votes` are (samples,).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from fedrnc.maths import Array, Arrays
from fedrnc.maths.blocks import Rows, blocks, summed
from fedrnc.maths.margins import least_sharpness
from fedrnc.maths.softmax import softmax

USUAL_SHARPNESS = 2.0  # which holds until labels say otherwise
SHARPNESSES = np.geomspace(0.25, 16, 19)
# The share of a site's labels that say something of their images, and its prior.
RELIABILITIES = 1 - np.linspace(0, 1, 33) ** 2
PRIOR = np.append(0.5, np.full(32, 0.5 / 32))
PULL = 4  # of a site's clusters on the sharpness, in log-likelihood per squared log
LEEWAY, REFUTED = 8, 3  # places in SHARPNESSES, and a loss of log-likelihood


def reliability(logits: Rows, given: Array, votes: Array) -> tuple[Array, Array]:
    """Return the labels' log-likelihood and the site's reliability, by SHARPNESSES.

    An unreliable label is drawn from the site's labels, whatever its image shows.
    """
    labels, places = np.unique(given, return_inverse=True)
    shares = (np.bincount(places, votes) / votes.sum()).astype("f4")
    grid = np.stack([1 - RELIABILITIES, RELIABILITIES], dtype="f4")

    def of(part: slice) -> Array:
        some, own = logits[part][:, labels], places[part]
        some = some - some.max(axis=1, keepdims=True)
        lifts = np.ones((len(SHARPNESSES), len(some), 2), "f4")
        for row, sharpness in enumerate(SHARPNESSES.tolist()):
            odds = np.exp(sharpness * some)
            lifts[row, :, 1] = odds[np.arange(len(own)), own] / (odds @ shares) + 1e-4
        return np.asarray(votes[part] @ np.log(lifts @ grid))

    table = np.tile(np.log(PRIOR), (len(SHARPNESSES), 1))
    if len(given):
        table += summed(of, blocks(len(given), max(len(labels), 128)))
    short = np.log(least_sharpness(logits, votes) / SHARPNESSES).clip(min=0)
    likelihoods = scipy.special.logsumexp(table, axis=1) - PULL * short**2
    return likelihoods, softmax(table) @ RELIABILITIES


def likeliest_sharpness(likelihoods: Array) -> int:
    """Choose a place in SHARPNESSES, from the sum of all sites' log-likelihoods."""
    return int(np.argmax(likelihoods - np.log(SHARPNESSES / USUAL_SHARPNESS) ** 2 / 4))


def leeway(distances: Array) -> int:
    """How many places in SHARPNESSES a site may go below the federation's.

    Heads are too sure at a site whose images are strange to them, as under a camera of
    its own. `distances`, (samples,), say how far its images are above the usual ones.
    """
    excess = (distances.sum() - 2 * np.sqrt(len(distances))) / max(len(distances), 1)
    return int(LEEWAY * np.clip(1.5 * excess, 0, 1))


def own_sharpness(
    likelihoods: Array, reliabilities: Array, chosen: int, leeway: int
) -> int:
    """The lowest place that a site's labels do not refute, if they are reliable there.

    Random labels refute no sharpness, and must not hide behind a low one.
    """
    lowest = max(chosen - leeway, 0)
    allowed = likelihoods[lowest : chosen + 1]
    place = lowest + int(np.argmax(allowed >= allowed.max() - REFUTED))
    return place if reliabilities[place] > 0.5 else chosen


@dataclass(frozen=True)
class Calibration:
    """Turns a head's logits into probabilities.

    If classes were equally common, logits would be `sharpness * logits + bias`.
    """

    sharpness: Array  # ()
    bias: Array  # (classes,)
    counts: Array  # (classes,): how common they are

    def evidence(self, logits: Array, known: Array, given: Array) -> Array:
        """Each image's likelihood under each class, up to a factor.

        `known`, (samples, classes) or (classes,), marks the classes that its head has
        seen. No other is suggested, and under such a label all classes are alike.
        """
        if known.all():
            return softmax(self._balanced(logits)) + 1e-12
        known = np.broadcast_to(known, logits.shape)
        testable = np.take_along_axis(known, given[:, None], axis=1)
        among_known = np.where(known, self._balanced(logits), -np.inf)
        return softmax(np.where(testable, among_known, 0)) + 1e-12

    def probabilities(self, logits: Array) -> Array:
        """Each class's probability, for an image drawn from the whole federation."""
        return softmax(self._balanced(logits) + np.log(self.counts, dtype="f4"))

    def balanced(self, logits: Array) -> Array:
        """Each class's probability, if all were equally common."""
        return softmax(self._balanced(logits))

    def _balanced(self, logits: Array) -> Array:
        balanced: Array = float(self.sharpness) * logits + self.bias.astype("f4")
        return balanced

    def derivatives(self, logits: Rows, soft: Rows, votes: Array) -> Arrays:
        """A site's sums for a Newton step on the log-likelihood of its labels."""

        def of(part: slice) -> Array:
            some, weights = logits[part], votes[part]
            both = soft[part], self.probabilities(some)
            some = float(self.sharpness) * some
            means = [np.einsum("ij,ij->i", p, some) for p in both]
            missing, complete = (
                weights @ np.einsum("ij,ij->i", p, np.square(some - mean[:, None]))
                for p, mean in zip(both, means, strict=True)
            )
            slope, spread = weights @ (means[0] - means[1]), both[1] * (1 - both[1])
            by_class = (weights @ p for p in (*both, spread))
            return np.concatenate([[slope, missing, complete], *by_class])

        sums = summed(of, blocks(len(votes), len(self.bias)))
        short = max(float(np.log(least_sharpness(logits, votes) / self.sharpness)), 0)
        pull = 2 * PULL * np.array([short, 0, short > 0])
        by_class = zip(
            ("counts", "predicted", "curvature"), np.split(sums[3:], 3), strict=True
        )
        return {"sharpness": pull + sums[:3], **dict(by_class)}

    def improved(self, sums: Arrays) -> Self:
        """Take one damped Newton step, from the total of the `derivatives`."""
        slope, missing, complete = sums["sharpness"]
        # Without a prior, labels that are all predicted would drive it up for ever.
        slope -= np.log(self.sharpness / USUAL_SHARPNESS) / 2
        curvature = max(complete - missing, complete / 3) + 1
        factor = np.exp(np.clip(slope / curvature, -0.4, 0.4))
        counts = np.maximum(sums["counts"], 0.1)
        # A class that has become commoner will be predicted more, whatever its bias.
        growth, spread = counts / self.counts, np.maximum(sums["curvature"], 0)
        lacking = sums["counts"] - sums["predicted"] - spread * (growth - 1)
        shift = (lacking - self.bias) / (spread * growth + 1)
        bias = factor * self.bias + np.clip(shift / 2, -1, 1)
        return type(self)(np.array(factor * self.sharpness), bias - bias.mean(), counts)
