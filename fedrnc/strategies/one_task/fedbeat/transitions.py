"""A network that says, for each image, which label each true class would be given."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fedrnc.learning.devices import layout_on
from fedrnc.learning.models import GLOBAL_GENERATOR, Classifier
from fedrnc.maths import Array, Arrays, Rng
from fedrnc.maths.head import with_head
from fedrnc.settings.architecture import Architecture

HIDDEN = 32  # or the network would have features x classes² weights
CHUNK = 2**22  # entries of the matrices, in memory at once


class Transitions(Classifier):
    """The network that gives each image's matrix of transitions.

    Its head gives an image's code, from which each entry's logit follows.
    """

    def __init__(
        self, architecture: Architecture, weights: Arrays, device: str
    ) -> None:
        with GLOBAL_GENERATOR:
            super().__init__(architecture, HIDDEN)
        self.slopes = nn.Parameter(torch.empty(weights["slopes"].shape))
        self.offsets = nn.Parameter(torch.empty(weights["offsets"].shape))
        self.load_state_dict({key: torch.tensor(a) for key, a in weights.items()})
        self.to(device, memory_format=layout_on(torch.device(device)))  # type: ignore[call-overload]

    def rows(self, codes: Tensor, classes: Tensor) -> Tensor:
        """Return each image's logits, (batch, labels), given its class, (batch,)."""
        slopes, offsets = (
            p.index_select(0, classes) for p in (self.slopes, self.offsets)
        )
        return torch.einsum("blh,bh->bl", slopes, codes.tanh()) + offsets

    @torch.no_grad()
    def columns(self, codes: Array, labels: Array) -> Array:
        """Return the log chance that each class gets this label, (samples, classes)."""
        slopes, offsets = self.slopes.cpu(), self.offsets.cpu()
        found = np.zeros((len(labels), len(offsets)), np.float32)
        size = math.ceil(CHUNK / offsets.numel())
        for part in (slice(i, i + size) for i in range(0, len(labels), size)):
            logits = torch.einsum(
                "clh,bh->blc", slopes, torch.tensor(codes[part]).tanh()
            )
            logits += offsets.T
            chosen = logits[torch.arange(len(logits)), labels[part]]
            found[part] = chosen - logits.logsumexp(dim=1)
        return found


def first_weights(classifier: Arrays, rng: Rng) -> Arrays:
    """Make first weights: the classifier's backbone, and matrices that keep half.

    Each matrix leaves half of the labels as they are.
    """
    classes, features = classifier["head.weight"].shape
    new = {
        "head.weight": rng.normal(0, 0.1 / features**0.5, (HIDDEN, features)),
        "head.bias": np.zeros(HIDDEN),
        "slopes": np.zeros((classes, classes, HIDDEN)),
        "offsets": np.eye(classes) * math.log(max(classes - 1, 2)),
    }
    return with_head(classifier, {k: a.astype(np.float32) for k, a in new.items()})
