"""Everything that the server and a site say to each other, apart from arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from fedrnc.base.errors import QuestionError, UserError, full_disk_in
from fedrnc.base.folders import cache_folder
from fedrnc.base.names import MAX_NAME, flaw_in_site_name
from fedrnc.maths import Records
from fedrnc.maths.intervals import COLUMNS
from fedrnc.secure_sum.messages import Card, Invitation, Masking, Survivors
from fedrnc.settings.architecture import Architecture, Device, Pretrained
from fedrnc.settings.sections import Precision, Settings

MAX_SAMPLES = 10**8  # in one task
MAX_CLASSES = 10_000
MAX_MISFILED = 5
MAX_BASELINES = 2  # the earlier models that a new one is compared with
MAX_CONFUSIONS = 100  # of a site's test images: a label, a prediction and a count

Count = Annotated[int, Field(ge=0, lt=2**53)]
TallyRow = Annotated[
    tuple[Annotated[float, Field(ge=-(2**46), le=2**46)], ...],
    Field(min_length=COLUMNS, max_length=COLUMNS),
]
ClassNames = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=MAX_NAME)]],
    Field(max_length=MAX_CLASSES),
]
Scalar = bool | int | float | Annotated[str, Field(max_length=MAX_NAME)] | None


def _checked_site_name(name: str) -> str:
    if flaw := flaw_in_site_name(name):
        raise ValueError(flaw)
    return name


SiteName = Annotated[str, AfterValidator(_checked_site_name)]


class Problem(StrEnum):
    """All that a site says about a failure. The details stay in its own log."""

    CONFIG = "its node config needs `site`, `data` and `state`, and a valid site name"
    DATA = "its data cannot be read; see its log, or run `fedrnc check` there"
    QUESTION = "its operator has a question on its data to answer, in `fedrnc check`"
    IMAGES_GONE = "all images of one of its tasks are gone"
    CLASSES = "its operator has yet to confirm its class names, with `fedrnc confirm`"
    DEVICE = "it lacks the device that the settings name"
    MODEL = "it cannot load the same pretrained model as the server; see its log"
    STATE_LOST = "its stored state is missing or too old; restore it from a copy"
    STATE_DAMAGED = "its stored state is damaged; restore it from a copy"
    STATE_AHEAD = "its stored state is ahead of the server's checkpoint"
    DISK_FULL = "its disk is full"
    CACHE_FULL = "the disk of its cache is full; its log names the path"
    READ_ONLY = "it may not write to its state folder"
    DIVERGED = "its training diverged; lower train.lr, in a new run"
    UNSUITED = "the method and its settings do not suit its data; see its log"
    RECORDS = "it was sent other records or shapes than the method declares"
    TOO_MANY = "the method would remember more samples than buffer.size"
    OVERFLOW = "its values are not finite, or too large for a secure sum"
    KEYS = "a secure sum needs its provisioned keys; see its log, or use `fedrnc site`"
    STRANGER = "another site's keys for the secure sum are not authentic; see its log"
    PROTOCOL = "it refuses this step of the secure sum; see its log"
    CODE = "it has not approved this code; its operator can, with `fedrnc approve`"
    TASK = "it runs no such kind of task"
    POLICY_FILE = "its policy file cannot be read; see its log"
    POLICY_METHOD = "its policy does not allow this method"
    POLICY_BACKBONE = "its policy does not list this model.name (backbones)"
    POLICY_PATH = "the settings name a path at the site, which its policy does not list"
    POLICY_COLUMN = "its policy does not list this data.label-column or file-column"
    POLICY_SAMPLES = "its policy wants more samples behind a record (min-samples)"
    POLICY_SECURE = (
        "its policy requires privacy.secure-sum=true, which takes two sites and a "
        "method that only adds up; `secure-sum = false` there allows single replies"
    )
    POLICY_PEERS = "its policy requires more peers in a secure sum (min-peers)"
    POLICY_NOISE = "its policy requires a privacy.epsilon within its budget"
    POLICY_BLUR = "its policy requires privacy.blur=true"
    POLICY_DROP = "its policy has a budget, so only the site itself may drop a class"
    POLICY_IMAGES = "its policy does not allow images to be rebuilt"
    POLICY_GENERATORS = "its policy does not allow generators or generated images"
    POLICY_MODEL = "its policy does not let other sites have its model (share-model)"
    BUDGET_SPENT = "its privacy budget is spent, or too little of it is left"
    BUDGET_AT_STAKE = (
        "it has only replied under a budget, which a comparison would void"
    )
    APP = "it cannot load the app; see its log"
    OTHER = "its step failed; see its log"

    @property
    def is_refusal(self) -> bool:
        """Whether the site has decided against the run, so that waiting is no use."""
        return self.name.startswith(("CODE", "TASK", "POLICY", "BUDGET"))


class Silence(StrEnum):
    """Why no reply came. These say nothing about the site itself."""

    LATE = "it did not reply in time (federation.deadline)"
    BUSY = "it is still busy with an earlier message"
    GONE = "it is not connected"
    LOST = "its message or its reply was lost"
    DIED = "its process died; see its log"


class Strict(BaseModel):
    """The base of messages: frozen, with no unknown field or non-finite number."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Request(Strict):
    """What every message from the server says of its run."""

    settings: Settings
    folder: Path  # the run's folder, where simulated sites keep their files
    run: str = Field(pattern=r"^[\w-]+$")
    own_sites: list[SiteName] = []  # the simulated sites in data.sites
    pretrained: Pretrained | None = None

    @property
    def architecture(self) -> Architecture:
        return Architecture.of(self.settings, self.pretrained)


class JoinRequest(Request):
    """The server asks a node who it is."""

    members: str = ""  # the authority's signed list of sites, as JSON


class TrainRequest(Request):
    """The server asks a site for one step."""

    fit_number: int = 0  # how often the run has started over
    step: int  # rises by one with every round
    last_step: int  # the last one whose reply the server took from this site
    task: int  # the federation's task, from 0
    due: int  # how many of its own tasks the site should have begun
    phase: str
    round: int  # within the phase, from 0
    classes: list[str]
    sigma: float = Field(default=0, ge=0)  # of a budget's noise, in units of a bound
    masking: Masking | None = None
    summands: int = Field(default=1, ge=1)  # the sites among which a reply is hidden
    baselines: list[int] = Field(default=[], max_length=MAX_BASELINES)  # as it closes

    @property
    def place(self) -> tuple[int, int]:
        """The fit and the step, which order a run's rounds."""
        return self.fit_number, self.step


class SecureSumRequest(Request):
    """The server asks a site to help with one secure sum, and to prepare the next."""

    confirm: Survivors | None = None
    unmask: Survivors | None = None
    invitation: Invitation | None = None


class Runtime(Strict):
    """A node says how many nodes Flower simulates: 0 in a deployment."""

    simulated: Count


class TaskInfo(Strict):
    """All that the server is told about one task of a site."""

    classes: ClassNames
    samples: Count = Field(le=MAX_SAMPLES)
    wrong: Count | None = None  # how many labels are wrong, where that is known
    hidden: ClassNames = []  # told only when the method is the oracle

    def rounded(self) -> "TaskInfo":
        """Return a copy whose number of samples is raised to a power of two."""
        samples = 1 << max(self.samples - 1, 0).bit_length()
        return self.model_copy(update={"samples": min(samples, MAX_SAMPLES)})


class Hardware(Strict):
    """What a site computes on, and at which precision it makes any frozen features."""

    device: Device
    precision: Precision | None = None

    def __str__(self) -> str:
        return self.device + (f" in {self.precision}" if self.precision else "")


class JoinReply(Strict):
    """A site says who it is, and which tasks it has."""

    name: SiteName
    tasks: list[TaskInfo]
    recipe: dict[str, Scalar] = {}  # the settings behind a benchmark's shard
    problem: Problem | None = None  # why it cannot take part
    revision: str = Field(default="", max_length=32)  # random, and new after a change
    hardware: Hardware | None = None
    card: Card | None = None


class LabelCounts(Strict):
    """What became of all the labels that a site has seen, against the truth."""

    seen: Count = 0
    wrong: Count = 0
    caught: Count = 0  # wrong labels that were set aside or changed
    changed: Count = 0
    mended: Count = 0  # changed to the right label
    trusted: Count = 0
    trusted_right: Count = 0


class Doubts(Strict):
    """How many of a site's own samples stand where. None is in two counts."""

    changed: Count = 0  # by the method: the suspects
    set_aside: Count = 0  # by the method: those of no known class
    unnamed: Count = 0  # in a candidate for a class that nobody has named
    look: Count = 0  # kept by the method, but worth a look
    spot_checks: Count = 0  # not in doubt, but drawn for a person to check
    unlabelled: Count = 0
    decided: Count = 0  # by a person
    excluded: Count = 0  # by a person, or with their class


class Checks(Strict):
    """Where a site's spot check stands, as a task closes."""

    checked: Count = 0  # labels of the random sample that a person has decided on
    asked: Count = 0  # and those that wait for one
    untold: Count = 0  # 1 if its labels can tell nothing of the model


class Habits(Strict):
    """What is amiss with a site's labels as a whole, as a task closes."""

    mostly_doubted: bool = False
    misfiled: list[tuple[Count, Count]] = Field(default=[], max_length=MAX_MISFILED)

    def sentences(self, site: str, classes: list[str]) -> list[str]:
        """Describe the habits as warnings for the user.

        Each pair in `misfiled` is a class, and the label that it lies under.
        """
        if self.mostly_doubted:
            return [
                f"The labels at {site} are mostly doubted, or hardly better than "
                "chance; check how they were made and read."
            ]
        return [
            f"The site {site} seems to file {classes[meant]!r} as {classes[label]!r}; "
            "its review shows the images."
            for meant, label in self.misfiled
        ]


class Comparison(Strict):
    """How a new model differs from an earlier one. See maths.paired.tally.

    `shared` has only the images and classes that the earlier one had. So a loss there
    cannot hide behind a new class, or behind new images that are filed wrongly.
    """

    whole: list[tuple[Count, Count, Count, Count]] = []  # by class
    shared: list[tuple[Count, Count, Count, Count]] = []
    deleted: Count = 0  # sites at which an image that shaped the earlier one has gone
    unable: Count = 0  # sites that shaped it, and have no record of how


class Summary(Strict):
    """The numbers that go with every reply."""

    samples: Count = 0  # trained on: the reply's weight in the average
    loss: float | None = None
    work: Count = 0  # images passed forward and back
    labels: LabelCounts | None = None
    held_out: list[tuple[Count, Count]] = []  # by label: predicted, of how many tested
    tally: list[TallyRow] = []  # by true class; see maths.intervals
    checks: Checks | None = None
    confusions: list[tuple[Count, Count, Count]] = Field(
        default=[], max_length=MAX_CONFUSIONS
    )
    doubts: Doubts | None = None
    habits: Habits | None = None
    amiss: Count = 0  # sites with such habits, which is all that a secure sum tells
    comparisons: list[Comparison] = Field(default=[], max_length=MAX_BASELINES)
    erased: Count = 0  # sites at which `fedrnc forget` has erased what shaped a model
    lost: list[Count] = []  # as a task closes: classes of which it trusts hardly any


@dataclass(frozen=True)
class Reply:
    """A site's answer to a request: `records` maps names to dictionaries of arrays."""

    records: Records = field(default_factory=dict)
    summary: Summary = field(default_factory=Summary)
    site: str = ""  # filled in by the server


class SiteError(Exception):
    """A failure at a site that the server may be told about."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.value)
        self.problem = problem


class NoAnswerError(Exception):
    """A reply is missing or unusable. The text says why, and `cause` is its code."""

    def __init__(self, text: str, cause: Problem | Silence | None = None) -> None:
        super().__init__(text)
        self.cause = cause

    @property
    def is_refusal(self) -> bool:
        """Whether the site has decided against the run, so that waiting is no use."""
        return isinstance(self.cause, Problem) and self.cause.is_refusal


def problem_of(error: Exception, otherwise: Problem) -> Problem:
    """Choose what the server is told: the error's own problem, or else `otherwise`."""
    if isinstance(error, SiteError):
        return error.problem
    if isinstance(error, QuestionError):
        return Problem.QUESTION
    if not (full := full_disk_in(error)):
        return otherwise
    in_cache = Path(str(full.filename)).is_relative_to(cache_folder())
    return Problem.CACHE_FULL if in_cache else Problem.DISK_FULL


@contextmanager
def failing_as(problem: Problem) -> Iterator[None]:
    """Turn a bad file or setting, whose message may name a path, into a problem."""
    try:
        yield
    except (UserError, OSError) as error:
        raise SiteError(problem_of(error, problem)) from error
