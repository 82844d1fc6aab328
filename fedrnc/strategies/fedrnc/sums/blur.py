"""A little noise on a site's sums, so that no single image can be read off them.

It is no privacy budget, and guarantees nothing. Its key comes from the site's secret
and from all that the site holds. So unchanged data gets the same noise, which repeated
fits cannot average away, and any change gets a new draw.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.blocks import Lazy, Rows, blocks, each, mean_of, summed, sums_by
from fedrnc.privacy.noise import keyed_noise
from fedrnc.strategies.fedrnc.sums.folds import FOLDS
from fedrnc.strategies.fedrnc.sums.inputs import gram_of

# The noise on a class's sum over all folds, in distances of an image from its class's
# mean. Each kind of sum has that of the kinds before it too: what they share cannot be
# averaged away, and cancels in the gradient.
KINDS = {"given": 2.4, "soft": 3.0, "predicted": 1.2}
# And anew for each record, or the differences between exchanges would be exact.
FRESH = {"soft": 1.3, "predicted": 0.2}
EACH_IMAGE, EACH_SET = 1.2, 1.8  # on a cluster's sum, whose images vary
LOGIT_NOISE = 0.4  # how far all that may move a logit, as a standard deviation
# Gradients at two heads differ by the images whose predictions differ, perhaps one.
# So a site acts as if it had some random images too, which pull each head towards 0.
PHANTOMS, PULL = 256, 0.2
# The spectral norm of the Gram matrix's noise, in those distances squared. The total
# needs less the more images it has, and no site may add less than would hide a change.
GRAM_AT_1000, GRAM_DECAY, LEAST_GRAM, MOST_GRAM = 5.2, 0.15, 1.5, 8.0
SQUARES = 8.0  # the noise on its diagonal, in each feature's variance


def least_stiffness(width: int, sites: float) -> float:
    """Return the pull to 0 that a head for scaled inputs needs against the noise.

    That is the gradient's noise, from so many sites' worth of weight.
    """
    noise = math.hypot(KINDS["predicted"], FRESH["soft"]) * math.sqrt(width * sites)
    return noise / LOGIT_NOISE


def slack(width: int) -> float:
    """Bound the noise on any one value, in units of its record's bound."""
    return 2 * MOST_GRAM / math.sqrt(width)


@dataclass(frozen=True)
class Blur:
    """The noise of one site in one fit."""

    key: Array  # of bytes
    spread: Array  # (features,): the standard deviations within its classes
    present: Array  # (classes,): whether it has the class

    @classmethod
    def of(cls, secret: bytes, features: Rows, labels: Array, classes: int) -> Self:
        """Make the noise for the fit's (samples, features) and their labels."""
        counts = np.bincount(labels, minlength=classes)
        sums = sums_by(labels, classes, features)
        means = (sums / np.maximum(counts, 1)[:, None]).astype("f4")

        def squares(part: slice) -> Array:
            rest = features[part] - means[labels[part]]
            return np.asarray(np.einsum("ij,ij->j", rest, rest))

        freedom = max(len(labels) - np.count_nonzero(counts), 1)
        spread = np.sqrt(summed(squares, blocks(len(labels))) / freedom)
        key = np.frombuffer(_key_of(secret, features, labels), np.uint8)
        return cls(key, spread.astype("f4"), counts > 0)

    def given(self) -> Array:
        """Draw the noise on each fold's sums under the given labels.

        It is (folds, classes, inputs). The counts, in the last column, get none.
        """
        noise: Array = KINDS["given"] * self._draw("given") * self.present[:, None]
        return noise

    def lasting(self, kind: str, options: str) -> Array:
        """Draw the noise, of that shape, that a later kind of sum has in all the fit.

        Other `options` give other sums, which the same noise would not keep apart.
        """
        kinds = [*KINDS][1 : [*KINDS].index(kind) + 1]
        later = (KINDS[one] * self._draw(f"{one} {options}") for one in kinds)
        noise: Array = sum(later, self.given())
        return noise

    def fresh(self, kind: str, record: str) -> Array:
        """Draw the noise, of that shape, that only this record has."""
        return FRESH[kind] * self._draw(f"{kind} {record}")

    def power(self, size: float) -> float:
        """The mean squared length of noise of this size."""
        return float(size**2 * np.square(self.spread).sum())

    def on_set(self, features: Rows) -> Array:
        """Draw the noise on the sum of any of its features, (samples, features).

        Each image brings its own into every set, so that no choice of sets averages it
        away. The set's is new with any other image, so that no difference is exact.
        """
        marks = sorted(hashlib.sha256(row.data).hexdigest() for row in each(features))
        own = sum(self._normal(mark, self.spread.shape) for mark in marks)
        whole = self._normal(" ".join(["set", *marks]), self.spread.shape)
        noise: Array = (EACH_IMAGE * own + EACH_SET * whole) * self.spread
        return noise

    def pull(self, heads: Array) -> Array:
        """Return the phantoms' gradient at these heads, (..., inputs)."""
        phantoms = self._normal("phantoms", (PHANTOMS, len(self.spread))) * self.spread
        phantoms = np.pad(phantoms, [(0, 0), (0, 1)])
        gradient: Array = PULL * heads @ phantoms.T @ phantoms
        return gradient

    def gram(self, inputs: Rows, total: Array, sites: int) -> Array:
        """Blur the Gram matrix of (samples, inputs), whose blurred sum is `total`.

        It has its share of the noise, if it is seen only added up over so many `sites`.
        """
        samples, width = max(len(inputs), 1), len(self.spread)
        wanted = min(GRAM_AT_1000 * (1000 / (samples * sites)) ** GRAM_DECAY, MOST_GRAM)
        norm = max(wanted / math.sqrt(sites), LEAST_GRAM)
        draws = self._normal(f"gram {sites}", (width, width))
        noise = np.triu(draws, 1) * norm * math.sqrt(width) / 2
        noise = noise + noise.T + np.diag(SQUARES * draws.diagonal())
        centre = mean_of(inputs)
        gram = gram_of(Lazy(lambda part: inputs[part] - centre, len(inputs)))
        gram += np.outer(total, total) / samples
        gram[:-1, :-1] += noise * np.outer(self.spread, self.spread)
        return gram

    def _draw(self, purpose: str) -> Array:
        """Draw class by class, so that a new class moves no draw to another sum."""
        draws = self._normal(purpose, (len(self.present), FOLDS, len(self.spread)))
        noise = draws.swapaxes(0, 1) * self.spread / math.sqrt(FOLDS)
        return np.pad(noise, [(0, 0), (0, 0), (0, 1)])

    def _normal(self, purpose: str, shape: tuple[int, ...]) -> Array:
        return keyed_noise(self.key.tobytes() + purpose.encode(), shape)


def _key_of(secret: bytes, features: Rows, labels: Array) -> bytes:
    """Derive the key of a site's noise. The samples' order does not matter."""
    pairs = zip(each(features), labels.tolist(), strict=True)
    marks = sorted(
        hashlib.sha256(b"%d %b" % (c, x.tobytes())).digest() for x, c in pairs
    )
    return hashlib.sha256(b"".join([secret, *marks])).digest()
