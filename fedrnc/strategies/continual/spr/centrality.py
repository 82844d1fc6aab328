"""SPR's filter: a right label's sample is central among the others under that label."""

import numpy as np
import scipy

from fedrnc.maths import Array, Rng
from fedrnc.maths.exemplars import normalize

POWER_STEPS, EM_STEPS = 50, 10
EDGE = 1e-2  # a Beta density is zero or infinite at 0 and 1


def clean_chances(features: Array, graphs: int, rng: Rng) -> Array:
    """Return the chance that each of one label's samples is clean, (samples,).

    It is the mean posterior over random graphs.

    Two samples are joined with the probability of their cosine, if it is positive.
    """
    unit = normalize(features)
    cosines, chances = unit @ unit.T, []
    for _ in range(graphs):
        edges = np.triu(rng.random(cosines.shape, np.float32) < cosines, 1)
        chances.append(high_posterior(centrality(edges | edges.T)))
    mean: Array = np.mean(chances, axis=0)
    return mean


def centrality(edges: Array) -> Array:
    """Return the leading eigenvector, (samples,), of a symmetric matrix."""
    matrix, vector = edges.astype(np.float32), np.ones(len(edges), np.float32)
    for _ in range(POWER_STEPS):
        vector = normalize(matrix @ vector + vector)  # the sum keeps it from swinging
    return vector


def high_posterior(values: Array) -> Array:
    """Fit two Beta components by EM, and return the higher's posterior, (samples,).

    The values are scaled to [0, 1]. If they are all alike, all count as high.
    """
    if np.ptp(values) < 1e-6:
        return np.ones(len(values))
    scaled = (values - values.min()).astype(np.float64) / np.ptp(values)
    scaled = scaled.clip(EDGE, 1 - EDGE)
    shares = np.stack([1 - scaled, scaled])  # as under Beta(1, 2) and Beta(2, 1)
    for _ in range(EM_STEPS):
        logs = [_log_density(scaled, share + 1e-12) for share in shares]
        shares = scipy.special.softmax(logs, axis=0)
    means = [np.average(scaled, weights=share + 1e-12) for share in shares]
    high: Array = shares[np.argmax(means)]
    return high


def _log_density(values: Array, shares: Array) -> Array:
    """Return the log density of a Beta fitted to weighted values, times their weight.

    The Beta has their mean and variance.
    """
    mean = np.average(values, weights=shares)
    variance = max(np.average((values - mean) ** 2, weights=shares), 1e-4)
    size = mean * (1 - mean) / variance - 1
    a, b = mean * size, (1 - mean) * size
    logs: Array = (a - 1) * np.log(values) + (b - 1) * np.log1p(-values)
    return logs + float(np.log(shares.mean()) - scipy.special.betaln(a, b))
