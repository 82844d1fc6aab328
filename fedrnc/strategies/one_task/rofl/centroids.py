"""Class centroids, (classes, features), that follow a model's features as it trains."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize, one_hot


def nearest(centroids: Tensor, features: Tensor) -> Tensor:
    """Find the class with the highest cosine to each of (batch, features): (batch,)."""
    return (features @ normalize(centroids, dim=1).T).argmax(dim=1)


@torch.no_grad()
def moved(centroids: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """Move each towards its class's mean in a batch, by their squared cosine."""
    members = one_hot(labels, len(centroids)).T.float()
    means = members @ features / members.sum(dim=1, keepdim=True).clamp(min=1)
    return centroids.lerp(means, cosine_similarity(centroids, means).square()[:, None])
