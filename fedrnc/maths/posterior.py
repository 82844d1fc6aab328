"""Which class a sample is, given its looks, its label and the rest of its task.

docs/fedrnc-plus.md explains the steps.
"""

import numpy as np
import scipy

from fedrnc.maths import Array
from fedrnc.maths.class_sums import FAR, ClassSums, fair_distances, one_hot
from fedrnc.maths.verdicts import NO_CLASS

CHANCE = 2  # this many samples under a label resemble another class by chance
# The allowance comes in slowly, or no hidden class could ever outgrow it.
ALLOWANCES = np.minimum(np.arange(10) / 4, 1).astype(np.float32) * CHANCE
FLOOR = 0.01  # the share of a label's samples that may be anything at all
CAUTION = 0.75  # on the sharpness, since the trusted samples are the easy ones
# Where classes lie far apart, a few wrong labels would drag the fit to nothing.
SHARPNESS = (8, 40)
SLACK = 1.1  # how much farther a group may be from a prototype than from its centre
ALARM = 0.2  # the share of outranked labels that hard samples alone do not explain


def sharpness(distances: Array, labels: Array) -> float:
    """The power k for which distance^-k predicts the labels best, with caution.

    `distances` is (samples, classes), and `labels` is (samples,).
    """
    known = distances[np.arange(len(labels)), labels] < FAR
    logs, right = np.log(distances[known]), (np.arange(known.sum()), labels[known])
    best = scipy.optimize.minimize_scalar(
        lambda k: (
            -scipy.special.log_softmax(-np.float32(k) * logs, axis=1)[right].sum()
        ),
        bounds=SHARPNESS,
        method="bounded",
        options={"xatol": 0.2},
    )
    return CAUTION * float(best.x)


def first_priors(given: Array, classes: int) -> Array:
    """Put half of each sample's prior on its label, and spread the rest evenly.

    `given` is (samples,), and the result is (samples, classes).
    """
    return (one_hot(given, classes) + 1 / classes) / 2


def refit_priors(posterior: Array, given: Array, allowance: float) -> Array:
    """For each sample of a task, how common each class is under its label.

    Another class counts beyond the allowance only: under this label, or in the task.

    `given` is (samples,). `posterior` and the result are (samples, classes).
    """
    labels, group = np.unique(given, return_inverse=True)
    sizes = np.bincount(group).astype(np.float32)[:, None]
    counts = one_hot(group, len(labels)).T @ posterior
    own = one_hot(labels, posterior.shape[1])
    hidden = counts * (1 - own)
    under_label = np.maximum(hidden - allowance, 0) / sizes
    in_task = np.maximum(hidden.sum(axis=0) - 2 * allowance, 0) / len(given)
    shares = np.where(own, (counts + 1) / sizes, np.maximum(under_label, in_task))
    priors: Array = shares[group] + FLOOR / posterior.shape[1]
    return priors


def from_prototypes(
    features: Array, given: Array, confirmed: Array, others: ClassSums, power: float
) -> tuple[Array, Array]:
    """One task's posterior by EM, and its samples' distances to the prototypes.

    `others` holds all samples but these. The labels' own prototypes are refitted too,
    starting from the `confirmed` samples.

    `features` is (samples, features). `given` and the mask `confirmed` are (samples,).
    Both results are (samples, classes).
    """
    classes, rows = len(others.counts), np.arange(len(given))
    own = one_hot(given, classes)
    shares, priors = own * confirmed[:, None], first_priors(given, classes)
    for allowance in ALLOWANCES:
        distances = fair_distances(features, given, shares, others)
        alone = distances[rows, given] == FAR  # nothing speaks against such a label
        distances[alone, given[alone]] = distances[alone].min(axis=1)
        posterior: Array = scipy.special.softmax(
            np.log(priors) - power * np.log(distances), axis=1
        )
        priors, shares = refit_priors(posterior, given, allowance), posterior * own
    return posterior, distances


def from_probabilities(probabilities: Array, given: Array) -> Array:
    """One task's posterior by the same EM, with a model's outputs as the evidence.

    `given` is (samples,). `probabilities` and the result are (samples, classes).
    """
    evidence = probabilities.astype(np.float64) + 1e-30
    priors = first_priors(given, evidence.shape[1])
    for allowance in ALLOWANCES:
        posterior: Array = priors * evidence
        posterior /= posterior.sum(axis=1, keepdims=True)
        priors = refit_priors(posterior, given, allowance)
    return posterior


def decide(posterior: Array, given: Array, confidence: float) -> Array:
    """The given label if it has half, another class if it is that sure, or NO_CLASS.

    `posterior` is (samples, classes). `given` and the result are (samples,).
    """
    stands = posterior[np.arange(len(given)), given] >= 0.5
    sure = posterior.max(axis=1) >= confidence
    return np.where(stands, given, np.where(sure, posterior.argmax(axis=1), NO_CLASS))


def outranked(distances: Array, given: Array, standing: Array) -> Array:
    """Mark standing labels that are not among the nearest classes, if there are many.

    Heavy noise blurs the prototypes until no distance is telling, but their order is.

    `distances` is (samples, classes). `given`, the mask `standing` and the boolean
    result are (samples,).
    """
    own = distances[np.arange(len(given)), given]
    nearer = np.sum(distances < own[:, None], axis=1)
    marked = standing & (nearer >= max(3, 0.03 * np.sum(distances[0] < FAR)))
    alarming: Array = marked & (marked.mean() > ALARM)
    return alarming


def strangers(features: Array, distances: Array, classes: Array) -> Array:
    """Mark the samples which, as a group, resemble each other more than their class.

    That is how an unknown class looks when it lands on the nearest known one.

    `features` is (samples, features), and `distances` is (samples, classes). `classes`,
    which gives each sample's, and the boolean result are (samples,).
    """
    groups = one_hot(classes, distances.shape[1])
    nothing = ClassSums.of(features[:0], groups[:0])
    to_centre = (fair_distances(features, classes, groups, nothing) * groups).sum(
        axis=0
    )
    marked: Array = (distances * groups).sum(axis=0) > SLACK * to_centre
    return marked[classes]
