"""What iCaRL and GLFC share: herded exemplars, and a teacher for the old classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.maths.exemplars import first_of_each, herding
from fedrnc.settings.sections import Positive
from fedrnc.strategies.interface.method import Learner
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options

if TYPE_CHECKING:
    from torch import Tensor


class SigmoidOptions(Options):
    loss_weight: Positive = 1
    """Scales the sigmoid losses, which are summed over classes, to suit `train.lr`."""
    bias: float = -4
    """Added to all logits in those losses, so that a new class starts near
    probability 0 and not 1/2."""


class Herded(Learner):
    """Keeps each class's exemplars in herding's order, so that a list can be cut."""

    def remember(self, site: Site, size: int) -> Array:
        """Herd each class that has new samples. The others lose their list's tail."""
        rows = site.ledger.clean
        labels = site.ledger.label[rows]
        features = site.features(site.global_model(), rows)
        before = site.stored.get("exemplars", {"rows": rows[:0], "labels": rows[:0]})
        lists = [rows[:0]]
        for label in np.unique(labels):
            members = rows[labels == label]
            listed = before["rows"][before["labels"] == label]
            if np.isin(members, listed).all():
                lists.append(listed[np.isin(listed, members)])
            else:
                lists.append(members[herding(features[labels == label], size)])
        ranked = np.concatenate(lists)
        chosen = ranked[first_of_each(site.ledger.label[ranked], size)]
        site.stored["exemplars"] = {"rows": chosen, "labels": site.ledger.label[chosen]}
        return chosen


def new_classes(site: Site) -> Array:
    """The labels of the trusted samples that came with the open task."""
    rows = site.ledger.clean
    return np.unique(site.ledger.label[rows[~site.ledger.buffered[rows]]])


def teacher_of(site: Site) -> tuple[learning.models.Classifier, Tensor]:
    """The stored teacher, and the classes it knows that are not new at this site."""
    import torch

    teacher = site.model(site.stored["teacher"])
    old = np.setdiff1d(np.arange(teacher.head.out_features), new_classes(site))
    return teacher, torch.from_numpy(old).to(teacher.device)
