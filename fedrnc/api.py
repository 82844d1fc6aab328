"""`fedrnc.run`: what the command `fedrnc run` does, from Python."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrnc.base.errors import UserError
from fedrnc.launch.monitor import Monitor
from fedrnc.runs.job import Job
from fedrnc.settings.values import spelled_keys

if TYPE_CHECKING:
    from fedrnc.predict import Model


@dataclass(frozen=True)
class RunResult:
    """The main figures of a finished run, in percent, and all of its `result.json`."""

    folder: Path
    accuracy: float | None
    interval: tuple[float, float] | None
    forgetting: float | None
    classes: list[str]
    class_accuracy: dict[str, float] = field(repr=False)
    warnings: list[str]
    weights_sha256: str = field(repr=False)
    details: dict[str, Any] = field(repr=False)

    def model(self, *, device: str = "auto") -> "Model":
        """Open the trained model, if the run's folder is on this machine."""
        from fedrnc.predict import Model

        return Model(self.folder, device=device)


def run(
    preset: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    *,
    superlink: str | None = None,
) -> RunResult:
    """Train a federation, or resume the one in `out`. A failure is a `UserError`.

    `preset` may also be a TOML file, and `settings` go over its values by dotted key.
    Flower runs in processes of its own, which end when this returns or is interrupted.
    """
    if resume and out is None:
        raise UserError("resume: name the run's folder as `out`")
    source = None if preset is None else fspath(preset)
    values = {
        key: fspath(value) if isinstance(value, PathLike) else value
        for key, value in spelled_keys(settings or {}).items()
    }
    job = Job.asking(source, values, Path(out) if out else None, resume)
    monitor = Monitor(job, source, superlink)
    result = monitor.follow()
    same = ("accuracy", "forgetting", "classes", "warnings", "weights_sha256")
    return RunResult(
        folder=monitor.folder or job.out,
        interval=result["interval"] and tuple(result["interval"]),
        class_accuracy=result["per_task"][-1]["class_accuracy"],
        details=result,
        **{key: result[key] for key in same},
    )
