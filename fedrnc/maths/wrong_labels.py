"""Count a site's wrong labels where a model can tell, and infer them where it cannot.

A model that disputes a label may itself be wrong, so single verdicts prove nothing. But
it is rarely wrong about a class that it ranks far below its first. How often labels
fall on such classes is the rate of noise, if that does not depend on the image.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from fedrnc.maths import Array
from fedrnc.maths.blocks import Index, Lazy, Rows, blocks, stacked, summed, sums_by
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.margins import leads, least_sharpness
from fedrnc.maths.softmax import softmax

SURE = 0.55  # the quantile of the margins, beyond which a class is ruled out
CERTAIN = 7  # a margin in log-odds that is enough in any case
SLIPS = 3  # a model may rule out the true class so many times as often as it expects
BLUNDERS = 0.4  # or in this share of its misses, whatever it expects
UNEVEN = 0.15  # how much the rate may differ between plain and hard images
STEPS = 20  # of finding the rate and the sharpness in turn
SHARPNESSES = np.geomspace(0.2, 5, 24)
EVENNESSES = np.geomspace(0.03, 30, 13)  # from one misfiled class to random flips


@dataclass(frozen=True)
class WrongLabels:
    """The share of a site's labels that are wrong, and which ones those would be."""

    rate: float
    error: float  # its standard error
    bounds: tuple[float, float]  # on it, as far as the assumptions may be off
    given: Array  # (samples,)
    odds: Array  # (samples,): the log-odds of a wrong label, up to a constant
    others: Array  # (samples, classes): each class's chance if the label is wrong

    @classmethod
    def of(cls, probabilities: Array, given: Array, groups: Array) -> Self:
        """Infer it from out-of-sample `probabilities`, (samples, classes)."""
        count, classes = probabilities.shape
        parts = blocks(count, classes)
        logits = stacked(
            lambda at: np.log(probabilities[at] + 1e-12, dtype="f4"), parts
        )
        shares, used = _shares(logits), np.isin(np.arange(classes), given)
        shifted = Lazy(lambda at: logits[at] + shares, count)
        least = least_sharpness(logits, np.ones(count)) if classes > 1 else 0
        best, far = _ruled_out(shifted, max(least, 1))
        far &= used
        found = far[np.arange(count), given]
        flips = _flips(best, far, given)
        shown = summed(lambda at: np.sum(flips[best[at]] * far[at]), parts)
        exposed = max(float(shown), 1e-3)  # how many would show if all were wrong

        # For each sharpness: the labels' chances if all were right, and if all were
        # wrong, and how many true classes the model would rule out.
        kept, moved = np.zeros((2, len(SHARPNESSES), count), "f4")
        slips, leaves = np.zeros(len(SHARPNESSES)), flips.sum(axis=1)[given]
        for at in parts:
            own, out = (np.arange(len(given[at])), given[at]), far[at].astype("f4")
            arrives = flips.T[given[at]]
            for place, sharpness in enumerate(SHARPNESSES.tolist()):
                chances = softmax(sharpness * logits[at] + shares)
                kept[place, at] = chances[own]
                moved[place, at] = np.einsum("ij,ij->i", chances, arrives)
                slips[place] += np.vdot(chances, out)
        allowed = min(least, SHARPNESSES[-1]) <= SHARPNESSES
        rate = min(found.sum() / exposed, 1)
        for _ in range(STEPS):
            stays = (1 - rate * leaves).clip(min=0.01).astype("f4")
            fits = [
                np.log(right * stays + float(rate) * wrong + 1e-9).sum(dtype="f8")
                for right, wrong in zip(kept, moved, strict=True)
            ]
            belief = softmax(np.where(allowed, fits, -np.inf))
            expected = belief @ slips * (1 - rate)
            rate = _share(found.sum() - expected, exposed)

        misses = max(np.sum(best != given) - rate * count, 0)
        most = max(SLIPS * expected, BLUNDERS * misses)
        low, high = (_share(found.sum() - slipped, exposed) for slipped in (most, 0))
        by_group = np.bincount(np.unique(groups, return_inverse=True)[1], found)
        hidden = max(1 - exposed / count, 0)
        variance = (by_group @ by_group + 0.5) * (1 - rate) * hidden + expected
        some = max(rate, 1 / count)
        stays, odds = (1 - some * leaves).clip(min=0.01), np.zeros(count, "f4")
        for at in parts:  # `others` takes the place of the logits
            weights = softmax(float(belief @ SHARPNESSES) * logits[at] + shares) + 1e-20
            stands = weights[np.arange(len(weights)), given[at]] * stays[at]
            falls = weights * flips.T[given[at]]
            falls += 1e-30 * (1 - one_hot(given[at], classes))
            total = falls.sum(axis=1).clip(min=1e-35)
            odds[at], logits[at] = (
                np.log(total) - np.log(stands),
                falls / total[:, None],
            )
        return cls(
            rate=rate,
            error=float(np.sqrt(variance) / exposed),
            bounds=(low * (1 - UNEVEN), high * (1 + UNEVEN)),
            given=given,
            odds=odds,
            others=logits,
        )

    def classes_at(self, rate: float) -> Rows:
        """(samples, classes): each true class's chance, if this share were wrong."""
        wrong = np.zeros(len(self.given), "f4")
        if rate > 0 and self.others.shape[1] > 1:
            shift = 0.0
            for step in 100 * 0.5 ** np.arange(20):  # a bisection
                wrong = scipy.special.expit(self.odds + shift)
                shift += float(step if wrong.mean() < min(rate, 0.99) else -step)

        def of(at: Index) -> Array:
            chances: Array = self.others[at] * wrong[at, None]
            chances[np.arange(len(chances)), self.given[at]] = 1 - wrong[at]
            return chances

        return Lazy(of, len(wrong))


def _shares(logits: Array) -> Array:
    """(classes,): the logarithms of the site's own counts, which no label decides."""
    shares = np.zeros(logits.shape[1], "f4")

    def counts(at: slice) -> Array:
        return np.asarray(softmax(logits[at] + shares).sum(axis=0))

    for _ in range(8):
        shares[:] = np.log(summed(counts, blocks(*logits.shape)) + 1)
    return shares


def _ruled_out(logits: Rows, sharpness: float) -> tuple[Array, Array]:
    """Each sample's first class, and the mask of those that lie far below that."""
    sharp = Lazy(lambda at: sharpness * logits[at], len(logits))
    best, margins = leads(sharp)
    gap = np.clip(np.quantile(margins, SURE), 1e-3, CERTAIN)

    def far(at: slice) -> Array:
        some = sharp[at]
        return np.asarray(some.max(axis=1, keepdims=True) - some >= gap)

    return best, stacked(far, blocks(len(logits), logits[:0].shape[1]))


def _flips(best: Array, far: Array, given: Array) -> Array:
    """(classes, classes): how likely a class is to get a label, if the mean rate is 1.

    Each pair's count is shrunk towards the others', as far as they look alike, by
    empirical Bayes with a gamma prior. `far` is a mask of (samples, classes).
    """
    count, classes = far.shape
    chances = sums_by(best, classes, Lazy(lambda at: far[at].astype("f4"), count))
    seen, found = np.zeros_like(chances), far[np.arange(count), given] & (given >= 0)
    np.add.at(seen, (best[found], given[found]), 1)
    usual = chances * (seen.sum() + 0.5) / max(chances.sum(), 1)
    gammaln = scipy.special.gammaln
    fits = [  # the negative binomial's log-likelihood
        np.sum(
            gammaln(seen + k)
            - gammaln(k)
            + k * np.log(k)
            - (seen + k) * np.log(usual + k)
        )
        for k in EVENNESSES
    ]
    shrunk = zip(softmax(np.array(fits)), EVENNESSES, strict=True)
    flips = sum(weight * (seen + k) / (usual + k) for weight, k in shrunk)
    flips = flips * np.isin(np.arange(classes), given) * (1 - np.eye(classes))
    shares = np.bincount(best, minlength=classes) / count
    scaled: Array = flips / max(shares @ flips.sum(axis=1), 1e-9)
    return scaled.astype("f4")


def _share(part: float, whole: float) -> float:
    return float(np.clip(part / whole, 0, 1))
