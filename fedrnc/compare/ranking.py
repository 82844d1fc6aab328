"""Rank finished trials by their paired differences, and choose one.

A candidate may answer for only some images, which may be easier than the rest. So no
two accuracies are ever compared, but only two candidates on the images that both have.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedrnc.compare.costs import Costs
from fedrnc.compare.record import Outcome
from fedrnc.maths import paired
from fedrnc.maths.paired import Difference

NEARLY_ALL = 0.9  # of the most images that any candidate answers for


class Standing(NamedTuple):
    """A candidate's place."""

    number: int
    accuracy: float  # the yardstick's, plus the gain over that
    versus: Difference  # over the yardstick, on the images that both have


@dataclass(frozen=True)
class Ranking:
    """Finished trials, by their numbers."""

    outcomes: Mapping[int, Outcome]
    costs: Mapping[int, Costs]

    def gain(self, one: int, other: int) -> Difference | None:
        """One's gain over another, from the later trial's totals."""
        if other in (tallies := self.outcomes[one].tallies):
            return paired.interval(np.array(tallies[other]).reshape(-1, 4))
        found = self.gain(other, one)
        return found and found._replace(gain=-found.gain)

    @property
    def yardstick(self) -> Standing | None:
        """The most accurate of those that answer for nearly all images."""
        own = {n: found for n in self.outcomes if (found := self.gain(n, n))}
        most = max((found.images for found in own.values()), default=0)
        full = [n for n, found in own.items() if found.images >= NEARLY_ALL * most]
        if not full:
            return None
        best = max(full, key=lambda n: (round(own[n].gain, 9), -self.seconds(n)))
        return Standing(best, own[best].gain, Difference(0, 0, own[best].images))

    @property
    def standings(self) -> list[Standing]:
        """Those that share images with the yardstick, the best first."""
        if not (mark := self.yardstick):
            return []
        gains = {n: self.gain(n, mark.number) for n in self.outcomes}
        found = [
            Standing(n, float(np.clip(mark.accuracy + gain.gain, 0, 100)), gain)
            for n, gain in gains.items()
            if gain and n != mark.number
        ]
        return sorted([mark, *found], key=lambda one: -round(one.versus.gain, 9))

    @property
    def choice(self) -> Standing:
        """The cheapest that no other beats clearly, and that is not far behind.

        Few or large groups of images give intervals that would excuse any loss.
        """
        standings = self.standings
        least = standings[0].versus.gain - paired.GROSS
        fit = [s for s in standings if s.versus.gain > least and not self._beaten(s)]
        return min(fit or standings[:1], key=lambda one: self.seconds(one.number))

    def seconds(self, number: int) -> float:
        """The time that a candidate's backbone takes, to pass images and to learn."""
        return self.passing(number) + self.outcomes[number].training

    def passing(self, number: int) -> float:
        """The seconds for all images' features, on one core or the GPU."""
        return self.costs[number].seconds * self.images

    @property
    def images(self) -> int:
        """The number of images that the sites learn from."""
        return max(outcome.images for outcome in self.outcomes.values())

    def _beaten(self, one: Standing) -> bool:
        gains = (self.gain(one.number, n) for n in self.outcomes if n != one.number)
        return any(gain and gain.worse for gain in gains)
