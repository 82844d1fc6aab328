"""How unlike every known class a frozen feature is, and the confidence that remains."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.head import NEVER

UNKNOWN = 2  # the strangeness from which an image is of no known class
HALF, WIDTH = 2.75, 0.5  # where confidence has halved, and how gradually it falls
SHARPER = 1.15  # on the logits, for the confidence that known images lose thereby


class Distance(nn.Module):
    """In standard deviations above the training images' mean, over two measures.

    One is the relative Mahalanobis distance of Ren et al. (2021): that to the nearest
    class, less that to all images. The other is the angle to the nearest class's mean.
    """

    centre: Tensor  # these three are a Whitening's
    basis: Tensor
    between: Tensor  # (features,): the variance of the whitened means
    means: Tensor  # (classes, features)
    usual: Tensor  # (2, 2): the measures' means, and their standard deviations

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        for name in ("centre", "basis", "between", "means", "usual"):
            self.register_buffer(name, torch.tensor(arrays[name], dtype=torch.float32))

    def measures(self, features: Tensor) -> Tensor:
        """From (batch, features) to (batch, 2)."""
        points, means = ((x - self.centre) @ self.basis for x in (features, self.means))
        nearest = (means.square().sum(1) - 2 * points @ means.T).amin(1)
        relative = nearest + points.square() @ (self.between / (1 + self.between))
        cosine = (normalize(features) @ normalize(self.means).T).amax(1)
        return torch.stack([relative, 1 - cosine], dim=1)

    def forward(self, features: Tensor) -> Tensor:
        """From (batch, features) to (batch,)."""
        return ((self.measures(features) - self.usual[0]) / self.usual[1]).mean(1)


def arrays_for(records: Records, moments: Array | None = None) -> Arrays:
    """What a `Distance` is made of, from a fit's `whitening` and `means`.

    `moments`, (2, 2), are the mean of each measure and of its square.
    """
    space, usual = records["whitening"], np.array([[0, 0], [1, 1]])
    if moments is not None:
        variances = np.maximum(moments[1] - moments[0] ** 2, 1e-8)
        usual = np.stack([moments[0], np.sqrt(variances)])
    arrays = {
        "centre": space["centre"],
        "basis": space["basis"],
        "between": space["total"] - space["within"],
        "means": records["means"]["features"],
        "usual": usual,
    }
    return {name: value.astype(np.float32) for name, value in arrays.items()}


def measures_of(records: Records, features: Array) -> Array:
    """(samples, 2): both measures of (samples, features), as they come."""
    measures = Distance(arrays_for(records)).measures(torch.from_numpy(features))
    values: Array = measures.numpy().astype(np.float64)
    return values


def judged(logits: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities, (batch, classes), and the strangeness, (batch,).

    The first even out with the `distance`. The second adds the head's doubt to it,
    since an unknown class may lie between two known ones.
    """
    known = torch.sigmoid((HALF - distance) / WIDTH).clamp(min=0.01)[:, None]
    possible = (logits > NEVER / 2).float()
    even = possible / possible.sum(1, keepdim=True).clamp(min=1)
    probabilities = known * (SHARPER * logits).softmax(1) + (1 - known) * even
    return probabilities, distance + 2 * (0.75 - logits.softmax(1).amax(1))
