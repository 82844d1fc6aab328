"""iCaRL (Rebuffi et al., 2017) at each site, with one nearest-mean rule for all."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fedrnc.learning.losses import distilled_targets, for_sigmoids, hard_targets
from fedrnc.learning.models import grow_head
from fedrnc.learning.training import Batch, Loss
from fedrnc.maths import Records
from fedrnc.maths.exemplars import normalize
from fedrnc.protocol.events import warn
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.continual.herded import Herded, teacher_of
from fedrnc.strategies.interface import class_means
from fedrnc.strategies.interface.method import Phase
from fedrnc.strategies.interface.site import Site

NEVER = -1e4  # the bias of a class that has no exemplar


class ICaRL(Herded):
    def loss(self, site: Site) -> Loss:
        """A sigmoid loss per class, whose old targets are the last task's outputs."""
        teacher = teacher_of(site) if "teacher" in site.stored else None
        ours = self.settings.icarl

        def loss(batch: Batch) -> Tensor:
            batch = for_sigmoids(batch, ours.bias)
            targets = (
                distilled_targets(batch, *teacher) if teacher else hard_targets(batch)
            )
            total = binary_cross_entropy_with_logits(
                batch.logits, targets, reduction="sum"
            )
            return ours.loss_weight * total / len(targets)

        return loss

    def after(self) -> list[Phase]:
        return [
            replace(
                class_means.PROTOTYPES,
                name="exemplar-means",
                step=send_exemplar_means,
                combine=nearest_mean_classifier,
                after_task=True,
            )
        ]


def send_exemplar_means(site: Site) -> Reply:
    site.stored["teacher"] = site.received["weights"]
    rows = class_means.shareable(site, site.ledger.clean)
    features = normalize(site.features(site.global_model(), rows))
    return class_means.prototype_reply(site, rows, features)


def nearest_mean_classifier(kept: Records, replies: Iterable[Reply]) -> Records:
    """Among means of length one, the nearest has the largest dot product: a head.

    A class keeps its earlier mean while no site sends a new one.
    """
    found = class_means.average_prototypes(kept, replies)["prototypes"]
    means = normalize(found["means"])
    if "classifier" in kept:
        earlier = grow_head(kept["classifier"], len(means))["head.weight"]
        means = np.where(found["present"][:, None], means, earlier)
    bias = np.where(means.any(axis=1), 0, NEVER).astype(np.float32)
    if lacking := np.count_nonzero(bias):
        warn(
            f"{lacking} class(es) have too few exemplars for a mean, and are never "
            "predicted; raise buffer.size"
        )
    return {"classifier": {"head.weight": means, "head.bias": bias}}
