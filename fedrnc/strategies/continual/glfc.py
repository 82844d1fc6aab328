"""GLFC (Dong et al., 2022): compensated gradients, and a teacher chosen by a proxy.

The proxy server REBUILDS ONE IMAGE OF EACH NEW CLASS from every site's gradients.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fedrnc.learning import training
from fedrnc.learning.inversion import Encoder, perturbed
from fedrnc.learning.losses import distilled_targets, for_sigmoids, hard_targets
from fedrnc.learning.models import load_model
from fedrnc.learning.training import Batch, Loss
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.exemplars import herding
from fedrnc.protocol.messages import Problem, Reply, SiteError
from fedrnc.strategies.continual.herded import Herded, new_classes, teacher_of
from fedrnc.strategies.interface.method import Phase, average_weights
from fedrnc.strategies.interface.sampling import everyone
from fedrnc.strategies.interface.site import Site


class GLFC(Herded):
    def loss(self, site: Site) -> Loss:
        teacher = teacher_of(site) if "teacher" in site.stored else None
        new = np.isin(np.arange(site.classes), new_classes(site))
        is_new = torch.from_numpy(new).to(site.device)
        ours = self.settings.glfc

        def loss(batch: Batch) -> Tensor:
            batch = for_sigmoids(batch, ours.bias)
            total = compensated_loss(batch, is_new[batch.labels])
            if teacher:
                targets = distilled_targets(batch, *teacher)
                distilled = binary_cross_entropy_with_logits(
                    batch.logits, targets, reduction="sum"
                )
                total = (total + distilled) / 2
            return ours.loss_weight * total / len(batch.labels)

        return loss

    def remember(self, site: Site, size: int) -> Array:
        if self.settings.glfc.entropy_jump is not None:
            site.stored["entropy"] = {"mean": mean_entropy(site)}
        return super().remember(site, size)

    def before(self) -> list[Phase]:
        return [
            Phase(
                "proxy",
                rounds=1,
                step=self.send_gradients,
                sends={"gradients": self._gradient_form},
                combine=self.rebuild_images,
                receives=("best",),
                choose=everyone,
                ragged=True,
            )
        ]

    def training(self, name: str, rounds: int) -> Phase:
        return replace(super().training(name, rounds), combine=self.average_and_rate)

    def send_gradients(self, site: Site) -> Reply:
        """On a new task, take the proxy's teacher and describe each new class."""
        if site.private and not self.settings.glfc.reveal_images:
            raise SiteError(Problem.REVEALING)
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
        inputs = perturbed(
            model, site.inputs(np.array(central, int)), classes, site.rng
        )
        gradients = self._encoder(site.classes).gradients(
            inputs, torch.from_numpy(classes)
        )
        return Reply({"gradients": {"rows": gradients.numpy()}})

    def _detects_new_task(self, site: Site) -> bool:
        jump = self.settings.glfc.entropy_jump
        if jump is None or "entropy" not in site.stored:
            return True
        return bool(mean_entropy(site) - site.stored["entropy"]["mean"] > jump)

    def rebuild_images(self, kept: Records, replies: Iterable[Reply]) -> Records:
        """The proxy inverts the gradients, and starts its search for the best anew."""
        encoder = self._encoder(len(kept["weights"]["head.bias"]))
        none = np.zeros((0, encoder.size), np.float32)
        sent = np.concatenate(
            [none, *(r.records["gradients"]["rows"] for r in replies)]
        )
        inputs, labels = encoder.invert(sent, self.settings.glfc.inversion_steps)
        return {"proxy": {"inputs": inputs, "labels": labels, "right": np.array(0)}}

    def average_and_rate(self, kept: Records, replies: Iterable[Reply]) -> Records:
        """The round that does best on the rebuilt images teaches in the next task."""
        update, proxy = average_weights(kept, replies), kept["proxy"]
        model = load_model(self.design, update["weights"], "cpu")
        predicted = training.logits(model, proxy["inputs"]).argmax(axis=1)
        right = np.array(np.sum(predicted == proxy["labels"]))
        if right >= proxy["right"]:
            update |= {"best": update["weights"], "proxy": proxy | {"right": right}}
        return update

    def _encoder(self, classes: int) -> Encoder:
        return Encoder(self.design, classes, self.settings.seed)

    def _gradient_form(self, kept: Records) -> Arrays:
        classes = len(kept["weights"]["head.bias"])
        shape = classes, self._encoder(classes).size
        return {"rows": np.broadcast_to(np.float32(0), shape)}


def compensated_loss(batch: Batch, is_new: Tensor) -> Tensor:
    """The sum of sigmoid losses, each scaled by its error over its group's mean one."""
    targets = hard_targets(batch)
    errors = 1 - (batch.logits.detach().sigmoid() * targets).sum(dim=1)
    same_group = (is_new[:, None] == is_new).float()
    means = same_group @ errors / same_group.sum(dim=1)
    weights = (errors / means.clamp(min=1e-12))[:, None]
    return binary_cross_entropy_with_logits(
        batch.logits, targets, weights, reduction="sum"
    )


def mean_entropy(site: Site) -> Array:
    """Of the global model's predictions, on all that the site trains on."""
    logits = site.logits(site.global_model(), site.ledger.clean)
    entropies = scipy.stats.entropy(scipy.special.softmax(logits, axis=1), axis=1)
    return np.array(entropies.sum() / max(len(logits), 1))
