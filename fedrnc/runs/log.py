"""The lines of a run's history: its rounds, and its tasks' scores."""

from collections.abc import Callable
from typing import Self

from pydantic import BaseModel

from fedrnc.protocol.messages import LabelCounts


class Round(BaseModel, frozen=True):
    """One line of the run's log. Tasks and rounds count from 1 here."""

    step: int
    task: int
    phase: str
    round: int
    sites: int = 0
    left_out: dict[str, str] = {}
    samples: int = 0
    loss: float | None = None
    work: int = 0
    seconds: float = 0


class Tested(BaseModel, frozen=True):
    """The test images of one class or one site, and the balanced accuracy on them.

    The counts go by the labels, whereas a site's accuracy allows for wrong ones.
    """

    right: int
    images: int
    accuracy: float
    interval: tuple[float, float] | None


class Breakdown(BaseModel, frozen=True):
    """A score in detail. Only the last task's is kept."""

    classes: dict[str, Tested] = {}
    sites: dict[str, Tested] = {}  # those whose images it rests on
    absent: list[str] = []  # the sites that missed the closing round
    confusions: list[tuple[str, str, int]] = []  # a label, a prediction, how often

    def renamed(self, new: Callable[[str], str]) -> Self:
        """Return a copy with each class under its `new` name."""
        classes = {new(name): tested for name, tested in self.classes.items()}
        confusions = [(new(a), new(b), count) for a, b, count in self.confusions]
        return self.model_copy(update={"classes": classes, "confusions": confusions})


class Basis(BaseModel, frozen=True):
    """What an accuracy that the sites estimated rests on."""

    images: int
    agreement: float | None  # the balanced accuracy if all labels were right
    checked: int  # labels of the sites' random samples that people have checked
    asked: int  # and those that would narrow the interval
    untold: int  # sites that it leaves out, since their labels can tell nothing


class Score(BaseModel, frozen=True):
    """How things stood at the end of a task."""

    accuracy: dict[str, float]  # by class: the visible ones that have test images
    labels: LabelCounts | None
    interval: tuple[float, float] | None = None  # around their mean
    breakdown: Breakdown | None = None
    basis: Basis | None = None

    def renamed(self, new: Callable[[str], str]) -> Self:
        """Return a copy with each class under its `new` name."""
        accuracy = {new(name): value for name, value in self.accuracy.items()}
        breakdown = self.breakdown and self.breakdown.renamed(new)
        return self.model_copy(update={"accuracy": accuracy, "breakdown": breakdown})
