"""What `fedrnc models` does and prints, at the server and at a site."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, natural, printable
from fedrnc.model_store.card import card_beside
from fedrnc.model_store.places import find_store, hold, remark_on_runs
from fedrnc.model_store.store import ModelStore
from fedrnc.runs.checkpoint import CHECKPOINT, stored_state
from fedrnc.storage import write_atomically

Listing = dict[str, Any]


def show(folder: Path, as_json: bool) -> None:
    found = listing(folder)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print(*map(printable, _lines(found)), sep="\n")
    if remark := remark_on_runs(folder, _store(folder)):
        print(printable(f"Note: {remark}."))


def listing(folder: Path) -> Listing:
    """List the models in a run's folder or a site's state, as `--json` prints them."""
    store = _store(folder)
    catalogue = store.catalogue()
    return {
        "site": catalogue.site,
        "in_use": catalogue.current,
        "in_use_at_server": catalogue.in_use,
        "chosen_here": catalogue.chosen is not None,
        "held_here": catalogue.held,
        "behind": sorted(catalogue.behind(), key=natural),
        "models": [
            info.model_dump(mode="json")
            | {
                "file": str(file := store.file(info.number)),
                "card": str(card_beside(file)),
            }
            for info in catalogue.models
        ],
    }


def change(folder: Path, use: int | None, follow: bool, remove: int | None) -> None:
    """Carry out one of the options that change the models."""
    if (use is not None) + follow + (remove is not None) > 1:
        raise UserError("give only one of --use, --follow and --remove")
    store = _store(folder)
    catalogue = store.catalogue()
    if number := use or remove:
        catalogue.require(number)
    if catalogue.site and remove:
        raise UserError("--remove: a site has the server's models; remove it there")
    if catalogue.site:
        store.choose(use)
    elif follow:
        raise UserError(f"--follow: {folder} is not the state of a site with models")
    else:
        from fedrnc.results import numbering

        (numbering.use if use else numbering.remove)(store.run, number or 0)
        _tell_simulated_sites(store)


def hold_or_release(folder: Path, holding: bool) -> None:
    """Hold a deployed site to the run that this folder leads to, or release it."""
    store = _store(folder)
    catalogue, run = store.catalogue(), store.run.resolve()
    if catalogue.run != run.name:
        option = "--hold" if holding else "--release"
        raise UserError(f"{option}: {folder} is not the state of a deployed site")
    if holding and not catalogue.current:
        raise UserError(f"--hold: {folder} has no model in use; name another run")
    hold(run.parent, run.name if holding else None)


def _store(folder: Path) -> ModelStore:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; give a run's, or a site's state")
    if (folder / CHECKPOINT).exists():
        return ModelStore(folder)
    if store := find_store(folder):
        return store
    raise UserError(
        f"{folder} holds no model; give a run's folder, or a site's state once a fit "
        "has ended there"
    )


def _tell_simulated_sites(store: ModelStore) -> None:
    """Do at once what a deployed site does when it next hears from the server."""
    state = stored_state(store.run)
    with store.changing() as catalogue:
        for name in [*catalogue.told] if state and state.simulated else ():
            site, offer = ModelStore(store.run / "sites" / name), catalogue.offer(name)
            if state and site.exists():
                for number in site.follow(name, state.run, offer):
                    copy = partial(_copy, store.file(number))
                    site.follow(
                        name, state.run, offer, (catalogue.require(number), copy)
                    )
                catalogue.told[name] = offer


def _copy(source: Path, target: Path) -> None:
    write_atomically(target, source.read_bytes(), private=True)


def _lines(found: Listing) -> Iterator[str]:
    if not found["models"]:
        yield "There is no numbered model until the run's next resume ends."
        return
    rows = [("", "Model", "Made (UTC)", "Classes", "Accuracy", "Sites")]
    for model in found["models"]:
        mark = "*" if model["number"] == found["in_use"] else ""
        made = model["made"][:16].replace("T", " ")
        sites = abridged(sorted(model["sites"], key=natural))
        classes = f"{len(model['classes']):,}"
        rows.append((mark, str(model["number"]), made, classes, _figure(model), sites))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, model in zip(rows, [None, *found["models"]], strict=True):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
        if model and model["reason"]:
            fate = "Kept aside" if model["kept_aside"] else "Put in use"
            yield f"          {fate} when made: {model['reason']}."
    yield ""
    yield from _use(found)


def _use(found: Listing) -> Iterator[str]:
    number, servers = found["in_use"], found["in_use_at_server"]
    if number is None:
        yield "No model is in use until the next fit ends, or you name one with --use."
        return
    if found["chosen_here"]:
        theirs = f"model {servers}" if servers else "none"
        yield f"Model {number} is in use by this site's own choice, until --follow."
        yield f"The server uses {theirs}."
    else:
        yield f"Model {number} is in use{', as at the server' * bool(found['site'])}."
    if found["held_here"]:
        yield "The site holds to this run, until --release."
    if found["behind"]:
        yield (
            f"Yet to follow, at the next resume or as the watcher reaches them: "
            f"{abridged(found['behind'])}."
        )
    card = next(one["card"] for one in found["models"] if one["number"] == number)
    yield f"Its card: {card}"


def _figure(model: Listing) -> str:
    if not (figure := model["figure"]):
        return "unknown"
    ends = " to ".join(f"{end:.1f}" for end in figure["interval"] or ())
    return f"{figure['accuracy']:.1f}%" + (f" ({ends})" if ends else "")
