"""The methods by name. Looking up one of ours does not import PyTorch."""

import pkgutil
from typing import TYPE_CHECKING

from fedrnc.base.errors import UserError
from fedrnc.settings.design import Design
from fedrnc.settings.sections import Settings

if TYPE_CHECKING:
    from fedrnc.strategies.interface.method import Method

LEARNERS = {
    "fedavg": "FedAvg",
    "fedprox": "FedProx",
    "ewc": "EWC",
    "replay": "Replay",
    "icarl": "ICaRL",
    "glfc": "GLFC",
    "refed": "ReFed",
    "oracle": "Oracle",
    "feddiv": "FedDiv",
    "fedfixer": "FedFixer",
    "fedclean": "FedClean",
    "fedcorr": "FedCorr",
}
DENOISERS = {"fedrnc": "FedRNC", "fedrnc-plus": "FedRNCPlus"}
WITH_MEMORY = {"replay", "icarl", "glfc", "refed"}  # a denoiser can be added to these
ONE_TASK = {"feddiv", "fedfixer", "fedclean", "fedcorr"}


def parts_of(method: str) -> list[str]:
    """Our names in lower case, and import paths as they are."""
    parts = (part.strip() for part in method.split("+"))
    return [part if is_plugin(part) else part.lower() for part in parts]


def is_plugin(part: str) -> bool:
    return ":" in part


def parse_method(method: str) -> tuple[str, str | None]:
    """Split `learner+denoiser`. A denoiser alone goes with `replay`."""
    match [(_role(part), part) for part in parts_of(method)]:
        case [("learner", learner)]:
            return learner, None
        case [("denoiser", denoiser)]:
            return "replay", denoiser
        case [("learner", learner), ("denoiser", denoiser)]:
            if learner not in WITH_MEMORY and not is_plugin(learner):
                raise UserError(
                    f"method: {denoiser} corrects the labels in a memory, which "
                    f"{learner} has no use for; use {denoiser} alone"
                )
            return learner, denoiser
    names = ", ".join([*DENOISERS, *LEARNERS])
    raise UserError(
        f"method: {method!r} is unknown; use one of {names}, LEARNER+DENOISER, or "
        "MODULE:CLASS for your own"
    )


def _role(part: str) -> str | None:
    if not is_plugin(part):
        return (
            "learner" if part in LEARNERS else "denoiser" if part in DENOISERS else None
        )
    from fedrnc.strategies.interface.method import Denoiser, Learner

    kind = _load(part)
    if not isinstance(kind, type) or not issubclass(kind, Learner | Denoiser):
        raise UserError(f"method: {part} is not a subclass of Learner or Denoiser")
    if lacking := sorted(kind.__abstractmethods__):
        raise UserError(f"method: {part} must define {' and '.join(lacking)}")
    return "learner" if issubclass(kind, Learner) else "denoiser"


def _load(part: str) -> type:
    ours = (LEARNERS | DENOISERS).get(part)
    folder = "one_task" if part in ONE_TASK else "continual"
    folder = "denoisers" if part in DENOISERS else folder
    path = f"{__package__}.{folder}.{part.replace('-', '_')}:{ours}" if ours else part
    try:
        kind: type = pkgutil.resolve_name(path)
    except Exception as error:
        if ours:
            raise
        raise UserError(
            f"method: {part} cannot be imported ({type(error).__name__}: {error}); "
            "write MODULE:CLASS, with MODULE.py in this folder or beside the settings"
        ) from error
    return kind


def sees_the_truth(settings: Settings) -> bool:
    return parts_of(settings.method) == ["oracle"]


def has_one_task(settings: Settings) -> bool:
    return parts_of(settings.method)[0] in ONE_TASK


def visits_each_client(method: str) -> bool:
    """Then the number of its rounds depends on `clients`."""
    return parts_of(method) == ["fedcorr"]


def check_tasks(settings: Settings, tasks: int) -> None:
    if tasks > 1 and has_one_task(settings):
        raise UserError(
            f"method: {settings.method} is for one task with fixed classes, and has no "
            "meaning over several; start a run with tasks=1, or use fedrnc-plus"
        )


def check_method(settings: Settings, *, own_data: bool) -> None:
    """Refuse a method that does not exist, or that does not suit the data."""
    learner, _ = parse_method(settings.method)
    if own_data and sees_the_truth(settings):
        raise UserError(
            "method: only a benchmark has the true labels that it needs; use another"
        )
    check_tasks(settings, settings.tasks or 1)
    if learner == "icarl" and settings.buffer.size == 0:
        raise UserError("buffer.size: icarl predicts by its exemplars; give it some")
    if own_data and learner == "glfc" and not settings.glfc.reveal_images:
        raise UserError(
            "method: glfc's server rebuilds one image of each class from every site's "
            "gradients; if all sites agree to that, set glfc.reveal-images=true"
        )


def build_method(settings: Settings, design: Design) -> "Method":
    learner, denoiser = parse_method(settings.method)
    method: Method = _load(learner)(settings, design)
    return _load(denoiser)(method) if denoiser else method
