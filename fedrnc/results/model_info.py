"""Describe a model: from its run's result, or from a file that has no description."""

from datetime import UTC, datetime
from pathlib import Path

from fedrnc.base.names import MAX_NAME
from fedrnc.learning.backbones import hub
from fedrnc.model_store.network import ModelHeader
from fedrnc.protocol.models import Backbone, Basis, Contribution, Figure, ModelInfo
from fedrnc.results.result import Result
from fedrnc.runs.state import RunState
from fedrnc.settings.architecture import Architecture


def info_of(state: RunState, result: Result, number: int) -> ModelInfo:
    """Describe the model that a run has just ended with."""
    protection, privacy = result["protection"], state.settings.privacy
    if spent := result.get("privacy"):
        protection += f"; ε = {spent['epsilon']:g} has been spent on each image"
    by_class = (result["breakdown"] or {}).get("classes", {})
    return ModelInfo(
        number=number,
        made=datetime.now(UTC).replace(microsecond=0),
        run=state.run,
        version=result["version"],
        method=state.settings.method,
        weights_sha256=result["weights_sha256"],
        classes=result["classes"],
        backbone=backbone_of(
            state.architecture, result.get("adapter", {}).get("kept", False)
        ),
        sites={
            n: c for n, c in contributions(state).items() if state.members[n].last_step
        },
        rounded=state.own_data and bool(privacy.secure_sum or privacy.epsilon),
        figure=_figure(result),
        class_figures={  # a site could take its own images from a class's number
            n: f
            for n, one in by_class.items()
            if (f := _figure(one | {"images": None}))
        },
        tested_on=result["test_split"] or "",
        basis=result["basis"] and Basis.model_validate(result["basis"], extra="ignore"),
        protection=protection,
    )


def plain_info(header: ModelHeader, file: Path) -> ModelInfo:
    """Describe a model by its file alone, as the first of its run."""
    return ModelInfo(
        number=1,
        made=datetime.fromtimestamp(int(file.stat().st_mtime), UTC),
        classes=header.classes,
        backbone=backbone_of(header.architecture).model_copy(update={"frozen": None}),
    )


def contributions(state: RunState) -> dict[str, Contribution]:
    """Sum up what each member has told the server of its data."""
    return {
        name: Contribution(
            images=m.samples, classes=len({*state.classes_of(m.reached)})
        )
        for name, m in state.members.items()
    }


def _figure(scored: Result) -> Figure | None:
    if scored["accuracy"] is None:
        return None
    return Figure.model_validate(scored, extra="ignore")


def backbone_of(architecture: Architecture, adapted: bool = False) -> Backbone:
    """Name a network, with the licence that this machine's copy states."""
    name, spec = architecture.model, architecture.pretrained
    if spec is None:
        return Backbone(name=name)
    licence = hub.licence_of(name, spec.revision)
    return Backbone(
        name=Path(name).name if Path(name).is_absolute() else name,
        pretrained=True,
        frozen=architecture.frozen and not adapted,
        revision=spec.revision,
        licence=licence and licence[:MAX_NAME],
    )
