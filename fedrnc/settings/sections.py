"""The settings that belong to no method. docs/meanings.toml describes them."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PositiveInt,
    field_validator,
    model_validator,
)

from fedrnc.base.names import MAX_NAME, joined_sites, listed, sites_in

DEFAULT_CLIENTS = 3
DELTA = 1e-5
HOLD_OUT = 0.1
MAX_CANDIDATES = 16  # in one comparison
BUILT_IN = (
    "cnn",
    "cnn-gn",
    "lenet",
    "resnet18",
    "resnet18-gn",
    "resnet34",
    "resnet34-gn",
)

Rate = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Epsilon = Annotated[float, Field(ge=1e-3, le=1e9)]
Delta = Annotated[float, Field(ge=1e-15, le=0.1)]
Bits = int | str  # "auto", a depth, "BLACK..WHITE", or the mark of an earlier format
Crop = Fraction | Literal["whole"]
Precision = Literal["float32", "bfloat16", "int8"]
DataName = Literal[
    "digits",
    "mnist",
    "emnist",
    "emnist-bymerge",
    "emnist-letters",
    "cifar10",
    "cifar100",
    "tiny-imagenet",
]


class Section(BaseModel):
    """A frozen group of settings, whose keys are spelled with hyphens."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=lambda name: name.lower().replace("_", "-"),
        serialize_by_alias=True,
    )


def ends_of(bits: Bits) -> tuple[float, float] | None:
    """Return the values that are black and white, if `data.bits` names them."""
    with suppress(ValueError):
        black, white = map(float, str(bits).split(".."))
        if black < white and math.isfinite(white - black):
            return black, white
    return None


class Frame(NamedTuple):
    """How a picture of any shape becomes an array of (size, size, 3).

    `crop` is the central share of the shorter side. 0 stretches all of the picture,
    and "whole" keeps all of it in its own proportions.
    """

    size: int
    crop: Crop = 0.0
    bits: Bits = "auto"  # what is white, in an image of over 8 bits


class Data(Section):
    """Says where the images come from, and how they are read."""

    name: DataName | None = None
    path: Path | None = None
    sites: Path | None = None
    test: Path | None = None
    clean: Path | None = None
    downloads: Path | None = None
    size: int = Field(default=32, ge=16, le=512)
    crop: Crop = 0.0
    bits: Bits = "auto"
    label_column: str = ""
    file_column: str = ""
    hold_out: float | None = Field(default=None, ge=0, le=0.5)
    case_sensitive: bool = False

    @property
    def frame(self) -> Frame:
        return Frame(self.size, self.crop, self.bits)

    @field_validator("crop", mode="before")
    @classmethod
    def _framing(cls, value: Any) -> Any:
        with suppress(TypeError, ValueError):
            if value == "whole" or float(value) == 0 or 0.25 <= float(value) <= 1:
                return value
        raise ValueError("data.crop: it must be whole, 0 to stretch, or from 0.25 to 1")

    @field_validator("bits", mode="before")
    @classmethod
    def _scale(cls, value: Any) -> Any:
        if (text := str(value).strip()) in map(str, range(8, 33)):
            return int(text)
        if ends_of(text) or re.fullmatch(r"auto|format-1|format-2:(auto|\d+)", text):
            return text
        raise ValueError(
            "data.bits: it must be auto, a depth from 8 to 32, or the values that are "
            "black and white, as in -1000..400"
        )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.sites and (self.path or self.name):
            raise ValueError(
                "data.sites: data.name or data.path names a benchmark too; leave that "
                "out, and use the preset photos"
            )
        return self


class Classes(Section):
    """The operator's changes to the sites' own class names."""

    rename: list[tuple[str, str]] = []
    drop: list[str] = []

    @field_validator("drop", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        return listed(value) if isinstance(value, str | int | list) else value

    @field_validator("rename", mode="before")
    @classmethod
    def _pairs(cls, value: Any) -> Any:
        """Parse `OLD=NEW,OLD=NEW`, a list of such pairs, or a table."""
        if isinstance(value, dict):
            value = [*value.items()]
        elif not isinstance(value, list):
            value = listed(str(value))
        pairs = [p if isinstance(p, list | tuple) else str(p).split("=") for p in value]
        for pair in pairs:
            if len(pair) != 2 or len(listed([*pair])) != 2:
                raise ValueError(
                    f"classes.rename: {'='.join(map(str, pair))!r} is not OLD=NEW; "
                    "separate several pairs by commas"
                )
            if len(str(pair[1])) > MAX_NAME:
                raise ValueError(f"classes.rename: a name has over {MAX_NAME} letters")
        return [listed([*pair]) for pair in pairs]


class Split(Section):
    """Says how a benchmark is split among sites and tasks.

    What is left open here is fitted to the data.
    """

    visible: int | None = Field(default=None, ge=2)
    hidden: PositiveInt | None = None
    samples: PositiveInt | None = None
    alpha: Positive | None = None
    class_share: Share = 1
    revisit: bool = False
    rare: int = Field(default=0, ge=0)
    by: str | None = Field(default=None, min_length=1)


class Noise(Section):
    """Says how a benchmark's labels are made wrong."""

    kind: Literal["stlm", "lookalike", "confusion", "file", "client"] = "stlm"
    rate: Rate = 0.4
    max_rate: Rate | None = None
    client_share: Fraction = 0.5
    min_rate: Fraction = 0.3
    table: Path | None = None
    column: str = Field(default="label", min_length=1)

    @property
    def highest_rate(self) -> float:
        """The highest noise rate. Each task's is drawn between `rate` and this."""
        return self.rate if self.max_rate is None else self.max_rate

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.highest_rate < self.rate:
            raise ValueError(
                f"noise.max-rate: {self.max_rate} is below noise.rate ({self.rate}); "
                "set noise.rate to the low end of the range"
            )
        if self.kind == "lookalike" and self.highest_rate >= 0.5:
            raise ValueError(
                "noise.rate: with lookalike noise it must be below 0.5, or a label "
                "would mostly mean the other class"
            )
        return self


MAX_GRID = 32


class Model(Section):
    name: str = "cnn"
    frozen: bool | None = None  # unset, a pretrained backbone is
    size: int | None = Field(default=None, ge=16, le=1024)
    revision: str | None = Field(default=None, pattern=r"^\w[\w.-]*$")
    precision: Precision | Literal["auto"] = "auto"
    patch_means: bool = False
    adapt: int = Field(default=0, ge=0)
    grid: int = Field(default=16, ge=1, le=MAX_GRID)

    @property
    def pretrained(self) -> bool:
        """Whether the name is a folder or a Hugging Face model, and not built in."""
        return self.name not in BUILT_IN

    @property
    def fixed(self) -> bool:
        """Whether the backbone is frozen, with the default filled in."""
        return self.pretrained and self.frozen is not False

    @model_validator(mode="after")
    def _known(self) -> Self:
        if self.pretrained and "/" not in self.name:
            raise ValueError(
                f"model.name: {self.name!r} is unknown; use {', '.join(BUILT_IN)}, a "
                "folder, or a name on Hugging Face such as facebook/dinov2-small"
            )
        if self.revision and (not self.pretrained or Path(self.name).is_absolute()):
            raise ValueError("model.revision: it is for a model named on Hugging Face")
        if self.frozen and not self.pretrained:
            raise ValueError(
                f"model.frozen: {self.name} starts from random weights; name a "
                "pretrained model, such as facebook/dinov2-small"
            )
        if self.adapt and not self.fixed:
            raise ValueError("model.adapt: it is for a frozen DINOv2; set it to 0")
        return self


class Train(Section):
    rounds: PositiveInt = 12
    epochs: PositiveInt = 1
    batch_size: PositiveInt = 32
    lr: Positive = 0.02
    momentum: Rate = 0.9
    weight_decay: float = Field(default=5e-4, ge=0)
    shift: int = Field(default=2, ge=0)
    flip: bool = False
    logit_adjust: bool = False
    mixed_precision: bool = True


class Buffer(Section):
    size: int = Field(default=300, ge=0)


class Federation(Section):
    """Says who takes part in a round, and how long the server waits for them."""

    per_round: PositiveInt | None = None
    batch: PositiveInt = 20
    quorum: Share | None = None  # unset, all sites on own data, and else half
    deadline: Positive = 3600
    patience: float | None = Field(default=None, ge=0)
    without: str = ""
    forget: str = ""
    max_share: Share = 1

    @field_validator("without", "forget", mode="before")
    @classmethod
    def _joined(cls, value: Any) -> Any:
        return joined_sites(listed(value)) if isinstance(value, list | int) else value

    @property
    def removed(self) -> set[str]:
        """The site names in `without`."""
        return {*sites_in(self.without)}

    @property
    def forgotten(self) -> set[str]:
        """The site names in `forget`."""
        return {*sites_in(self.forget)}


class Privacy(Section):
    """Says what hides a site's replies. docs/privacy.md has what each achieves."""

    secure_sum: bool | None = None  # see runs.secure_default
    epsilon: Epsilon | None = None
    delta: Delta = DELTA
    blur: bool = True


class Simulation(Section):
    workers: PositiveInt | None = None
    gpu_share: Fraction | None = None


class Trial(Section):
    """Marks a run as one candidate's in `fedrnc compare`. It then makes no model."""

    of: str | None = Field(default=None, pattern=r"^[0-9a-f]{16}$")  # the comparison
    number: int = Field(default=0, ge=0, lt=MAX_CANDIDATES)


class Settings(Section):
    """All of a run's settings. Each further section is a method's, checked by it."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, dict[str, JsonValue]] = Field(init=False)

    method: str = "fedrnc"
    seed: int = Field(default=0, ge=0)
    clients: PositiveInt | None = None
    tasks: PositiveInt | None = None
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    threads: PositiveInt = 1
    data: Data = Data()
    classes: Classes = Classes()
    split: Split = Split()
    noise: Noise = Noise()
    model: Model = Model()
    train: Train = Train()
    buffer: Buffer = Buffer()
    plugin: dict[str, JsonValue] = {}
    federation: Federation = Federation()
    privacy: Privacy = Privacy()
    simulation: Simulation = Simulation()
    trial: Trial = Trial()

    @property
    def has_plugin(self) -> bool:
        """Whether `method` names a user's own class, by its import path."""
        return ":" in self.method

    def hold_out(self, *, refits: bool) -> float:
        """The share of own images to test on. A budget does not cover such a test.

        A method that refits tests on its folds, and so needs none.
        """
        if self.data.test or self.privacy.epsilon:
            return 0
        usual = 0 if refits else HOLD_OUT
        return usual if self.data.hold_out is None else self.data.hold_out

    @property
    def min_samples(self) -> int:
        """The fewest of a site's own images behind a record, whatever the method."""
        return int(self.section("fedrnc").get("min-samples", 1))

    def section(self, name: str) -> dict[str, Any]:
        """The values of a method's section, or of `plugin`, by their keys."""
        if name == "plugin":
            return self.plugin
        return self.__pydantic_extra__.get(name, {})

    @model_validator(mode="after")
    def _partition(self) -> Self:
        by_client = self.noise.kind == "client"
        if by_client and (self.tasks or 1) > 1 and not self.data.sites:
            raise ValueError("tasks: client noise is for one task; set tasks=1")
        if self.split.by and self.noise.kind != "file":
            raise ValueError(
                "split.by: it names a column of noise.table; set noise.kind=file too"
            )
        if self.split.by and (self.tasks or 1) > 1:
            raise ValueError("tasks: split.by gives each site one task; set tasks=1")
        if self.split.class_share < 1 and not (by_client and self.split.alpha):
            raise ValueError(
                "split.class-share: set noise.kind=client and split.alpha with it"
            )
        return self
