"""What a network looks like, so that the server and every site build the same one."""

from typing import Literal, Self

from pydantic import BaseModel, Field

from fedrnc.settings.sections import MAX_GRID, Precision, Settings

FEATURE_LENGTH = 10  # from any pretrained backbone, so that one learning rate suits all
Device = Literal["cpu", "cuda", "mps"]


class Pretrained(BaseModel, frozen=True):
    """A Hugging Face image model, without its weights."""

    config: str  # as JSON
    size: int  # images are resized to this
    mean: tuple[float, ...]  # by channel, of pixels from 0 to 1
    std: tuple[float, ...]
    pooled: bool  # false if it has a pooler that was never trained
    width: int  # of a feature
    digest: str  # of its files and `size`
    revision: str | None = Field(default=None, pattern=r"^[0-9a-f]{40}$")  # on the Hub
    bgr: bool = False  # whether it takes blue first
    format_1: bool = False  # only a migration sets it, for features as they were then
    patch_means: bool = False  # whether two blocks' mean patches follow the class token
    framed: int | None = None  # `data.size`, if it takes pictures of any proportions
    trunk: int = 0  # the blocks before those that may be adapted
    grid: int = Field(default=0, ge=0, le=MAX_GRID)  # the side of their pooled patches

    @property
    def parts(self) -> int:
        """The number of parts in a feature, all of one width and one length."""
        return 3 if self.patch_means else 1

    @property
    def token(self) -> int:
        """The width of one token."""
        return self.width // self.parts

    @property
    def outputs(self) -> int:
        """How many values a frozen pass gives for an image.

        With a `grid`, the trunk's class token and pooled patches follow the feature.
        """
        return self.width + (1 + self.grid**2) * self.token * bool(self.grid)

    @property
    def dtype(self) -> str:
        """The type in which those values are kept."""
        return "float16" if self.grid else "float32"


class Architecture(BaseModel, frozen=True):
    model: str
    size: int
    pretrained: Pretrained | None = None
    frozen: bool = False  # then the network is a head alone, over cached features
    precision: Precision | Literal["auto"] = "float32"  # of those features

    @property
    def tuned(self) -> bool:
        """Whether a pretrained backbone is trained on, so that its weights travel."""
        return bool(self.pretrained) and not self.frozen

    @classmethod
    def of(cls, settings: Settings, pretrained: Pretrained | None = None) -> Self:
        return cls(
            model=settings.model.name,
            size=settings.data.size,
            pretrained=pretrained,
            frozen=bool(pretrained) and settings.model.frozen is not False,
            precision=settings.model.precision,
        )
