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
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.margins import least_sharpness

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
        logits, own = np.log(probabilities + 1e-12, dtype="f4"), one_hot(given, classes)
        shares = np.zeros(classes, "f4")
        for _ in range(8):  # the site's own, which no label decides
            shares = np.log(_softmax(logits + shares).sum(axis=0) + 1)
        best = (logits + shares).argmax(axis=1)
        least = least_sharpness(logits, np.ones(count)) if classes > 1 else 0
        far = _ruled_out(max(least, 1) * (logits + shares)) & own.any(axis=0)
        found = far[np.arange(count), given]
        flips = _flips(one_hot(best, classes), far, own)
        exposed = max(
            (flips[best] * far).sum(), 1e-3
        )  # how many would show if all were

        # For each sharpness: the labels' chances if all were right, and if all were
        # wrong, and how many true classes the model would rule out.
        kept, moved, slips = np.zeros((3, len(SHARPNESSES), count), "f4")
        arrives, leaves = flips.T[given], flips.sum(axis=1)[given]
        for place, sharpness in enumerate(SHARPNESSES.tolist()):
            chances = _softmax(sharpness * logits + shares)
            kept[place] = chances[np.arange(count), given]
            moved[place] = np.einsum("ij,ij->i", chances, arrives)
            slips[place] = np.einsum("ij,ij->i", chances, far)
        allowed = min(least, SHARPNESSES[-1]) <= SHARPNESSES
        rate = min(found.sum() / exposed, 1)
        for _ in range(STEPS):
            likelihoods = kept * (1 - rate * leaves).clip(min=0.01) + rate * moved
            fits = np.log(likelihoods + 1e-9).sum(axis=1, dtype="f8")
            belief = _softmax(np.where(allowed, fits, -np.inf))
            expected = belief @ slips.sum(axis=1) * (1 - rate)
            rate = _share(found.sum() - expected, exposed)

        misses = max(np.sum(best != given) - rate * count, 0)
        most = max(SLIPS * expected, BLUNDERS * misses)
        low, high = (_share(found.sum() - slipped, exposed) for slipped in (most, 0))
        by_group = np.bincount(np.unique(groups, return_inverse=True)[1], found)
        hidden = max(1 - exposed / count, 0)
        variance = (by_group @ by_group + 0.5) * (1 - rate) * hidden + expected
        some = max(rate, 1 / count)
        weights = _softmax(float(belief @ SHARPNESSES) * logits + shares) + 1e-20
        stands = weights[np.arange(count), given] * (1 - some * leaves).clip(min=0.01)
        falls = weights * arrives + 1e-30 * (1 - own)
        total = falls.sum(axis=1).clip(min=1e-35)
        return cls(
            rate=rate,
            error=float(np.sqrt(variance) / exposed),
            bounds=(low * (1 - UNEVEN), high * (1 + UNEVEN)),
            given=given,
            odds=np.log(total) - np.log(stands),
            others=falls / total[:, None],
        )

    def classes_at(self, rate: float) -> Array:
        """(samples, classes): each true class's chance, if this share were wrong."""
        wrong = np.zeros(len(self.given), "f4")
        if rate > 0 and self.others.shape[1] > 1:
            shift = 0.0
            for step in 100 * 0.5 ** np.arange(20):  # a bisection
                wrong = scipy.special.expit(self.odds + shift)
                shift += float(step if wrong.mean() < min(rate, 0.99) else -step)
        chances: Array = self.others * wrong[:, None]
        chances[np.arange(len(wrong)), self.given] = 1 - wrong
        return chances


def _ruled_out(logits: Array) -> Array:
    """Mark the classes, (samples, classes), that lie far below a sample's first."""
    gaps = logits.max(axis=1, keepdims=True) - logits
    margins = np.sort(gaps, axis=1)[:, :2].max(axis=1)
    far: Array = gaps >= np.clip(np.quantile(margins, SURE), 1e-3, CERTAIN)
    return far


def _flips(best: Array, far: Array, own: Array) -> Array:
    """(classes, classes): how likely a class is to get a label, if the mean rate is 1.

    Each pair's count is shrunk towards the others', as far as they look alike, by
    empirical Bayes with a gamma prior. All arguments are masks of (samples, classes).
    """
    chances, seen = ((best.T @ a).astype("f8") for a in (far, far * own))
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
    shrunk = zip(_softmax(np.array(fits)), EVENNESSES, strict=True)
    flips = sum(weight * (seen + k) / (usual + k) for weight, k in shrunk)
    flips = flips * own.any(axis=0) * (1 - np.eye(len(seen)))
    scaled: Array = flips / max(best.mean(axis=0) @ flips.sum(axis=1), 1e-9)
    return scaled.astype("f4")


def _share(part: float, whole: float) -> float:
    return float(np.clip(part / whole, 0, 1))


def _softmax(logits: Array) -> Array:
    chances: Array = scipy.special.softmax(logits, axis=-1)
    return chances
