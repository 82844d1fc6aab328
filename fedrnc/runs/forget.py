"""`federation.forget`: take a site's whole influence out of a run and its folder."""

import shutil
import time
from collections.abc import Collection
from pathlib import Path

from fedrnc.base.caches import erase_checks
from fedrnc.base.errors import UserError
from fedrnc.base.names import no_such_site, sites_in
from fedrnc.model_store.store import ModelStore
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.lifecycle import lifecycle_of
from fedrnc.settings.sections import Federation
from fedrnc.settings.values import Values
from fedrnc.site.folder.stamps import RECEIPT
from fedrnc.storage import sync_folder

KEY = "federation.forget"
OUTPUTS = (
    "model.safetensors",
    "model.card.md",
    "result.json",
    "report.html",
    "rounds.jsonl",
    "flower.log",
    RECEIPT,
)


def still_forgotten(stored: Values, asked: Values) -> Values:
    """Add the sites that were forgotten before to those that a resume names.

    Naming one more site must not bring back those that were named before.
    """
    if not (stored.get(KEY) and asked.get(KEY)):
        return {}
    texts = (Federation(forget=values[KEY]).forget for values in (stored, asked))
    return {KEY: [*dict.fromkeys(sites_in(",".join(texts)))]}


def forget_sites(checkpoint: Checkpoint, folder: Path, sites: Collection[str]) -> None:
    """Erase what the run has of newly named sites. `sites` are the simulated ones."""
    state = checkpoint.state
    named = state.settings.federation.forgotten
    states = {path.name: path for path in folder.glob("sites/*")}
    known, new = (
        {*state.members, *sites, *states},
        sorted(named - {*state.sites.forgotten}),
    )
    for name in new:
        if name not in known and known:
            raise UserError(f"{KEY}: {no_such_site(name, known)}")
    if known and known <= named:
        raise UserError(f"{KEY}: it names every site; delete the run's folder instead")
    took_part = [name for name in new if name in state.members or name in states]
    if took_part:
        lifecycle_of(state).check_forgetting(took_part)
        checkpoint.save(folder)  # the request, which any resume then carries out
        for name in OUTPUTS:
            (folder / name).unlink(missing_ok=True)
        sync_folder(folder)
        erase_checks()
        for holder in (folder, *states.values()):
            ModelStore(holder).forget(took_part)
        checkpoint.erase(took_part)
    state.sites.mark_forgotten(named, time.strftime("%Y-%m-%d"))
    if took_part:
        checkpoint.save(folder)
    for name in named & {*states}:
        shutil.rmtree(states[name])
