"""iCaRL (Rebuffi et al., 2017) at each site, with one nearest-mean rule for all."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedrnc import learning
from fedrnc.maths import Records
from fedrnc.maths.exemplars import normalize
from fedrnc.maths.head import NEVER, grow_head
from fedrnc.protocol.events import warn
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Settings
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.shared import class_means
from fedrnc.strategies.shared.herded import Herded, SigmoidOptions, teacher_of

if TYPE_CHECKING:
    from torch import Tensor


def needs_exemplars(options: Options, settings: Settings, own_data: bool) -> str | None:
    """Object to a run whose `buffer.size` is 0."""
    if settings.buffer.size == 0:
        return "buffer.size: icarl predicts by its exemplars; give it some"
    return None


class ICaRL(Herded):
    """iCaRL: herded exemplars, distillation, and prediction by the nearest mean.

    The class means replace the head in the model that is scored and saved.
    """

    spec = Spec(
        name="icarl",
        summary="Herded exemplars, distillation, and prediction by the nearest mean.",
        options=SigmoidOptions,
        sends={"prototypes": "the mean feature of the images kept of each class"},
        check=needs_exemplars,
    )
    options: SigmoidOptions

    def loss(self, site: Site) -> learning.training.Loss:
        """A sigmoid loss per class, whose old targets are the last task's outputs."""
        teacher = teacher_of(site) if "teacher" in site.stored else None
        ours = self.options

        def loss(batch: learning.training.Batch) -> Tensor:
            batch = learning.losses.for_sigmoids(batch, ours.bias)
            targets = (
                learning.losses.distilled_targets(batch, *teacher)
                if teacher
                else learning.losses.hard_targets(batch)
            )
            total = learning.losses.sigmoid_loss(batch, targets)
            return ours.loss_weight * total / len(targets)

        return loss

    def after(self) -> list[Phase]:
        """Once the buffers are trimmed, gather their means for the classifier."""
        return [
            replace(
                class_means.PROTOTYPES,
                name="exemplar-means",
                step=send_exemplar_means,
                update=nearest_mean_classifier,
                after_task=True,
            )
        ]


def send_exemplar_means(site: Site) -> Reply:
    """Keep the task's last model as the teacher, and describe the trimmed buffer."""
    site.stored["teacher"] = site.received["weights"]
    rows = class_means.shareable(site, site.ledger.clean)
    features = normalize(site.features(site.global_model(), rows))
    return class_means.prototype_reply(site, rows, features)


def nearest_mean_classifier(records: Records, totals: Totals) -> Records:
    """Make a linear head that predicts the class with the nearest mean.

    Among means of length one, the nearest has the largest dot product.

    A class keeps its earlier mean while no site sends a new one.
    """
    found = class_means.average_prototypes(records, totals)["prototypes"]
    means = normalize(found["means"])
    if "classifier" in records:
        earlier = grow_head(records["classifier"], len(means))["head.weight"]
        means = np.where(found["present"][:, None], means, earlier)
    bias = np.where(means.any(axis=1), 0, NEVER).astype(np.float32)
    if lacking := np.count_nonzero(bias):
        warn(
            f"{lacking} class(es) have too few exemplars for a mean, and are never "
            "predicted; raise buffer.size"
        )
    return {"classifier": {"head.weight": means, "head.bias": bias}}
