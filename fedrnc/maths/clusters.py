"""Group feature vectors that may belong to one class, without knowing how many."""

import numpy as np
import scipy

from fedrnc.maths import Array
from fedrnc.maths.exemplars import normalize

MOST_LINKED = 2000  # samples; the rest join the nearest cluster
APART = 0.45  # the mean cosine distance from which two clusters stay apart
ALONE = -1


def clusters(vectors: Array) -> Array:
    """Cluster centred vectors, and return each one's cluster or ALONE: (samples,).

    The clusters are numbered by falling size.
    """
    found = np.full(len(vectors), ALONE)
    rows = np.flatnonzero(np.any(vectors, axis=1))
    if len(rows) < 2:
        return found
    points = normalize(vectors[rows])
    some = points[:: -(-len(points) // MOST_LINKED)]
    tree = scipy.cluster.hierarchy.linkage(some, "average", "cosine")
    groups = scipy.cluster.hierarchy.fcluster(tree, APART, "distance") - 1
    if len(some) < len(points):
        means = [
            some[groups == group].mean(axis=0) for group in range(groups.max() + 1)
        ]
        groups = (points @ normalize(np.stack(means)).T).argmax(axis=1)
    sizes = np.bincount(groups)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    found[rows] = np.where(sizes[groups] > 1, ranks[groups], ALONE)
    return found
