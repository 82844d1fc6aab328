"""Test a model on a site's images, whose labels may be wrong.

The labels' noise gives a first estimate. A person's check of a random sample measures
that estimate's error, as in prediction-powered inference (Angelopoulos et al., 2023),
and corrects it as far as the sample is the surer of the two.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrnc.maths import Array, intervals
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
    """A site's test images. Arrays are (samples,) unless they say otherwise."""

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
        appeal = np.sqrt(self._moments(self._stakes(self._hits), self._wary)[1]) + 1e-9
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
        counts = np.zeros((self._hits.shape[1], intervals.COLUMNS))
        counts[:, IMAGES] = self._believed.sum(axis=0)
        return intervals.present(counts, self._one_hot(self.labels).sum(axis=0))

    def tally(self, predicted: Array) -> Array:
        """Tally predictions for `intervals.accuracy`. One of -1 leaves a sample out."""
        counts = self._tally(self._one_hot(predicted), predicted >= 0)
        counts[:, MORE] += self._to_learn(predicted)
        return counts

    def lead(self, predicted: Array, rival: Array) -> Array:
        """Tally the lead of predictions over others, for `intervals.difference`.

        Both must leave out the same samples.
        """
        counts = self._tally(
            self._one_hot(predicted) - self._one_hot(rival), rival >= 0
        )
        counts[:, MORE] += self._to_learn(predicted)
        counts[:, FEWER] -= self._to_learn(rival)
        return counts

    def wanted(self, most: int) -> Array:
        """The rows to check: the fewest that narrow the interval, if `most` can."""
        count, stakes = len(self.given), self._stakes(self._hits)
        doubt = self._doubt(stakes)
        sampling = self._sampling(stakes)
        spread = self._moments(stakes, self._wary)[1]
        for size in SIZES:
            if (size := min(size, most, count)) < FEWEST:
                break
            check = spread @ (1 / self.check.chances(size) - 1)
            left = doubt * check / (doubt + check + 1e-18)
            if self.baffled or sampling + left < NARROWER**2 * (sampling + doubt):
                return self.check.queue[:size][~self.decided[self.check.queue[:size]]]
        return self.check.queue[:0]

    def _tally(self, hits: Array, rows: Array) -> Array:
        counts = intervals.tally(self._believed[rows], hits[rows], self.groups[rows])
        stakes = self._stakes(hits) * rows[:, None]
        chance = self._chance(stakes)
        error, variance = self._measured(stakes)
        # A check that contradicts the assumptions refutes them.
        doubt = max(self._doubt(stakes), error**2 - 2 * variance)
        trust = 0.0
        if self.checked.any():
            trust = 1.0 if self.baffled else doubt / (doubt + variance + 1e-18)
        for column, rate in zip((FEWER, MORE), self.noise.bounds, strict=True):
            shifts = self._shifts(stakes, rate) / self._weights
            counts[:, column] = (1 - trust) * shifts
        # The classes share both as far as their labels are in doubt.
        unsure = (self._wary * (1 - self._wary))[rows].sum(axis=0) + 1e-9
        counts[:, RIGHT] += trust * error * unsure / (self._weights @ unsure)
        variance = trust**2 * variance + (1 - trust) ** 2 * chance
        counts[:, VARIANCE] = variance * unsure / (self._weights**2 @ unsure)
        return counts

    def _to_learn(self, predicted: Array) -> Array:
        """(classes,): the misses that a model with all images might not have made."""
        misses = self._believed * (1 - self._one_hot(predicted))
        fewer: Array = LEARNING * misses[self.folded & (predicted >= 0)].sum(axis=0)
        return fewer

    def _measured(self, stakes: Array) -> tuple[float, float]:
        """What the first estimate lacks by the spot check, and the variance of that."""
        if not self.checked.any():
            return 0, 0
        size = self.check.done(self.decided)
        chances = self.check.chances(size) * self.checked.sum() / size
        expected = self._moments(stakes, self._unchecked)[0]
        errors = stakes[np.arange(len(stakes)), self.labels] - expected
        seen = (self.checked * errors**2) @ ((1 - chances) / chances**2)
        foreseen = self._moments(stakes, self._wary)[1] @ (1 / chances - 1)
        error = errors @ (self.checked / chances - self.decided)
        return float(error), float(max(seen, foreseen))

    def _doubt(self, stakes: Array) -> float:
        """The variance that a spot check could take away."""
        shifts = [self._shifts(stakes, rate).sum() for rate in self.noise.bounds]
        return float(PEERS * np.mean(np.square(shifts)) / Z**2 + self._chance(stakes))

    def _chance(self, stakes: Array) -> float:
        """The variance from having counted the wrong labels on only some images."""
        rate, error = self.noise.rate, self.noise.error
        ends = [self._shifts(stakes, rate + step).sum() for step in (-error, error)]
        return float(np.mean(np.square(ends)))

    def _sampling(self, stakes: Array) -> float:
        mean, spread = self._moments(stakes, self._believed)
        sums = np.bincount(np.unique(self.groups, return_inverse=True)[1], mean)
        return float(sums @ sums + spread.sum() + np.mean(self._weights**2))

    def _shifts(self, stakes: Array, rate: float) -> Array:
        """(classes,): how the figure would move if this share of labels were wrong."""
        moved = self._with_decisions(self.noise.classes_at(rate)) - self._believed
        shifts: Array = (moved * stakes).sum(axis=0, dtype="f8")
        return shifts

    def _stakes(self, hits: Array) -> Array:
        """(samples, classes): what a sample adds to the figure if it is of a class."""
        right, images = (self._believed * hits).sum(axis=0), self._believed.sum(axis=0)
        usual = (right + right.sum() / images.sum()) / (images + 1)
        stakes: Array = (hits - usual) * self._weights.astype("f4")
        return stakes

    @staticmethod
    def _moments(stakes: Array, chances: Array) -> tuple[Array, Array]:
        """Each sample's mean stake and its variance, both (samples,)."""
        mean = (chances * stakes).sum(axis=1)
        spread = (chances * np.square(stakes - mean[:, None])).sum(axis=1)
        return mean.astype("f8"), spread.astype("f8")

    @cached_property
    def _weights(self) -> Array:
        """(classes,): about an image's part in the federation's mean."""
        images, own = self._believed.sum(axis=0, dtype="f8"), self.classes
        usual = len(self.given) / max(own.sum(), 1)
        return (
            1 / np.where(own, np.maximum(images, usual / 10), usual) / max(own.sum(), 1)
        )

    @cached_property
    def _hits(self) -> Array:
        return self._one_hot(self.predicted)

    @cached_property
    def _unchecked(self) -> Array:
        """(samples, classes): each true class's chance, by the given labels alone."""
        if self.baffled:  # only the spot check counts, so any guess will do
            return self.probabilities.astype("f4")
        return self.noise.classes_at(self.noise.rate)

    @cached_property
    def _believed(self) -> Array:
        return self._with_decisions(self._unchecked)

    @cached_property
    def _wary(self) -> Array:
        """The chances with room for surprises, so that any label may be checked."""
        rivals = self._hits + self._one_hot(self.given) + self.noise.others
        wary: Array = (1 - WARINESS) * self._unchecked + WARINESS * rivals / 3
        return wary

    def _with_decisions(self, chances: Array) -> Array:
        return np.where(self.decided[:, None], self._one_hot(self.labels), chances)

    def _one_hot(self, classes: Array) -> Array:
        return one_hot(classes, self.probabilities.shape[1])
