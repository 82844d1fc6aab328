"""Local intrinsic dimensionality, which is high where a model has fitted noise."""

import numpy as np

from fedrnc.maths import Array


def mean_dimension(points: Array, neighbours: int = 20) -> float:
    """Estimate the points' mean local intrinsic dimension, by maximum likelihood.

    It is 0 for too few points to tell.

    `points` is (samples, coordinates).
    """
    from sklearn.neighbors import NearestNeighbors

    neighbours = min(neighbours, len(points) - 1)
    if neighbours < 2:
        return 0.0
    distances, _ = NearestNeighbors(n_neighbors=neighbours).fit(points).kneighbors()
    distances = np.maximum(distances, 1e-12)
    logs = np.log(distances[:, -1:] / distances).mean(axis=1)
    estimates = 1 / logs[logs > 1e-6]  # copies of one point say nothing
    return float(estimates.mean()) if len(estimates) else 0.0
