"""TARGET (Zhang et al., 2023): distil the old model on images that the server makes."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, PositiveInt

from fedrnc import learning
from fedrnc.maths import Records
from fedrnc.maths.head import NEVER, grow_head, only_classes, taught
from fedrnc.settings.sections import Settings, Weight
from fedrnc.strategies.continual import target
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.shared.handout import handout

if TYPE_CHECKING:
    from torch import Tensor


class TargetOptions(Options):
    distill_weight: Weight = 10
    """The weight of distilling the old model on the synthetic images."""
    split_logits: bool = False
    """`true` is the paper's form: real images train only the logits of the new classes
    and the site's own, and synthetic ones only those of the old classes."""
    batches: PositiveInt = 12
    """How many batches of images the server makes for each task."""
    batch_size: int = Field(default=64, ge=2)
    """The images in such a batch."""
    steps: PositiveInt = 15
    """The generator's steps for each batch, and the student's after it."""
    width: PositiveInt = 16
    """The channels of the generator's last hidden layer."""
    label_weight: Weight = 0.5
    """The weight of the generator's cross-entropy."""
    norm_weight: Weight = 1
    """The weight of matching the statistics of the batch norms."""
    adversarial_weight: Weight = 1
    """The weight of making the student disagree with the model."""


def needs_batch_norm(options: Options, settings: Settings, own: bool) -> str | None:
    """Object to a network that keeps no statistics of its inputs."""
    if settings.model.name not in ("cnn", "resnet18", "resnet34"):
        return (
            f"model.name: target makes images from the statistics of batch norms, "
            f"which {settings.model.name} lacks; use cnn, resnet18 or resnet34"
        )
    return None


class Target(FedAvg):
    spec = Spec(
        name="target",
        summary="Distils the old model on images that the server makes from it.",
        options=TargetOptions,
        check=needs_batch_norm,
        generates="every site images that the server generates from the model",
        takes_denoiser=False,
        from_scratch=True,
    )
    options: TargetOptions

    def before(self) -> list[Phase]:
        return [Phase.at_server("synthesis", self.synthesize), handout("synthetic")]

    def synthesize(self, server: Server) -> Records:
        """Make images of the classes that the model has learned, if there are any."""
        weights, models = server.records["weights"], learning.models
        if not len(old := taught(weights)):
            return {}
        teacher = models.load_model(
            self.architecture, only_classes(weights, old), server.device
        )
        student = models.fresh_model(
            self.architecture, len(old), server.rng, server.device
        )
        kind = target.synthesis.Recipe
        recipe = kind(*(getattr(self.options, field.name) for field in fields(kind)))
        images, server.work = target.synthesis.synthesize(
            teacher, student, recipe, self.settings.train, server.rng
        )
        return {"synthetic": {"images": images}}

    def loss(self, site: Site) -> learning.training.Loss:
        """Cross-entropy on real images, and the old model's outputs on made ones."""
        import torch
        from torch.nn.functional import cross_entropy

        if "teacher" not in site.stored:
            return learning.training.plain_loss
        ours, train = self.options, self.settings.train
        weights = grow_head(site.stored["teacher"], site.classes)
        teacher, classes = site.model(weights).eval(), np.arange(site.classes)
        new = ~np.isin(classes, taught(weights))
        own = np.isin(classes, site.ledger.label[site.ledger.clean])
        not_new, not_others = (
            site.tensor(np.float32(NEVER) * hidden) for hidden in (new, ~new & ~own)
        )
        images = site.tensor(site.stored["synthetic"]["images"])

        def loss(batch: learning.training.Batch) -> Tensor:
            count = len(batch.labels)
            some = learning.draws.among(len(images), count, site.rng, images.device)
            made = learning.training.augmented(images, some, train, site.rng)
            site.work += count
            with torch.no_grad():
                targets = teacher(made) + not_new
            on_real = batch.logits
            on_made = target.synthesis.untracked(batch.model, made)
            if ours.split_logits:
                on_real, on_made = on_real + not_others, on_made + not_new
            gap = learning.losses.divergences(on_made, targets).mean()
            return cross_entropy(on_real, batch.labels) + ours.distill_weight * gap

        return loss
