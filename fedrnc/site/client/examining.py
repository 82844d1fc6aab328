"""As a task closes at a site: test the model, and ask for a spot check that helps."""

import hashlib
from collections.abc import Iterable

import numpy as np

from fedrnc.maths import Array, intervals, metrics
from fedrnc.maths.examination import Examination
from fedrnc.protocol.messages import MAX_CONFUSIONS, Checks
from fedrnc.site.store.samples import Sample
from fedrnc.site.store.state import Gain
from fedrnc.strategies.interface.site import Site

MOST_ASKED = 0.2  # of a site's images
STEP = 2**-8  # of a tally that is sent, so that a secure sum of it is exact


def luck_of(samples: Iterable[Sample]) -> Array:
    """A random number for each sample, which it keeps under another name or label."""
    marks = (f"luck {one.key or one.file}".encode(errors="replace") for one in samples)
    numbers = [int(hashlib.sha256(mark).hexdigest()[:12], 16) for mark in marks]
    luck: Array = (np.array(numbers) + 0.5) / 2**48
    return luck


class SiteTest:
    """The model's test on those of a site's `rows` that have a label.

    `probabilities`, (rows, classes), are out of sample, and `luck` is (rows,).
    """

    def __init__(
        self, site: Site, rows: Array, probabilities: Array, luck: Array
    ) -> None:
        ledger = site.ledger
        labels = np.where(ledger.decided, ledger.label, ledger.given)
        used = ~ledger.unlabelled & (ledger.trusted | ~ledger.decided)
        self.site, self._sizes = site, np.bincount(labels[used], minlength=site.classes)
        self.rows = kept = rows[used[rows]]
        self.exam = Examination(
            probabilities if len(kept) == len(rows) else probabilities[used[rows]],
            given=ledger.given[kept],
            decided=ledger.decided[kept],
            labels=labels[kept],
            groups=site.groups(kept),
            folded=~ledger.held_out[kept],
            luck=luck[used[rows]],
            earlier_appeal=ledger.appeal[kept],
        )

    def ask(self) -> None:
        """Note in the ledger which labels a person should check, and their chances."""
        ledger, most = self.site.ledger, int(MOST_ASKED * self._sizes.sum())
        ledger.appeal[self.rows] = self.exam.check.appeal
        ledger.asked[self.rows[self.exam.wanted(most)]] = True

    def counts(self) -> dict[str, object]:
        """Return what the server is told, as fields of a Summary.

        It leaves out the classes that the site has too few images of.
        """
        exam, least, classes = (
            self.exam,
            self.site.settings.min_samples,
            self.site.classes,
        )
        few = self._sizes < least
        shown = ~few[exam.labels]
        tally = exam.tally(np.where(shown, exam.predicted, -1))
        tally[few & (tally[:, intervals.IMAGES] < least)] = 0
        tally = intervals.scaled(tally, exam.weight)
        if exam.baffled:
            shown &= exam.checked
        labels, predicted = exam.labels[shown], exam.predicted[shown]
        right, images = (
            np.bincount(part, minlength=classes).tolist()
            for part in (labels[labels == predicted], labels)
        )
        return {
            "held_out": [*zip(right, images, strict=True)],
            "tally": [*map(tuple, (STEP * np.rint(tally / STEP)).tolist())],
            "confusions": metrics.confusions(labels, predicted, MAX_CONFUSIONS),
            "checks": Checks(
                checked=int(exam.checked.sum()),
                asked=int(self.site.ledger.asked.sum()),
                untold=int(not exam.weight),
            ),
        }

    def gain(self, alone: Array | None) -> Gain:
        """Compare the model with the site's own, on the classes that the site has.

        `alone` has that one's out-of-sample probabilities for `self.rows`.
        """
        exam, predicted = self.exam, self.exam.predicted
        paired = (
            np.zeros(len(predicted), bool) if alone is None else ~np.isnan(alone[:, 0])
        )
        if paired.any():
            predicted = np.where(paired, predicted, -1)
        tested, tally = predicted >= 0, exam.tally(predicted)
        labelled = np.bincount(exam.labels[tested], minlength=len(tally))
        own = intervals.present(tally, labelled)
        gain = Gain(images=int(tested.sum()), checked=int(exam.checked.sum()))
        if not (exam.weight and own.any()):
            return gain
        ours = intervals.accuracy(tally[own])
        gain.federation, gain.interval = ours.value, ours[1:]
        if alone is not None and paired.any():
            rival = np.where(paired, alone.argmax(axis=1), -1)
            lead = intervals.difference(exam.lead(predicted, rival)[own])
            gain.alone = round(min(max(ours.value - lead.value, 0), 100), 6)
            gain.gain, gain.gain_interval = lead.value, lead[1:]
        return gain
