"""What lies beside a model: its run's settings, and the states of its sites."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fedrnc.base.names import abridged
from fedrnc.model_store.store import ModelStore
from fedrnc.predict import Model
from fedrnc.runs.checkpoint import stored_state
from fedrnc.settings.sections import Settings
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.state import STATE

ALL = "whether these images were trained on"


@dataclass
class Origin:
    """The run that made a model, as far as this machine has it."""

    settings: Settings | None = None
    sites: list[StateFolders] = field(default_factory=list)
    cannot_tell: list[str] = field(default_factory=list)  # each completes those words

    @classmethod
    def of(cls, model: Model) -> Self:
        """Look around the path that the model was opened from."""
        path, run = model._path.resolve(), model._run  # an early model names no run
        for folder in [path, path / run] if path.is_dir() else path.parents[:2]:
            if found := cls._of_run(folder, run) or cls._of_site(folder, run):
                models = ModelStore(folder).catalogue().models
                if found.sites and any(m.number > (model.number or 0) for m in models):
                    found.cannot_tell.append(
                        "whether any is like a training image that was deleted before "
                        "a later model was made"
                    )
                return found
        why = "since the model's run is not at hand; give its folder, or a site's state"
        return cls(cannot_tell=[f"{ALL}, {why}"])

    @classmethod
    def _of_run(cls, folder: Path, run: str) -> Self | None:
        if not (state := stored_state(folder)) or run not in ("", state.run):
            return None
        found = cls(state.settings)
        if not state.own_data:
            found.cannot_tell.append(f"{ALL}, since a benchmark keeps no files")
        elif not state.simulated:
            found.cannot_tell.append(
                f"{ALL}, since the server knows no site's images; evaluate at the sites"
            )
        else:
            homes = [folder / "sites" / name for name in sorted(state.members)]
            found.sites = [StateFolders(h, h) for h in homes if (h / STATE).exists()]
            if lost := [home.name for home in homes if not (home / STATE).exists()]:
                found.cannot_tell.append(
                    f"{ALL} at {abridged(lost)}, for want of a state"
                )
        return found

    @classmethod
    def _of_site(cls, folder: Path, run: str) -> Self | None:
        if not (folder / STATE).exists():
            return None
        state, plan = (folders := StateFolders.find(folder)).load()
        if not state or run not in ("", state.header.run):
            return None
        if not plan:
            return cls(cannot_tell=[f"{ALL}, since a benchmark keeps no files"])
        others = f"{ALL} at other sites than {state.header.site}"
        return cls(plan.outline.settings, [folders], [others])
