"""A request for a run, and the rules for starting or resuming it in its folder."""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from fedrnc.base.cores import count_cores
from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.shards import site_name
from fedrnc.data_prep.benchmark.split import owners_of, write_shards
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.learning import backbones
from fedrnc.runs import presets
from fedrnc.runs.checkpoint import (
    CHECKPOINT,
    Checkpoint,
    stored_state,
)
from fedrnc.runs.data_kinds import data_kind_of
from fedrnc.runs.forget import forget_sites, still_forgotten
from fedrnc.runs.lifecycle import lifecycle_of
from fedrnc.runs.plugins import plugin_folders
from fedrnc.runs.removals import follow_removals, warn_of_removals
from fedrnc.runs.resume import (
    check_without,
    counts_clients,
    refuse_changes,
    stored_values,
)
from fedrnc.runs.scan import scan_sites
from fedrnc.runs.secure_default import follow_secure_sum, with_secure_default
from fedrnc.runs.state import RunState
from fedrnc.settings.architecture import Architecture, Pretrained
from fedrnc.settings.sections import DEFAULT_CLIENTS, Federation, Settings
from fedrnc.settings.values import (
    Values,
    absolute_paths,
    read_source,
    read_values,
    values_of,
)
from fedrnc.storage import PARTIAL, sync_folder, write_atomically
from fedrnc.storage.migrations.settings import keeping_marks, refuse_retired
from fedrnc.strategies.checks import build_settings, check_benchmark, check_method
from fedrnc.strategies.plugin_checks import check_hooks, check_plugin_keys

LOCK = ".lock"
STARTING = ".starting"  # marks a simulation whose data is yet to be split or scanned


def default_folder(source: str | None) -> Path:
    """A new folder in runs/, named for the preset or file and the time."""
    return Path(
        "runs", f"{Path(source or 'run').stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    )


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other runs and sweeps out of a folder."""
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=5)
    except Timeout as error:
        raise UserError(f"--out: a run is still going in {folder}") from error
    with lock:
        yield


class Job(BaseModel):
    """The settings that were asked for, and the folder to run them in."""

    values: Values  # only those that were asked for, beyond the preset's
    out: Path
    resume: bool = False
    gated: bool = (
        False  # whether a model that is worse than the one in use is kept aside
    )
    excused: list[str] = []  # sites that are away, and that the run need not wait for
    scanned: bool = False  # whether the launcher has just scanned the simulated sites
    preset: str | None = None
    fallback: str | None = None  # the preset if none is named, and the data is not own

    @classmethod
    def asking(
        cls, source: str | None, values: Values, out: Path | None, resume: bool
    ) -> Self:
        """Make a job from a preset or a TOML file, if any, and values over it."""
        preset, written = read_source(source)
        out = out or default_folder(source)
        return cls(values=written | values, out=out, resume=resume, preset=preset)

    @classmethod
    def from_run_config(cls, config: Mapping[str, bool | int | float | str]) -> Self:
        """Make a job from Flower's run config.

        `fedrnc run` sends one JSON value; a plain `flwr run .` sets single keys.
        """
        given = {key: value for key, value in config.items() if value != ""}
        if "job" in given:
            job = cls.model_validate_json(str(given["job"]))
        else:
            resume = str(given.pop("resume", "")).lower() == "true"
            source = str(given.pop("preset", "")) or None
            out = Path(str(given.pop("out"))) if "out" in given else None
            job = cls.asking(source, {**given}, out, resume)
            job.fallback = "demo"
        return job.anchored()

    def anchored(self, base: Path | None = None) -> Self:
        """Return a copy with its paths made absolute, on this machine."""
        values = absolute_paths(self.values, base := base or Path.cwd())
        out = (base / self.out.expanduser()).resolve()
        return self.model_copy(update={"values": values, "out": out})

    def settings_in_simulation(self) -> Settings:
        """Build the settings that a simulated run would have, new or resumed."""
        return self._settings(self.stored(), simulated=True)

    def check(self, *, simulated: bool = True) -> Settings:
        """Refuse bad values, without a look at the data. A resumed run has its own."""
        if self.resume:
            self._check_folder()
        stored = self.stored()
        forgotten = still_forgotten(stored, self.values)
        return _checked(self._layers(stored, simulated) | forgotten)

    def check_stored(self, *, simulated: bool) -> None:
        """Refuse what the run in the folder forbids, without a change to it."""
        self._check_folder()
        if self.resume:
            state = self._reopen(simulated).state
            if leaving := state.settings.federation.forgotten & {*state.members}:
                lifecycle_of(state).check_forgetting(leaving)

    def federation(self) -> Federation:
        """Return the settings by which to wait for the nodes.

        The nodes then tell whether they are simulated.
        """
        return build_settings(self._layers(self.stored(), simulated=True)).federation

    def stored(self) -> Values:
        """The settings of the run that it resumes, if it does."""
        return stored_values(self.out) if self.resume else {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second run out of the folder."""
        self._check_folder()
        ours = not self.out.exists()
        self.out.mkdir(parents=True, exist_ok=True)
        with exclusive(self.out):
            try:
                yield
            finally:  # a run that never began leaves no folder behind
                if not self.resume and (self.out / STARTING).exists():
                    self._undo_start()
                if ours and {path.name for path in self.out.iterdir()} <= {LOCK}:
                    shutil.rmtree(self.out)

    def open(
        self,
        *,
        simulated: bool,
        nodes: int | None = None,
        split: Callable[[Settings, Path], None] = write_shards,
        note: Callable[[str, Findings], None] = lambda *_: None,
    ) -> Checkpoint:
        """Resume the run, or start it. A simulation's data is split or scanned here.

        `note` is told what was found in each site's folder.
        """
        self._check_folder()
        if self.resume:
            checkpoint = self._reopen(simulated)
            warn_of_removals(stored_state(self.out), checkpoint.state)
        else:
            settings = self._settings({}, simulated, nodes)
            refuse_retired(values_of(settings))
            state = RunState(
                settings=settings,
                simulated=simulated,
                pretrained=_backbone(settings),
            )
            if settings.has_plugin:
                check_plugin_keys(settings)
                check_hooks(settings, state.architecture)
            checkpoint = Checkpoint(state, {})
        settings = checkpoint.state.settings

        if nodes and nodes != settings.clients:
            raise UserError(
                f"clients: the run has {settings.clients}, but Flower started {nodes} "
                f'nodes; add --federation-config "num-supernodes={settings.clients}"'
            )
        if settings.data.test and not settings.data.test.is_dir():
            raise UserError(
                f"data.test: {settings.data.test} is not a folder; give one"
            )
        sites = _simulated_sites(settings) if simulated else []
        if simulated:
            check_benchmark(settings, own_data=bool(settings.data.sites))
            check_without(checkpoint.state, self.stored(), sites)
            checkpoint.state.remember_plugins(plugin_folders(settings.method))
        if simulated and not self.resume:
            self._begin(checkpoint)
        forget_sites(checkpoint, self.out, sites)
        if settings.data.sites:
            for found in () if self.scanned else scan_sites(checkpoint.state, self.out):
                note(*found)
        elif simulated and not (self.out / "data").exists():
            (self.out / "data").unlink(missing_ok=True)  # a link to deleted shards
            split(settings, self.out / "data")
        if simulated:
            checkpoint.save(self.out)
            (self.out / STARTING).unlink(missing_ok=True)
            sync_folder(self.out)
        return checkpoint

    def forget_at_once(self) -> None:
        """Without any site, check a deployed resume and do its `federation.forget`."""
        state = stored_state(self.out) if self.resume else None
        if state and not state.simulated:
            self.check_stored(simulated=False)
        if state and not state.simulated and self.values.get("federation.forget"):
            forget_sites(self._reopen(simulated=False), self.out, [])

    def _begin(self, checkpoint: Checkpoint) -> None:
        """Mark the run as starting, and save its first checkpoint.

        After a kill from here on, the run can be resumed, or started again.
        """
        if (self.out / STARTING).exists():
            self._undo_start()
        write_atomically(self.out / STARTING, b"")
        checkpoint.save(self.out)

    def _undo_start(self) -> None:
        for name in ("sites", "data", ".data.partial"):  # they hold only copies
            shutil.rmtree(self.out / name, ignore_errors=True)
        for name in (CHECKPOINT, STARTING):
            (self.out / name).unlink(missing_ok=True)

    def _reopen(self, simulated: bool) -> Checkpoint:
        checkpoint = Checkpoint.load(self.out)
        state = checkpoint.state
        if state.simulated != simulated:
            kind = "simulated; leave out" if state.simulated else "deployed; add"
            raise UserError(f"--resume: the run was {kind} --superlink NAME")
        stored = self.stored()
        before = state.settings
        state.configure(self._settings(stored, simulated))
        refuse_changes(stored, values_of(state.settings), simulated)
        follow_removals(state, named="federation.without" in self.values)
        lifecycle_of(state).follow_settings(before)
        follow_secure_sum(checkpoint, before, "privacy.secure-sum" in self.values)
        state.position.readmit()
        data_kind_of(state).resume()
        return checkpoint

    def _layers(self, stored: Values, simulated: bool) -> Values:
        if stored:
            asked = presets.for_resuming(self.preset) | self.values
            return stored | keeping_marks(stored, asked)
        if presets.is_own_data(read_values(self.preset) | self.values, simulated):
            return presets.for_own_data(self.preset, self.values)
        return read_values(self.preset or self.fallback) | self.values

    def _settings(
        self, stored: Values, simulated: bool, nodes: int | None = None
    ) -> Settings:
        values = self._layers(stored, simulated) | still_forgotten(stored, self.values)
        if sites := values.get("data.sites"):
            if not simulated:
                raise UserError(
                    "data.sites: deployed sites name their own; leave it out"
                )
            if self.out.is_relative_to(sites):
                raise UserError("--out: it lies inside data.sites; choose another")
            forgotten = build_settings(values).federation.forgotten
            values["clients"] = len(site_folders(Path(sites), forgotten)) or 1
        elif simulated and values.get("split.by") and not stored:
            values["clients"] = int(owners_of(_checked(values)).max()) + 1
        elif simulated and stored.get("split.by"):
            values["clients"] = stored["clients"]  # as counted then, over any preset's
        elif simulated:
            values["clients"] = values.get("clients") or nodes or DEFAULT_CLIENTS
        if simulated and values.get("federation.batch") is None:  # enough for all cores
            values["federation.batch"] = max(Federation().batch, 2 * count_cores())
        settings = _checked(values)
        if not settings.clients and counts_clients(settings.method):
            raise UserError(
                f"clients: {settings.method} visits each in turn; give their number"
            )
        return with_secure_default(settings, simulated)

    def _check_folder(self) -> None:
        has_run = (self.out / CHECKPOINT).exists()
        if self.resume and not has_run:
            raise UserError(f"--resume: {self.out} holds no run; name one with --out")
        if self.resume or (self.out / STARTING).exists():
            return
        if has_run:
            raise UserError(
                f"--out: {self.out} already holds a run; add --resume to continue it, "
                "or choose another folder"
            )
        files = {path.name for path in self.out.glob("[!.]*")}
        if self.out.is_file() or files - {CHECKPOINT + PARTIAL}:
            raise UserError(f"--out: {self.out} is not an empty folder; choose another")


class Jobs(BaseModel):
    """The cells of a sweep that share one start of Flower."""

    jobs: list[Job]
    at_once: int


def _checked(values: Values) -> Settings:
    settings = build_settings(values)
    check_method(settings, own_data=bool(settings.data.sites))
    return settings


def _simulated_sites(settings: Settings) -> list[str]:
    if settings.data.sites:
        return site_folders(settings.data.sites)
    return [site_name(partition) for partition in range(settings.clients or 0)]


def _backbone(settings: Settings) -> Pretrained | None:
    if not settings.model.pretrained:
        return None
    spec = backbones.pretrained.describe_backbone(settings)
    backbones.feature_pass.check_precision(Architecture.of(settings, spec))
    return spec
