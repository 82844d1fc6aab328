"""Test a model on a site's images, whose labels may be wrong.

The labels' noise gives a first estimate. A person's check of a random sample measures
that estimate's error, as in prediction-powered inference (Angelopoulos et al., 2023),
and corrects it as far as the sample is the surer of the two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrnc.maths import Array, intervals
from fedrnc.maths.blocks import Index, Lazy, Rows, blocks, stacked, summed, whole_groups
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.intervals import FEWER, IMAGES, MORE, RIGHT, VARIANCE, Z
from fedrnc.maths.spot_check import FEWEST, SpotCheck
from fedrnc.maths.verdicts import mostly_doubted
from fedrnc.maths.wrong_labels import WrongLabels

SIZES = 50, 100, 200  # of a spot check
NARROWER = 0.9  # it is asked for if it takes the interval to this share of its width
PEERS = 3  # a wrong assumption is wrong at other sites too, but their luck evens out
WARINESS = 0.03  # the chance that any label is wrong in a way that nothing shows
LEAST_AGREEMENT = 0.25  # of labels and model, from 0 for chance to 1
LEARNING = 0.2  # the share of a fold's misses that the model of all folds may avoid


@dataclass(frozen=True)
class Examination:
    """A site's test images. Arrays are (samples,) unless they say otherwise.

    What is (samples, classes) is computed a block at a time, whenever it is needed.
    """

    probabilities: Array  # (samples, classes), out of sample
    given: Array
    decided: Array  # the mask of the labels that a person chose
    labels: Array  # the given ones, but for those
    groups: Array
    folded: Array  # the mask of those scored by a model that had fewer images
    luck: Array
    earlier_appeal: Array  # NaN for a sample that is new to the spot check

    @cached_property
    def predicted(self) -> Array:
        best: Array = self.probabilities.argmax(axis=1)
        return best

    @cached_property
    def noise(self) -> WrongLabels:
        """It knows of no decision, since people choose which labels they look at."""
        return WrongLabels.of(self.probabilities, self.given, self.groups)

    @cached_property
    def check(self) -> SpotCheck:
        """The spot check, which favours the labels that the accuracy hangs on."""
        appeal = np.sqrt(self._spread) + 1e-9
        new = np.isnan(self.earlier_appeal)
        appeal = np.where(new, appeal / appeal.mean(), self.earlier_appeal)
        return SpotCheck(self.luck, appeal)

    @cached_property
    def checked(self) -> Array:
        """The mask of the decisions that make up a random sample."""
        mask = np.zeros(len(self.given), bool)
        mask[self.check.queue[: self.check.done(self.decided)]] = True
        return mask & self.decided

    @cached_property
    def baffled(self) -> bool:
        """Whether the labels cannot tell a poor model from a poor labeller."""
        count, classes = self.probabilities.shape
        if classes < 2 or self.decided.mean() > 0.9:
            return False
        agreed = np.mean(self.predicted == self.given) + 0.5 / np.sqrt(count)
        if (agreed - 1 / classes) / (1 - 1 / classes) < LEAST_AGREEMENT:
            return True
        least = self.noise.rate - self.noise.error
        return mostly_doubted(np.full(count, least), classes)

    @property
    def weight(self) -> float:
        """What an image counts for among other sites', or 0 if nothing can be told."""
        return float(self.checked.mean()) if self.baffled else 1

    @cached_property
    def classes(self) -> Array:
        """The mask of the classes that the site has images of, (classes,)."""
        counts = np.zeros((len(self._images), intervals.COLUMNS))
        counts[:, IMAGES] = self._images
        labelled = np.bincount(self.labels + 1, minlength=len(counts) + 1)[1:]
        return intervals.present(counts, labelled)

    def tally(self, predicted: Array) -> Array:
        """Tally predictions for `intervals.accuracy`. One of -1 leaves a sample out."""
        counts = self._tally(self._one_hot(predicted), predicted >= 0)
        counts[:, MORE] += self._to_learn(predicted)
        return counts

    def lead(self, predicted: Array, rival: Array) -> Array:
        """Tally the lead of predictions over others, for `intervals.difference`.

        Both must leave out the same samples.
        """
        ours, theirs = self._one_hot(predicted), self._one_hot(rival)
        counts = self._tally(self._lazy(lambda at: ours[at] - theirs[at]), rival >= 0)
        counts[:, MORE] += self._to_learn(predicted)
        counts[:, FEWER] -= self._to_learn(rival)
        return counts

    def wanted(self, most: int) -> Array:
        """The rows to check: the fewest that narrow the interval, if `most` can."""
        count, stakes = len(self.given), self._stakes(self._hits)
        doubt = self._doubt(self._shifts(stakes))
        sampling = self._sampling(stakes)
        for size in SIZES:
            if (size := min(size, most, count)) < FEWEST:
                break
            check = self._spread @ (1 / self.check.chances(size) - 1)
            left = doubt * check / (doubt + check + 1e-18)
            if self.baffled or sampling + left < NARROWER**2 * (sampling + doubt):
                return self.check.queue[:size][~self.decided[self.check.queue[:size]]]
        return self.check.queue[:0]

    def _tally(self, hits: Rows, rows: Array) -> Array:
        places, all_stakes = np.flatnonzero(rows), self._stakes(hits)
        parts = whole_groups(self.groups[places], len(self._images))
        counts: Array = np.sum(
            [
                intervals.tally(self._believed[at], hits[at], self.groups[at])
                for at in map(places.__getitem__, parts)
            ],
            axis=0,
        )
        stakes = self._lazy(lambda at: all_stakes[at] * rows[at, None])
        shifts = self._shifts(stakes)
        chance = self._chance(shifts)
        error, variance = self._measured(stakes)
        # A check that contradicts the assumptions refutes them.
        doubt = max(self._doubt(shifts), error**2 - 2 * variance)
        trust = 0.0
        if self.checked.any():
            trust = 1.0 if self.baffled else doubt / (doubt + variance + 1e-18)
        counts[:, [FEWER, MORE]] = (1 - trust) * (shifts[:2] / self._weights).T
        # The classes share both as far as their labels are in doubt.
        unsure = self._total(lambda at: (wary := self._wary[at]) * (1 - wary), rows)
        unsure += 1e-9
        counts[:, RIGHT] += trust * error * unsure / (self._weights @ unsure)
        variance = trust**2 * variance + (1 - trust) ** 2 * chance
        counts[:, VARIANCE] = variance * unsure / (self._weights**2 @ unsure)
        return counts

    def _to_learn(self, predicted: Array) -> Array:
        """(classes,): the misses that a model with all images might not have made."""
        hits, rows = self._one_hot(predicted), self.folded & (predicted >= 0)
        return LEARNING * self._total(
            lambda at: self._believed[at] * (1 - hits[at]), rows
        )

    def _measured(self, stakes: Rows) -> tuple[float, float]:
        """What the first estimate lacks by the spot check, and the variance of that."""
        if not self.checked.any():
            return 0, 0
        size = self.check.done(self.decided)
        chances = self.check.chances(size) * self.checked.sum() / size
        expected = self._moments(stakes, self._unchecked)[0]
        errors = self._moments(stakes, self._one_hot(self.labels))[0] - expected
        seen = (self.checked * errors**2) @ ((1 - chances) / chances**2)
        foreseen = self._moments(stakes, self._wary)[1] @ (1 / chances - 1)
        error = errors @ (self.checked / chances - self.decided)
        return float(error), float(max(seen, foreseen))

    @classmethod
    def _doubt(cls, shifts: Array) -> float:
        """The variance that a spot check could take away."""
        squares = np.square(shifts[:2].sum(axis=1))
        return float(PEERS * squares.mean() / Z**2 + cls._chance(shifts))

    @staticmethod
    def _chance(shifts: Array) -> float:
        """The variance from having counted the wrong labels on only some images."""
        return float(np.square(shifts[2:].sum(axis=1)).mean())

    def _sampling(self, stakes: Rows) -> float:
        mean, spread = self._moments(stakes, self._believed)
        sums = np.bincount(np.unique(self.groups, return_inverse=True)[1], mean)
        return float(sums @ sums + spread.sum() + np.mean(self._weights**2))

    def _shifts(self, stakes: Rows) -> Array:
        """(4, classes): how the figure would move under each of the `_alternatives`."""

        def of(at: slice) -> Array:
            believed, weights = self._believed[at], stakes[at]
            moves = (chances[at] - believed for chances in self._alternatives)
            return np.stack([np.einsum("ij,ij->j", one, weights) for one in moves])

        return summed(of, self._blocks)

    @cached_property
    def _alternatives(self) -> list[Rows]:
        """The chances at the rate's two bounds, and a standard error to either side."""
        noise = self.noise
        rates = *noise.bounds, noise.rate - noise.error, noise.rate + noise.error
        return [self._with_decisions(noise.classes_at(rate)) for rate in rates]

    def _stakes(self, hits: Rows) -> Rows:
        """(samples, classes): what a sample adds to the figure if it is of a class."""
        right = self._total(lambda at: self._believed[at] * hits[at])
        usual = (right + right.sum() / self._images.sum()) / (self._images + 1)
        usual, weights = usual.astype("f4"), self._weights.astype("f4")
        return self._lazy(lambda at: (hits[at] - usual) * weights)

    def _moments(self, stakes: Rows, chances: Rows) -> tuple[Array, Array]:
        """Each sample's mean stake and its variance, both (samples,)."""

        def of(at: slice) -> Array:
            weights, values = chances[at], stakes[at]
            mean = np.einsum("ij,ij->i", weights, values)
            spread = np.einsum("ij,ij->i", weights, np.square(values - mean[:, None]))
            return np.column_stack([mean, spread])

        mean, spread = stacked(of, self._blocks).T.astype("f8")
        return mean, spread

    @cached_property
    def _spread(self) -> Array:
        """The variance of each sample's stake in the model's own figure."""
        return self._moments(self._stakes(self._hits), self._wary)[1]

    @cached_property
    def _images(self) -> Array:
        """(classes,): how many images each class is believed to have."""
        return self._total(self._believed.__getitem__)

    @cached_property
    def _weights(self) -> Array:
        """(classes,): about an image's part in the federation's mean."""
        images, own = self._images, self.classes
        usual = len(self.given) / max(own.sum(), 1)
        return (
            1 / np.where(own, np.maximum(images, usual / 10), usual) / max(own.sum(), 1)
        )

    @cached_property
    def _hits(self) -> Rows:
        return self._one_hot(self.predicted)

    @cached_property
    def _unchecked(self) -> Rows:
        """(samples, classes): each true class's chance, by the given labels alone."""
        if self.baffled:  # only the spot check counts, so any guess will do
            return self._lazy(lambda at: self.probabilities[at].astype("f4"))
        return self.noise.classes_at(self.noise.rate)

    @cached_property
    def _believed(self) -> Rows:
        return self._with_decisions(self._unchecked)

    @cached_property
    def _wary(self) -> Rows:
        """The chances with room for surprises, so that any label may be checked."""
        given = self._one_hot(self.given)

        def of(at: Index) -> Array:
            rivals = self._hits[at] + given[at] + self.noise.others[at]
            wary: Array = (1 - WARINESS) * self._unchecked[at] + WARINESS * rivals / 3
            return wary

        return self._lazy(of)

    def _with_decisions(self, chances: Rows) -> Rows:
        if not self.decided.any():
            return chances
        sure, decided = self._one_hot(self.labels), self.decided[:, None]
        return self._lazy(lambda at: np.where(decided[at], sure[at], chances[at]))

    def _one_hot(self, classes: Array) -> Rows:
        return self._lazy(lambda at: one_hot(classes[at], self.probabilities.shape[1]))

    def _lazy(self, of: Callable[[Index], Array]) -> Rows:
        return Lazy(of, len(self.given))

    def _total(self, of: Callable[[slice], Array], rows: Array | None = None) -> Array:
        """(classes,): the sum of (samples, classes) over all, or a mask of `rows`."""
        weights = np.ones(len(self.given), "f4") if rows is None else rows.astype("f4")
        return summed(lambda at: weights[at] @ of(at), self._blocks)

    @property
    def _blocks(self) -> list[slice]:
        return blocks(*self.probabilities.shape)
