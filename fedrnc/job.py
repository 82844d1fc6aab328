"""A request for a run, and the rules for starting or resuming it in its folder."""

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from fedrnc.config import Values, absolute_paths, build_settings, read_values, values_of
from fedrnc.errors import UserError
from fedrnc.settings import DEFAULT_CLIENTS, Settings
from fedrnc.strategies.catalogue import parse_method
from fedrnc.strategies.checkpoint import CHECKPOINT, Checkpoint, Progress

LOCK = ".lock"
MAY_CHANGE = {
    "device",
    "threads",
    "data.downloads",
    "federation.batch",
    "federation.deadline",
    "federation.patience",
    "federation.quorum",
    "federation.without",
    "simulation.workers",
    "simulation.gpu-share",
}


def default_folder(source: str | None) -> Path:
    return Path(
        "runs", f"{Path(source or 'run').stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    )


class Job(BaseModel):
    values: Values  # only those that were asked for
    out: Path
    resume: bool = False

    @classmethod
    def from_run_config(cls, config: Mapping[str, bool | int | float | str]) -> Self:
        """`fedrnc run` sends one JSON value; a plain `flwr run .` sets single keys."""
        given = {key: value for key, value in config.items() if value != ""}
        if "job" in given:
            job = cls.model_validate_json(str(given["job"]))
        else:
            resume = str(given.pop("resume", "")).lower() == "true"
            preset = str(given.pop("preset", "" if resume else "demo")) or None
            out = Path(str(given.pop("out", default_folder(preset))))
            job = cls(values=read_values(preset) | given, out=out, resume=resume)
        return job.anchored()

    def anchored(self) -> Self:
        """With its paths made absolute, on this machine."""
        values = absolute_paths(self.values, Path.cwd())
        out = self.out.expanduser().resolve()
        return self.model_copy(update={"values": values, "out": out})

    def check(self) -> Settings:
        """Refuse bad values, without a look at the folder or the data."""
        return _checked(self.values)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second run out of the folder."""
        self._check_folder()
        ours = not self.out.exists()
        self.out.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.out / LOCK).acquire(timeout=5)
        except Timeout as error:
            raise UserError(f"--out: a run is still going in {self.out}") from error
        try:
            with lock:
                yield
        finally:  # a run that never began leaves no folder behind
            if ours and {path.name for path in self.out.iterdir()} <= {LOCK}:
                shutil.rmtree(self.out)

    def open(self, *, simulated: bool, nodes: int | None = None) -> Checkpoint:
        """Resume the run, or start it. A simulation's data is split here."""
        self._check_folder()
        if self.resume:
            checkpoint = Checkpoint.load(self.out)
            stored = values_of(checkpoint.progress.settings)
            settings = checkpoint.progress.settings = _checked(stored | self.values)
            _refuse_changes(stored, values_of(settings), simulated)
        else:
            clients = self.values.get("clients") or nodes or DEFAULT_CLIENTS
            settings = _checked(
                self.values | ({"clients": clients} if simulated else {})
            )
            checkpoint = Checkpoint(Progress(settings=settings), {})

        if nodes and nodes != settings.clients:
            raise UserError(
                f"clients: the run has {settings.clients}, but Flower started {nodes} "
                f'nodes; add --federation-config "num-supernodes={settings.clients}"'
            )
        if settings.data.test and not settings.data.test.is_dir():
            raise UserError(
                f"data.test: {settings.data.test} is not a folder; give one"
            )
        if simulated and not (self.out / "data").exists():
            from fedrnc.data_prep.split import write_shards

            write_shards(settings, self.out / "data")
            checkpoint.save(self.out)
        return checkpoint

    def _check_folder(self) -> None:
        has_run = (self.out / CHECKPOINT).exists()
        if self.resume and not has_run:
            raise UserError(f"--resume: {self.out} holds no run; name one with --out")
        if not self.resume and has_run:
            raise UserError(
                f"--out: {self.out} already holds a run; add --resume to continue it, "
                "or choose another folder"
            )
        if not self.resume and (self.out.is_file() or any(self.out.glob("[!.]*"))):
            raise UserError(f"--out: {self.out} is not an empty folder; choose another")


def _checked(values: Values) -> Settings:
    settings = build_settings(values)
    parse_method(settings.method)
    return settings


def _refuse_changes(stored: Values, asked: Values, simulated: bool) -> None:
    free = MAY_CHANGE if simulated else MAY_CHANGE | {"clients"}
    for key, value in stored.items():
        if key not in free and asked[key] != value:
            raise UserError(
                f"{key}: the run began with {value!r} and cannot resume with "
                f"{asked[key]!r}; keep that value, or start a new run"
            )
