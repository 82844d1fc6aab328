"""What an evaluation finds, as Python gets it and `--json` prints it.

Shares run from 0 to 1. A figure that has nothing to rest on is None.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, SkipValidation

from fedrnc.maths import Array


class Figure(BaseModel, frozen=True):
    """A value, and its 95% interval."""

    value: float
    low: float
    high: float


class Threshold(BaseModel, frozen=True):
    """The probability from which a class has the wanted sensitivity, and the price."""

    value: float
    sensitivity: Figure | None
    specificity: Figure | None
    precision: Figure | None


class ClassFigures(BaseModel, frozen=True):
    """One class of the model, against all other images."""

    images: int
    sensitivity: Figure | None
    specificity: Figure | None
    precision: Figure | None
    auc: Figure | None
    threshold: Threshold | None


class Confusion(BaseModel, frozen=True):
    """A row of counts for each label, and a column for each answer. "" is unknown."""

    labels: list[str]
    answers: list[str]
    counts: list[list[int]]


class Bin(BaseModel, frozen=True):
    """The images whose likeliest class has a probability over `low`, up to `high`."""

    low: float
    high: float
    images: int
    confidence: float
    accuracy: Figure | None


class Calibration(BaseModel, frozen=True):
    """How well the probabilities match how often the model is right."""

    error: float  # the expected calibration error
    brier: float
    log_loss: float
    bins: list[Bin]


class Unknown(BaseModel, frozen=True):
    """The classes that the model lacks, and how often it would answer "unknown"."""

    classes: list[str]
    foreign: Figure | None  # among the images of those classes
    known: Figure | None  # among all others


class Figures(BaseModel, frozen=True):
    """All that follows from the labels and the model's outputs."""

    images: int
    groups: int
    accuracy: Figure | None
    balanced_accuracy: Figure | None
    classes: dict[str, ClassFigures]
    confusion: Confusion
    calibration: Calibration | None
    unknown: Unknown


class TrainedOn(BaseModel, frozen=True):
    """A test image, and the training image that it is too close to."""

    file: str
    kind: Literal["exact copy", "near copy", "same group"]
    site: str
    like: str


class Suspect(BaseModel, frozen=True):
    """A test label that the model firmly contradicts."""

    file: str
    label: str
    suggested: str
    probability: float  # of the label


class Decisions(BaseModel, frozen=True):
    """What people's decisions on test labels have done."""

    count: int
    on_errors: int  # on labels that the model contradicted
    changed: int
    excluded: int
    before: Figure | None  # the balanced accuracy on the labels as given


class Images(BaseModel, frozen=True, arbitrary_types_allowed=True):
    """The images behind the figures, in one order."""

    files: list[str]
    labels: list[str]
    answers: list[str]
    groups: list[int]
    probabilities: SkipValidation[Array]  # (images, the model's classes)


class Evaluation(Figures, frozen=True):
    """A model's figures on a folder, and all that bears on how far they hold."""

    model: Path
    folder: Path
    wanted_sensitivity: float
    trained_on: list[TrainedOn]
    cannot_tell: list[str]
    suspects: list[Suspect]
    decisions: Decisions | None
    left_out: dict[str, str]  # why, by file
    warnings: list[str]
    review: Path | None  # the state that `fedrnc review` opens
    scored: Images = Field(exclude=True, repr=False)
