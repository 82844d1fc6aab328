"""Find the models in a folder that a user names."""

import shlex
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.model_store.store import CATALOGUE, MODELS, ModelStore


def find_store(folder: Path) -> ModelStore | None:
    """Find a run's store, or a site's. A site's folder leads to its latest run."""
    if (store := ModelStore(folder)).exists():
        return store
    runs = [path.parents[1] for path in folder.glob(f"*/{MODELS}/{CATALOGUE}")]
    if not runs:
        return None
    store = ModelStore(max(runs, key=_last_step))
    if store.catalogue().run != store.run.name:
        raise UserError(
            f"{folder} is neither a run nor a site's state; name a folder in it, such "
            f"as {shlex.quote(str(store.run))}"
        )
    return store


def _last_step(run: Path) -> float:
    return max((path.stat().st_mtime for path in run.glob("state.*s")), default=0)
