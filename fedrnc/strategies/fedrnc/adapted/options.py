"""The method's own settings. Those of `fedrnc-sums` rule its first fit."""

from pydantic import Field

from fedrnc.settings.sections import Settings
from fedrnc.strategies.fedrnc.sums.options import SumsOptions
from fedrnc.strategies.interface.spec import Options


class AdaptedOptions(Options):
    rounds: int = Field(default=20, ge=1, le=1000)
    """The rounds of federated averaging that train the adapter."""
    epochs: float = Field(default=6, gt=0, le=1000)
    """How often each image is shown, in all those rounds together."""
    lr: float = Field(default=0.0015, gt=0, le=1)
    """Adam's highest learning rate."""
    momentum: float = Field(default=0.6, ge=0, lt=1)
    """The share of the server's last step that it takes again (Hsu et al., 2019)."""
    rank: int = Field(default=16, ge=1, le=64)
    """The rank of the change to each linear layer."""


def objection(
    options: AdaptedOptions, settings: Settings, own_data: bool
) -> str | None:
    """Say why these settings leave nothing to adapt, if they do."""
    if not settings.model.adapt:
        return "model.adapt: fedrnc-adapted needs it; use the preset photos-adapted"
    if not SumsOptions.model_validate(settings.section("fedrnc-sums")).rounds["final"]:
        return "fedrnc-sums.exchanges: fedrnc-adapted needs at least 8"
    return None
