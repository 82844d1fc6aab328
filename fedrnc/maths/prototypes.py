"""Stage 2 of FedRNC: class prototypes and relabelling (Eq. 4-9 of the paper).

Prototypes are the rows of a (classes, features) matrix. A vector of the same length
says which rows exist, since a class may have no trusted sample anywhere.
"""

import numpy as np
import scipy

from fedrnc.maths import Array

UNCHANGED = -1


def local_prototypes(
    features: Array, labels: Array, classes: int
) -> tuple[Array, Array]:
    """Eq. 4: each class's mean feature at one site, and which classes have one.

    `features` is (samples, features), and `labels` is (samples,). The results are
    (classes, features) and a boolean (classes,).
    """
    sums = np.zeros((classes, features.shape[1]))
    for label in np.unique(labels):
        sums[label] = features[labels == label].sum(axis=0, dtype=sums.dtype)
    counts = np.bincount(labels, minlength=classes)
    return _means(sums, counts)


def global_prototypes(sums: Array, sites: Array) -> tuple[Array, Array]:
    """Eq. 5: the plain mean over the sites that have each class.

    `sums` (classes, features) adds up their prototypes, and `sites` (classes,) counts
    them. Returns the means, (classes, features), and which classes have one,
    (classes,).
    """
    return _means(sums, sites)


def _means(sums: Array, counts: Array) -> tuple[Array, Array]:
    return (sums / np.maximum(counts, 1)[:, None]).astype(np.float32), counts > 0


def distances(features: Array, prototypes: Array, present: Array) -> Array:
    """Eq. 6: (samples, classes) Euclidean distances, infinite without a prototype.

    `features` is (samples, features), `prototypes` is (classes, features), and the mask
    `present` is (classes,).
    """
    distance: Array = scipy.spatial.distance.cdist(features, prototypes)
    distance[:, ~present] = np.inf
    return distance


def label_similarity(distance: Array) -> Array:
    """Eq. 7: the share of one label's samples that lies nearest to each prototype.

    `distance` is (samples, classes), and the result is (classes,).
    """
    samples, classes = distance.shape
    nearest: Array = distance.argmin(axis=1)
    return np.bincount(nearest, minlength=classes) / int(samples)


def task_similarity(similarities: Array, task_labels: Array) -> Array:
    """Eq. 8: the geometric mean of the rows, and zero for the task's own labels.

    `similarities` is (labels, classes), with a row for each label that has samples.
    `task_labels` is (task's classes,) of class indices, and the result is (classes,).
    """
    with np.errstate(divide="ignore"):
        score: Array = np.exp(np.log(similarities).mean(axis=0))
    score[task_labels] = 0
    return score


def relabel(
    distance: Array, labels: Array, task_labels: Array, *, by_task: bool = True
) -> Array:
    """Relabel one task in one buffer (Eq. 7-9): each sample's new class, or UNCHANGED.

    Without `by_task`, each label's own similarity takes the place of Eq. 8.

    `distance` is (samples, classes), and `task_labels` is (task's classes,) of class
    indices. `labels` and the result are (samples,).
    """
    targets = np.full(len(labels), UNCHANGED)
    groups = [rows for b in task_labels if len(rows := np.flatnonzero(labels == b))]
    if not groups or not np.isfinite(distance).any():
        return targets

    similarities = np.stack([label_similarity(distance[rows]) for rows in groups])
    shared = task_similarity(similarities, task_labels)
    for rows, own in zip(groups, similarities, strict=True):
        score = shared if by_task else task_similarity(own[None], task_labels)
        candidates = np.flatnonzero(score)
        # The most similar class comes last, so it wins a sample that several claim.
        for a in candidates[np.argsort(score[candidates], kind="stable")]:
            count = int(score[a] * len(rows) + 1e-9)  # 0.3 * 10 must not floor to 2
            nearest = np.argsort(distance[rows, a], kind="stable")[:count]
            targets[rows[nearest]] = a  # Eq. 9
    return targets
