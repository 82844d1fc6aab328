"""The methods by name. Looking one up does not import PyTorch; building it does."""

import pkgutil
from typing import TYPE_CHECKING

from fedrnc.errors import UserError
from fedrnc.settings import Settings

if TYPE_CHECKING:
    from fedrnc.strategies.method import Method

LEARNERS = {"fedavg": "FedAvg", "replay": "Replay", "oracle": "Oracle"}
DENOISERS = {"fedrnc": "FedRNC"}
WITH_MEMORY = {"replay"}  # the learners that a denoiser can be added to
SEE_THE_TRUTH = {"oracle"}
NO_TRUTH = "method: only a benchmark has the true labels that it needs; use another"


def parse_method(method: str) -> tuple[str, str | None]:
    """Split `learner+denoiser`. A denoiser alone goes with `replay`."""
    match [part.strip() for part in method.lower().split("+")]:
        case [learner] if learner in LEARNERS:
            return learner, None
        case [denoiser] if denoiser in DENOISERS:
            return "replay", denoiser
        case [learner, denoiser] if learner in LEARNERS and denoiser in DENOISERS:
            if learner not in WITH_MEMORY:
                raise UserError(
                    f"method: {denoiser} corrects the labels in a memory, which "
                    f"{learner} has no use for; use {denoiser} alone"
                )
            return learner, denoiser
    names = ", ".join([*DENOISERS, *LEARNERS])
    raise UserError(f"method: {method!r} is unknown; use one of {names}")


def sees_the_truth(settings: Settings) -> bool:
    return parse_method(settings.method)[0] in SEE_THE_TRUTH


def build_method(settings: Settings) -> "Method":
    def load(name: str, catalogue: dict[str, str]) -> type:
        kind: type = pkgutil.resolve_name(f"{__package__}.{name}:{catalogue[name]}")
        return kind

    learner, denoiser = parse_method(settings.method)
    method: Method = load(learner, LEARNERS)(settings)
    if denoiser:
        method = load(denoiser, DENOISERS)(method)
    return method
