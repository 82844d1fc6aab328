"""A site's noise model: how likely each class is under a label, before a look at it.

`evidence` and `soft` are (samples, classes), and `given` is (samples,). No group of
near-copies, and no patient, counts towards its own prior, or it would confirm itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
import scipy

from fedrnc.maths import Array, Arrays
from fedrnc.maths.blocks import Lazy, Rows, blocks
from fedrnc.maths.class_sums import one_hot

# A site's noise is a blend of the four kinds in `_Expected`, at some rate.
BLENDS = np.array([*product((1, 0), repeat=4)][:-1], "f4")
BLENDS[:, 0] += 0.05
BLENDS /= BLENDS.sum(axis=1, keepdims=True)
ODDS = np.append(2e-4, np.geomspace(0.004, 150, 32)).astype("f4")  # of a wrong label
RATES = ODDS / (1 + ODDS)
# At first, a site is as likely clean as not, and any noise is most likely random.
FIRST_BELIEF = {
    "blends": np.where(BLENDS[:, 0] == 1, 0.98, 0.02 / 14),
    "rates": np.append(0.5, np.full(32, 0.5 / 32)),
}
# By each rate and blend, the weights of right labels and of each kind of wrong ones.
MIXES = np.pad(
    ODDS[:, None, None] * BLENDS, [(0, 0), (0, 0), (1, 0)], constant_values=1
)
SWEEPS = 2  # of EM, in each exchange
DECAY = 0.3  # of noise with a pattern, in each sweep, which the labels must make up
CHANCE = 0.75  # images of a class under another's label that are no sign of a pattern
FEW = 12  # the images under a label, from which on a site counts as having its class


def normalized(rows: Array) -> Array:
    shares: Array = rows / np.maximum(np.einsum("...i->...", rows), 1e-30)[..., None]
    return shares


def first_guess(probabilities: Array, given: Array, rate: float) -> Array:
    """The soft labels if this share of the labels were drawn at random."""
    classes = probabilities.shape[1]
    prior = (1 - rate) * one_hot(given, classes) + rate / classes
    return normalized(probabilities * prior)


@dataclass(frozen=True)
class Labels:
    """A site's given labels. Near-copies under one label share one vote."""

    given: Array
    copies: Array
    groups: (
        Array  # of near-copies, joined by the patients or the like that are declared
    )
    classes: int

    @cached_property
    def votes(self) -> Array:
        """(samples,): one over the number of each sample's near-copies."""
        voters = self._by_label(self.copies)
        votes: Array = np.float32(1) / np.bincount(voters).astype("f4")
        return votes[voters]

    @cached_property
    def _kin(self) -> Array:
        """(samples,): a number for each group of several under one label, else -1."""
        kin = self._by_label(self.groups)
        several = np.bincount(kin) > 1
        return np.where(several[kin], several.cumsum()[kin] - 1, -1)

    def _by_label(self, groups: Array) -> Array:
        return np.unique(groups * self.classes + self.given, return_inverse=True)[1]

    def table(self, values: Array) -> Array:
        """(classes, classes): the votes' sum of (samples, classes) under each label."""
        return self._summed(values, self.given, self.classes)

    def of_group(self, values: Array) -> Rows:
        """(samples, classes): what each sample's group adds to that table."""
        if not (size := self._kin.max(initial=-1) + 1):
            return values
        sums = self._summed(values, self._kin + 1, size + 1)

        def of(part: slice | Array) -> Array:
            kin = self._kin[part]
            return np.where(kin[:, None] < 0, values[part], sums[kin + 1])

        return Lazy(of, len(values))

    def _summed(self, values: Array, keys: Array, size: int) -> Array:
        cells = self.votes, keys, np.arange(len(keys) + 1)
        return np.asarray(scipy.sparse.csc_array(cells, (size, len(keys))) @ values)

    def priors(
        self, soft: Array, evidence: Array, usual: Arrays
    ) -> tuple[Array, Arrays]:
        """Each sample's prior over the classes, by EM from `soft`, and in its place.

        Also returns the site's belief in each blend and rate. `usual` holds the
        federation's, and how much its labels look like other classes, as `confusions`.
        """
        sizes = np.bincount(self.given, self.votes, self.classes).astype("f4")
        present, looks = 1 - FEW / (FEW + sizes), self.of_group(evidence)
        for sweep in range(SWEEPS):
            mine = self.of_group(soft)
            expected = _Expected(self.table(soft), usual["confusions"])
            kinds = partial(expected.of, self.given, mine, looks)
            tilt = self._tilt(soft, evidence, present)
            belief = self._belief(kinds, evidence, tilt, usual)
            rate = belief.sum(axis=0) @ RATES
            odds = belief @ RATES @ BLENDS / (1 - rate)
            # Between two classes that a site has, overlap can pass for such a pattern.
            weights = np.outer(odds, tilt).astype("f4")
            weights[1:] *= 1 - DECAY * present
            for part in self._blocks:
                (right, wrong, scales), given = kinds(part), self.given[part]
                wrong *= scales[..., None]
                prior = np.einsum("kij,kj->ij", wrong, weights)
                prior[np.arange(len(given)), given] = right * tilt[given]
                last = sweep == SWEEPS - 1
                soft[part] = normalized(prior if last else prior * evidence[part])
            del mine, kinds
        return soft, {"blends": belief.sum(axis=1), "rates": belief.sum(axis=0)}

    @property
    def _blocks(self) -> list[slice]:
        return blocks(len(self.given), max(2 * self.classes, 128))

    def _tilt(self, soft: Array, evidence: Array, present: Array) -> Array:
        """(classes,): factors on the evidence, which undo the site's own camera.

        If all its images lean towards a class that it has, that is no sign of wrong
        labels. A lean towards a class that it has no label for is one.
        """
        counts, tilt = self.votes @ soft + 1, np.ones(self.classes, "f4")
        for _ in range(8):
            weights = counts * tilt
            looks = weights * ((self.votes / (evidence @ weights)) @ evidence) + 1
            tilt = 1 / (present * looks / weights + 1 - present)
        return tilt

    def _belief(
        self,
        kinds: Callable[[slice], tuple[Array, Array, Array]],
        evidence: Array,
        tilt: Array,
        usual: Arrays,
    ) -> Array:
        """(blends, rates): the posterior of the site's noise, given its labels."""
        mixes, likelihoods = MIXES.reshape(-1, 5), np.zeros(MIXES.shape[:2])
        for part in self._blocks:
            (right, wrong, scales), given = kinds(part), self.given[part]
            seen = evidence[part] * tilt
            stands = right * seen[np.arange(len(given)), given]
            falls = np.einsum("kij,ij->ki", wrong, seen) * scales
            chances = mixes @ np.vstack([stands, falls])
            chances /= mixes @ np.vstack([right, np.einsum("kij->ki", wrong) * scales])
            sums = np.log(chances, out=chances) @ self.votes[part]
            likelihoods += sums.reshape(likelihoods.shape)
        prior = np.outer(usual["blends"], usual["rates"])
        belief: Array = scipy.special.softmax(likelihoods.T + np.log(prior))
        return belief


class _Expected:
    """How many others would be of each class under a sample's label.

    `table`, (classes, classes), has the soft labels' sum under each label.
    """

    def __init__(self, table: Array, confusions: Array) -> None:
        other = 1 - np.eye(len(table), dtype="f4")
        sizes, self.hidden = table.sum(axis=1, keepdims=True), table * other
        self.counts, used = table.sum(axis=0) + 0.5, (sizes > 0) * other
        self.totals = (confusions.sum(axis=0) + 0.05 * len(table)).astype("f4")
        self.alike = (confusions + 0.05).astype("f4") / self.totals
        self.hiding = self.hidden.sum(axis=0)
        wholes = (  # each kind for the whole site
            used * self.counts,
            used * self.counts * self.alike,
            sizes * self.hiding * other,
            self.hidden,
        )
        scales = [self.counts.sum() / (whole.sum() + 1e-20) for whole in wholes]
        self.scales = np.outer(scales, np.ones(len(table))).astype("f4")
        self.scales[2] *= sizes[:, 0]

    def of(
        self, given: Array, soft: Rows, evidence: Rows, part: slice
    ) -> tuple[Array, Array, Array]:
        """Count for a block of samples, less their groups' `soft` and `evidence`.

        The first, (samples,), is if all the site's labels were right. The second,
        (kinds, samples, classes), is if all were wrong in one way, once it has been
        multiplied by the third, (kinds, samples).
        """
        given, mine = given[part], soft[part]
        wrong, rows = np.empty((4, *mine.shape), "f4"), np.arange(len(given))
        # Labels are drawn at random.
        right = np.subtract(self.counts, mine, out=wrong[0])[rows, given] + 0.5
        # Look-alikes are mixed.
        np.subtract(self.alike[given], evidence[part] / self.totals, out=wrong[1])
        np.maximum(wrong[1], 1e-9, out=wrong[1])
        wrong[1] *= wrong[0]
        # Some classes hide under all labels.
        np.subtract(self.hiding, mine, out=wrong[2])
        # A class hides under one label.
        np.subtract(self.hidden[given], mine, out=wrong[3])
        wrong[3] -= CHANCE
        np.maximum(wrong, 0, out=wrong)
        wrong[:, rows, given] = 0
        return right, wrong, self.scales[:, given]
