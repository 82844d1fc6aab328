"""A site's record of every sample it has seen."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.verdicts import NO_CLASS

_integers = partial(np.zeros, 0, np.int64)
_flags = partial(np.zeros, 0, bool)


@dataclass
class Ledger:
    """One row per sample, in order of arrival. Labels index the server's class table.

    The held rows are those whose images are at hand: the open task and the buffers.
    Of these, the trusted ones make up the clean buffer, and the others the noisy one
    unless a person has excluded them.
    Methods change labels through `doubt` and `correct`, which yield to a person.
    An unlabelled sample has NO_CLASS for its labels, and is neither held nor trusted.
    """

    task: Array = field(default_factory=_integers)
    given: Array = field(default_factory=_integers)  # never changes
    label: Array = field(default_factory=_integers)
    trusted: Array = field(default_factory=_flags)
    decided: Array = field(default_factory=_flags)  # by a person
    held: Array = field(default_factory=_flags)
    buffered: Array = field(default_factory=_flags)  # its image is in the state
    held_out: Array = field(default_factory=_flags)  # for testing, so never held
    suggested: Array = field(default_factory=_integers)  # the last verdict
    score: Array = field(default_factory=partial(np.zeros, 0))  # NaN before the first
    rival: Array = field(default_factory=_integers)  # a class worth a look, or NO_CLASS
    appeal: Array = field(default_factory=partial(np.zeros, 0))  # for the spot check
    asked: Array = field(default_factory=_flags)  # drawn for it, and yet to be checked
    worth: Array = field(default_factory=partial(np.zeros, 0))  # of a decision, or 0

    def append(self, task: int, given: Array, held_out: Array | bool = False) -> Array:
        """Add a task's samples, trusted if they have a label, and return their rows.

        `given` and the result are (samples,). `held_out` is a mask of (samples,), or
        one value for all.
        """
        rows = len(self.task) + np.arange(len(given))
        columns = {
            "task": task,
            "given": given,
            "label": given,
            "trusted": given != NO_CLASS,
            "decided": False,
            "held": np.logical_not(held_out) & (given != NO_CLASS),
            "buffered": False,
            "held_out": held_out,
            "suggested": given,
            "score": np.nan,
            "rival": NO_CLASS,
            "appeal": np.nan,
            "asked": False,
            "worth": 0,
        }
        for name, value in columns.items():
            old = getattr(self, name)
            setattr(self, name, np.append(old, np.full(len(rows), value, old.dtype)))
        return rows

    def doubt(self, rows: Array) -> None:
        """Set aside the samples at `rows`, (rows,), unless a person decided on them."""
        self.trusted[rows[~self.decided[rows]]] = False

    def correct(self, rows: Array, labels: Array) -> None:
        """Give samples new labels, and trust those.

        `rows` and `labels` are both (rows,). A person's decision stands, and only a
        person labels an unlabelled sample.
        """
        free = ~self.decided[rows] & (self.given[rows] != NO_CLASS)
        self.label[rows[free]], self.trusted[rows[free]] = labels[free], True

    def enter(self, rows: Array, verdicts: Array) -> None:
        """Trust each sample's new label. With NO_CLASS it waits, under its given one.

        `rows` and `verdicts` are both (rows,). A person's decision stands.
        """
        waits = verdicts == NO_CLASS
        self.correct(rows, np.where(waits, self.given[rows], verdicts))
        self.doubt(rows[waits])

    def restore(self) -> None:
        """Trust the given labels of all held samples again."""
        rows = np.flatnonzero(self.held)
        self.correct(rows, self.given[rows])

    def decide(self, rows: Array, labels: Array) -> None:
        """Enter a person's labels. With -1, for no known class, a sample sits out.

        `rows` and `labels` are both (rows,).
        """
        self.decided[rows], self.trusted[rows] = True, labels >= 0
        self.label[rows] = np.where(labels >= 0, labels, self.given[rows])

    def adopt(self, rows: Array) -> None:
        """Take a person's labels as the given ones of new `rows`, (rows,)."""
        self.given[rows] = self.label[rows] = self.label[rows].clip(min=0)
        self.held[rows] = ~self.held_out[rows]

    def undecide(self, rows: Array) -> None:
        """Take back a person's labels of the samples at `rows`, (rows,)."""
        self.decided[rows], self.trusted[rows] = False, True
        self.label[rows], self.score[rows] = self.given[rows], np.nan

    @property
    def unlabelled(self) -> Array:
        """The mask of the rows that have neither a given label nor a decision.

        Those that are `held_out` are in a group with a test image: learn nothing there.
        """
        mask: Array = (self.given == NO_CLASS) & ~self.decided
        return mask

    @property
    def clean(self) -> Array:
        """The held and trusted rows, (rows,), in ascending order."""
        return np.flatnonzero(self.held & self.trusted)

    @property
    def noisy(self) -> Array:
        """The held rows in doubt, (rows,), but for those that a person decided."""
        return np.flatnonzero(self.held & ~self.trusted & ~self.decided)

    def lost_classes(self) -> Array:
        """List the labels that stand on a tenth of their rows at most: (lost,)."""
        rows = ~self.decided & ~self.held_out & ~self.unlabelled
        given, stands = (
            self.given[rows],
            (self.trusted & (self.label == self.given))[rows],
        )
        counts = np.bincount(given)
        return np.flatnonzero(
            (counts > 0) & (10 * np.bincount(given, stands) <= counts)
        )

    def labels_of(self, task: int) -> Array:
        """The distinct labels given in one of the site's tasks: (task's classes,)."""
        return np.setdiff1d(self.given[self.task == task], NO_CLASS)
