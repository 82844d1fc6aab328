"""A site's noise model: how likely each class is under a label, before a look at it.

`evidence` and `soft` are (samples, classes), and `given` is (samples,). No group of
near-copies, and no patient, counts towards its own prior, or it would confirm itself.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import scipy

from fedrnc.maths import Array, Arrays
from fedrnc.maths.class_sums import one_hot

# A site's noise is a blend of the four kinds in `Labels._expected`, at some rate.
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
SWEEPS = 2  # of EM, in each exchange
DECAY = 0.3  # of noise with a pattern, in each sweep, which the labels must make up
CHANCE = 0.75  # images of a class under another's label that are no sign of a pattern
FEW = 12  # the images under a label, from which on a site counts as having its class


def normalized(rows: Array) -> Array:
    shares: Array = rows / np.maximum(rows.sum(axis=-1, keepdims=True), 1e-30)
    return shares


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
    def own(self) -> Array:
        """(samples, classes): 1 at each sample's label."""
        return one_hot(self.given, self.classes)

    @cached_property
    def votes(self) -> Array:
        """(samples,): one over the number of each sample's near-copies."""
        voters = self._by_label(self.copies)
        votes: Array = np.float32(1) / np.bincount(voters).astype("f4")
        return votes[voters]

    @cached_property
    def _kin(self) -> Array:
        return self._by_label(self.groups)

    def _by_label(self, groups: Array) -> Array:
        return np.unique(groups * self.classes + self.given, return_inverse=True)[1]

    def table(self, values: Array) -> Array:
        """(classes, classes): the votes' sum of (samples, classes) under each label."""
        return self._summed(values, self.given, self.classes)

    def _of_group(self, values: Array) -> Array:
        """(samples, classes): what each sample's group adds to that table."""
        if self._kin.max(initial=-1) + 1 == len(values):
            return values
        return self._summed(values, self._kin, len(values))[self._kin]

    def _summed(self, values: Array, keys: Array, size: int) -> Array:
        places = keys, np.arange(len(keys))
        sums: Array = scipy.sparse.coo_array((self.votes, places), (size, len(keys)))
        return np.asarray(sums @ values)

    def first_guess(self, probabilities: Array, rate: float) -> Array:
        """The soft labels if this share of the labels were drawn at random."""
        return normalized(probabilities * ((1 - rate) * self.own + rate / self.classes))

    def priors(
        self, soft: Array, evidence: Array, usual: Arrays
    ) -> tuple[Array, Arrays]:
        """Each sample's prior over the classes, by EM from `soft`.

        Also returns the site's belief in each blend and rate. `usual` holds the
        federation's, and how much its labels look like other classes, as `confusions`.
        """
        present = 1 - FEW / (FEW + self.votes @ self.own)
        for _ in range(SWEEPS):
            right, wrong = self._expected(soft, evidence, usual["confusions"])
            tilt = self._tilt(soft, evidence, present)
            belief = self._belief(right, wrong, evidence * tilt, usual)
            rate = belief.sum(axis=0) @ RATES
            odds = (belief @ RATES @ BLENDS / (1 - rate)).astype("f4")
            # Between two classes that a site has, overlap can pass for such a pattern.
            patterns = np.tensordot(odds[1:], wrong[1:], 1) * (1 - DECAY * present)
            prior = self.own * right[:, None] + odds[0] * wrong[0] + patterns
            prior = normalized(prior * tilt)
            soft = normalized(prior * evidence)
        return prior, {"blends": belief.sum(axis=1), "rates": belief.sum(axis=0)}

    def _expected(
        self, soft: Array, evidence: Array, confusions: Array
    ) -> tuple[Array, Array]:
        """How many others would be of each class under a sample's label.

        The first, (samples,), is if all the site's labels were right. The second,
        (kinds, samples, classes), is if all were wrong in one way.
        """
        given, table, mine = self.given, self.table(soft), self._of_group(soft)
        other = 1 - np.eye(self.classes, dtype="f4")
        sizes, hidden = table.sum(axis=1, keepdims=True), table * other
        counts, used = table.sum(axis=0) + 0.5, (sizes > 0) * other
        totals = confusions.sum(axis=0) + 0.05 * self.classes
        alike = (confusions + 0.05) / totals
        likeness = np.maximum(alike[given] - self._of_group(evidence) / totals, 1e-9)
        kinds = [  # each without the sample's own group, and for the whole site
            (counts - mine, used * counts),  # labels are drawn at random
            (
                (counts - mine) * likeness,
                used * counts * alike,
            ),  # look-alikes are mixed
            (  # some classes hide under all labels
                sizes[given] * (hidden.sum(axis=0) - mine),
                sizes * hidden.sum(axis=0) * other,
            ),
            (hidden[given] - mine - CHANCE, hidden),  # a class hides under one label
        ]
        wrong = [
            np.maximum(rows, 0)
            * (1 - self.own)
            * (counts.sum() / (whole.sum() + 1e-20))
            for rows, whole in kinds
        ]
        return ((counts - mine) * self.own).sum(axis=1) + 0.5, np.stack(wrong)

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
        self, right: Array, wrong: Array, evidence: Array, usual: Arrays
    ) -> Array:
        """(blends, rates): the posterior of the site's noise, given its labels."""
        stands = right * (evidence * self.own).sum(axis=1)
        falls, mass = (
            BLENDS @ (wrong * evidence).sum(axis=2),
            BLENDS @ wrong.sum(axis=2),
        )
        likelihoods = [
            np.log((stands + odds * falls) / (right + odds * mass)) @ self.votes
            for odds in ODDS
        ]
        prior = np.outer(usual["blends"], usual["rates"])
        belief: Array = scipy.special.softmax(np.transpose(likelihoods) + np.log(prior))
        return belief
