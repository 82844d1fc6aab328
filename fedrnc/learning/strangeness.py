"""How unlike every known class a frozen feature is, and the confidence that remains."""

import numpy as np
import scipy
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedrnc.maths import Array, Arrays
from fedrnc.maths.head import NEVER

UNKNOWN = 2  # the strangeness from which an image is of no known class
HALF, WIDTH = 2.75, 0.5  # where confidence has halved, and how gradually it falls
SHARPER = 1.15  # on the logits, for the confidence that known images lose thereby


class Distance(nn.Module):
    """A feature's distance from the known classes, averaged over two measures.

    It is in standard deviations above the training images' mean.

    One is the relative Mahalanobis distance of Ren et al. (2021): that to the nearest
    class, less that to all images. The other is the angle to the nearest class's mean.
    """

    centre: Tensor  # (features,)
    basis: Tensor  # (features, directions), along which each class has a spread of 1
    between: Tensor  # (directions,): the variance of the class means along those
    means: Tensor  # (classes, features)
    usual: Tensor  # (2, 2): the measures' means, and their standard deviations

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        for name in ("centre", "basis", "between", "means", "usual"):
            self.register_buffer(name, torch.tensor(arrays[name], dtype=torch.float32))

    def measures(self, features: Tensor) -> Tensor:
        """Turn (batch, features) into both measures, (batch, 2)."""
        points, means = ((x - self.centre) @ self.basis for x in (features, self.means))
        nearest = (means.square().sum(1) - 2 * points @ means.T).amin(1)
        relative = nearest + points.square() @ (self.between / (1 + self.between))
        cosine = (normalize(features) @ normalize(self.means).T).amax(1)
        return torch.stack([relative, 1 - cosine], dim=1)

    def forward(self, features: Tensor) -> Tensor:
        """Turn (batch, features) into distances, (batch,)."""
        return ((self.measures(features) - self.usual[0]) / self.usual[1]).mean(1)


def arrays_for(sums: Array, gram: Array, centre: Array, spread: Array) -> Arrays:
    """Compute the arrays of a `Distance`, but for its `usual`.

    `sums`, (classes, features + 1), and `gram`, (features + 1, features + 1), are those
    of (feature - centre) / spread with a 1 appended. Only the directions of the class
    means enter, since the covariance's others would tell which images were trained on.
    """
    counts = np.maximum(sums[:, -1:], 1e-9)
    means, samples = sums[:, :-1] / counts, counts.sum()
    span = np.linalg.svd(means, full_matrices=False)[2][: len(means) - 1].T
    scatter = (means @ span).T @ (sums[:, :-1] @ span) / samples
    within = span.T @ gram[:-1, :-1] @ span / samples - scatter
    # A small sample fits its own means too well, so it is taken to spread more.
    between, vectors = scipy.linalg.eigh(scatter, within + np.eye(len(within)))
    arrays = {
        "centre": centre,
        "basis": span @ vectors / spread[:, None],
        "between": np.maximum(between, 0),
        "means": centre + spread * means,
    }
    return {name: value.astype(np.float32) for name, value in arrays.items()}


def measures_of(arrays: Arrays, features: Array) -> Array:
    """Return both measures of (samples, features), not standardised: (samples, 2)."""
    distance = Distance(arrays | {"usual": np.ones((2, 2))})
    values: Array = distance.measures(torch.from_numpy(features)).numpy()
    return values.astype(np.float64)


def usual_of(sums: Array) -> Array:
    """A `Distance`'s `usual`, from the sums of the measures' powers 0 to 2, (3, 2)."""
    mean, squares = sums[1:] / np.maximum(sums[0], 1e-9)
    return np.stack([mean, np.sqrt(np.maximum(squares - mean**2, 1e-8))], dtype="f4")


def distances(measures: Array, usual: Array) -> Array:
    """Turn measures, (samples, 2), into a `Distance`'s values, (samples,)."""
    found: Array = ((measures - usual[0]) / usual[1]).mean(axis=1)
    return found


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
