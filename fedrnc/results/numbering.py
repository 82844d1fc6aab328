"""Give a fit's model its number at the server, and choose the model in use."""

from functools import partial
from pathlib import Path

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.learning.backbones import weight_names
from fedrnc.maths import Arrays
from fedrnc.maths.head import weights_sha256
from fedrnc.model_store.network import JUDGE, ModelHeader, parted, without_backbone
from fedrnc.model_store.store import Catalogue, ModelStore
from fedrnc.protocol.events import ModelMade, emit
from fedrnc.protocol.models import KEPT, ModelInfo
from fedrnc.results import gate
from fedrnc.results.model_file import MODEL, write_model_in_use
from fedrnc.results.model_info import backbone_of, contributions, info_of, plain_info
from fedrnc.results.result import Result
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.state import RunState
from fedrnc.strategies.catalogue import refits
from fedrnc.strategies.interface.records import final_weights

SAME = {"weights_sha256", "classes"}  # what makes two models one
LASTING = {"number", "made", "version", "kept_aside", "reason"}


def publish(folder: Path, checkpoint: Checkpoint, result: Result) -> Result:
    """Store the run's last model if it is new, and add its fate to the result."""
    state, store = checkpoint.state, ModelStore(folder)
    with store.changing() as catalogue:
        info = info_of(state, result, catalogue.latest + 1)
        last = catalogue.find(catalogue.latest)
        place = state.position.fit_number, state.step
        same = last and last.model_dump(include=SAME) == info.model_dump(include=SAME)
        if not (
            same
            and (place == catalogue.place or last == catalogue.find(catalogue.in_use))
        ):
            last = None
        catalogue.place = place
        if last:  # only its figures can have changed, with the test images
            info = info.model_copy(update={key: getattr(last, key) for key in LASTING})
        else:
            verdict = gate.judge(state, catalogue)
            info = info.model_copy(
                update={"kept_aside": not verdict.passes, "reason": verdict.reason}
            )
            catalogue.in_use = info.number if verdict.passes else catalogue.in_use
            catalogue.reference = verdict.reference or info.number
        if info != last or not store.file(info.number).exists():
            _add(store, catalogue, state, info, _arrays(checkpoint))
        catalogue.erased |= dict.fromkeys(gate.erasers(state), info.number - 1)
        catalogue.erase(catalogue.erased)
        if catalogue.in_use is None:
            catalogue.in_use = catalogue.reference = info.number
    outcome = ModelMade(
        number=info.number,
        current=catalogue.in_use == info.number,
        in_use=catalogue.in_use,
        kept_aside=info.kept_aside,
        reason=info.reason,
    )
    write_model_in_use(folder)
    if not last:
        emit(outcome)
    warnings = [*result["warnings"]]
    if not outcome.current:
        warnings.append(f"These figures are not those of the model in use: {outcome}.")
    return result | {
        "model": outcome.model_dump(exclude={"kind"}),
        "warnings": warnings,
    }


def adopt(folder: Path, state: RunState) -> None:
    """Enter a run's model file in a store, if it has none, before a fit replaces it."""
    store, file = ModelStore(folder), folder / MODEL
    if store.exists() or not file.exists():
        return
    try:
        header, arrays = storage.load(file, ModelHeader)
    except UserError:  # the run's end writes it anew
        return
    architecture = state.architecture
    arrays = without_backbone(arrays) if architecture.frozen else arrays
    weights = weight_names.in_memory(architecture, {"": parted(arrays)[0]})[""]
    known = {
        "run": state.run,
        "method": state.settings.method,
        "weights_sha256": weights_sha256(weights),
        "sites": contributions(state),
        "backbone": backbone_of(architecture),
    }
    info = header.info or plain_info(header, file).model_copy(update=known)
    with store.changing() as catalogue:
        catalogue.in_use = catalogue.reference = info.number
        _add(store, catalogue, state, info, arrays)


def use(folder: Path, number: int) -> None:
    """Put one of the server's models in use. New ones are then compared with it."""
    with ModelStore(folder).changing() as catalogue:
        catalogue.require(number)
        storage.load(ModelStore(folder).file(number), ModelHeader)
        catalogue.in_use = catalogue.reference = number
    write_model_in_use(folder)


def remove(folder: Path, number: int) -> None:
    """Delete one of the server's models, which must not be in use."""
    with ModelStore(folder).changing() as catalogue:
        if catalogue.require(number).number == catalogue.in_use:
            raise UserError(f"model {number} is in use; first --use another")
        if number == catalogue.latest:
            raise UserError(f"model {number} is the last fit's, which a run must keep")
        catalogue.drop(lambda one: one.number == number)


def _add(
    store: ModelStore,
    catalogue: Catalogue,
    state: RunState,
    info: ModelInfo,
    arrays: Arrays,
) -> None:
    """Store a model, and drop the oldest beyond KEPT that have no role."""
    header = ModelHeader.in_run(state.architecture, state.settings, info)
    store.write(info, partial(storage.save, header=header, arrays=arrays))
    catalogue.enter(info)
    catalogue.latest = info.number
    needed = (catalogue.in_use, catalogue.reference, catalogue.latest)
    spare = [one.number for one in catalogue.models if one.number not in needed]
    oldest = spare[: max(len(catalogue.models) - KEPT, 0)]
    catalogue.drop(lambda one: one.number in oldest)


def _arrays(checkpoint: Checkpoint) -> Arrays:
    state, records = checkpoint.state, checkpoint.records
    arrays = weight_names.on_disk(state.architecture, {"": final_weights(records)})[""]
    if refits(state.settings.method) and "usual" in records.get("strangeness", {}):
        arrays |= {JUDGE + k: v for k, v in records["strangeness"].items()}
    return arrays
