"""GLFC (Dong et al., 2022): compensated gradients, and a teacher chosen by a proxy.

The proxy server REBUILDS ONE IMAGE OF EACH NEW CLASS from every site's gradients.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy
from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.exemplars import herding
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Positive, Settings
from fedrnc.strategies.continual import glfc
from fedrnc.strategies.interface.method import average_weights
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.sampling import everyone
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Spec
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.shared.herded import (
    Herded,
    SigmoidOptions,
    new_classes,
    teacher_of,
)

if TYPE_CHECKING:
    from torch import Tensor


class GLFCOptions(SigmoidOptions):
    loss_weight: Positive = 2
    """Scales the sigmoid losses, which are summed over classes, to suit `train.lr`."""
    entropy_jump: float | None = None
    """The rise in mean entropy that tells a site of a new task; the paper has 1.2.
    Unset, every task is noticed."""
    inversion_steps: PositiveInt = 250
    """The most L-BFGS steps for rebuilding images."""
    reveal_images: bool = False
    """Allows `glfc` on own data, although its server rebuilds images."""


def needs_consent(options: GLFCOptions, settings: Settings, own: bool) -> str | None:
    """Object to a run on own data unless `glfc.reveal-images` is set."""
    if own and not options.reveal_images:
        return (
            "method: glfc's server rebuilds one image of each class from every site's "
            "gradients; if all sites agree to that, set glfc.reveal-images=true"
        )
    return None


class GLFC(Herded):
    """GLFC: herded exemplars, compensated gradients, and a proxy's teacher.

    A phase `proxy` before each task's training gathers the sites' gradients.
    """

    spec = Spec(
        name="glfc",
        summary="Compensated gradients, and a teacher that a proxy server chooses.",
        options=GLFCOptions,
        sends={
            "gradients": "a correction to a network (a gradient), from which the "
            "server **rebuilds one image** of each new class"
        },
        check=needs_consent,
        rebuilds_images=True,
    )
    options: GLFCOptions

    def loss(self, site: Site) -> learning.training.Loss:
        """Compensate the sigmoid loss, and average it with a teacher's, if any."""

        teacher = teacher_of(site) if "teacher" in site.stored else None
        new = np.isin(np.arange(site.classes), new_classes(site))
        is_new = site.tensor(new)
        ours = self.options

        def loss(batch: learning.training.Batch) -> Tensor:
            batch = learning.losses.for_sigmoids(batch, ours.bias)
            total = compensated_loss(batch, is_new[batch.labels])
            if teacher:
                targets = learning.losses.distilled_targets(batch, *teacher)
                distilled = learning.losses.sigmoid_loss(batch, targets)
                total = (total + distilled) / 2
            return ours.loss_weight * total / len(batch.labels)

        return loss

    def remember(self, site: Site, size: int) -> Array:
        """Herd the exemplars, and note the entropy if `glfc.entropy-jump` is set."""
        if self.options.entropy_jump is not None:
            site.stored["entropy"] = {"mean": mean_entropy(site)}
        return super().remember(site, size)

    def before(self) -> list[Phase]:
        return [
            Phase(
                "proxy",
                rounds=1,
                step=self.send_gradients,
                sends={"gradients": self._gradient_template},
                update=self.rebuild_images,
                receives=("best",),
                choose=everyone,
                ragged=True,
            )
        ]

    def training(self, name: str, rounds: int) -> Phase:
        """Make training rounds, in which the server also rates each average.

        It rates the model on the rebuilt images.
        """
        return replace(super().training(name, rounds), update=self.average_and_rate)

    def send_gradients(self, site: Site) -> Reply:
        """On a new task, take the proxy's teacher and describe each new class."""
        import torch

        model, classes = site.global_model(), new_classes(site)
        if not self._detects_new_task(site):
            classes = classes[:0]
        elif "best" in site.received:
            site.stored["teacher"] = site.received["best"]
        rows = site.ledger.clean
        labels, features = site.ledger.label[rows], site.features(model, rows)
        central = [
            rows[labels == c][herding(features[labels == c], 1)[0]] for c in classes
        ]
        inputs = glfc.inversion.perturbed(
            model, site.inputs(np.array(central, int)), classes, site.rng
        )
        gradients = self._encoder(site.classes).gradients(
            inputs, torch.from_numpy(classes)
        )
        return Reply({"gradients": {"rows": gradients.numpy()}})

    def _detects_new_task(self, site: Site) -> bool:
        jump = self.options.entropy_jump
        if jump is None or "entropy" not in site.stored:
            return True
        return bool(mean_entropy(site) - site.stored["entropy"]["mean"] > jump)

    def rebuild_images(self, records: Records, totals: Totals) -> Records:
        """Invert the gradients at the proxy, and start its search for the best anew."""
        encoder = self._encoder(len(records["weights"]["head.bias"]))
        none = np.zeros((0, encoder.size), np.float32)
        sent = np.concatenate(
            [none, *(r.records["gradients"]["rows"] for r in totals.replies)]
        )
        inputs, labels = encoder.invert(sent, self.options.inversion_steps)
        return {"proxy": {"inputs": inputs, "labels": labels, "right": np.array(0)}}

    def average_and_rate(self, records: Records, totals: Totals) -> Records:
        """Average the weights, and rate the result.

        The round that does best on the rebuilt images teaches in the next task.
        """
        update, proxy = average_weights(records, totals), records["proxy"]
        model = learning.models.load_model(self.architecture, update["weights"], "cpu")
        predicted = learning.training.logits(model, proxy["inputs"]).argmax(axis=1)
        right = np.array(np.sum(predicted == proxy["labels"]))
        if right >= proxy["right"]:
            update |= {"best": update["weights"], "proxy": proxy | {"right": right}}
        return update

    def _encoder(self, classes: int) -> glfc.inversion.Encoder:
        return glfc.inversion.Encoder(self.architecture, classes, self.settings.seed)

    def _gradient_template(self, records: Records) -> Arrays:
        classes = len(records["weights"]["head.bias"])
        shape = classes, self._encoder(classes).size
        return {"rows": np.broadcast_to(np.float32(0), shape)}


def compensated_loss(batch: learning.training.Batch, is_new: Tensor) -> Tensor:
    """The sum of sigmoid losses, each scaled by its error over its group's mean one."""
    targets = learning.losses.hard_targets(batch)
    errors = 1 - (batch.logits.detach().sigmoid() * targets).sum(dim=1)
    same_group = (is_new[:, None] == is_new).float()
    means = same_group @ errors / same_group.sum(dim=1)
    weights = (errors / means.clamp(min=1e-12))[:, None]
    return learning.losses.sigmoid_loss(batch, targets, weights)


def mean_entropy(site: Site) -> Array:
    """Return the global model's mean entropy, on all that the site trains on."""
    logits = site.logits(site.global_model(), site.ledger.clean)
    entropies = scipy.stats.entropy(scipy.special.softmax(logits, axis=1), axis=1)
    return np.array(entropies.sum() / max(len(logits), 1))
