"""Find the models in a folder that a user names."""

import shlex
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.model_store.store import CATALOGUE, MODELS, ModelStore


def find_store(folder: Path) -> ModelStore | None:
    """Find a run's store, or a site's.

    A site's folder leads to the run that its operator holds to, or has chosen a model
    of, and else to the one that last brought a model.
    """
    if (store := ModelStore(folder)).exists():
        return store
    if not (stores := stores_in(folder)):
        return None
    store = max(stores, key=_rank)
    if store.catalogue().run != store.run.name:
        raise UserError(
            f"{folder} is neither a run nor a site's state; name a folder in it, such "
            f"as {shlex.quote(str(store.run))}"
        )
    return store


def stores_in(state: Path) -> list[ModelStore]:
    """List the stores of a site's runs, oldest first."""
    paths = sorted(state.glob(f"*/{MODELS}/{CATALOGUE}"))
    return [ModelStore(path.parents[1]) for path in paths]


def hold(state: Path, run: str | None) -> None:
    """Hold a site to this run's models, or with None to no run's."""
    for store in sorted(stores_in(state), key=lambda one: one.run.name != run):
        with store.changing() as catalogue:
            catalogue.held = store.run.name == run


def remark_on_runs(folder: Path, store: ModelStore) -> str:
    """Say which run's `store` a site's folder has led to, if nobody chose that run."""
    catalogue = store.catalogue()
    if folder == store.run or catalogue.held or catalogue.chosen:
        return ""
    runs = [one.run for one in stores_in(folder) if one.catalogue().current]
    if not (others := [run for run in runs if run != store.run]):
        return ""
    return (
        f"the site uses run {store.run.name}, the last to bring it a model. To hold "
        "to one run, name its folder, as in "
        f"`fedrnc models {shlex.quote(str(others[-1]))} --hold`"
    )


def _rank(store: ModelStore) -> tuple[bool, bool, float]:
    catalogue = store.catalogue()
    return catalogue.held, bool(catalogue.chosen), catalogue.arrived
