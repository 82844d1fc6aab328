"""Which class a sample is, given its looks, its label and the rest of its task.

docs/reference/fedrnc.md explains the steps.
"""

from collections.abc import Callable

import numpy as np
import scipy

from fedrnc.maths import Array
from fedrnc.maths.class_sums import (
    FAR,
    ClassSums,
    distances_by_owner,
    fair_distances,
    one_hot,
)
from fedrnc.maths.verdicts import NO_CLASS

CHANCE = 2  # this many samples under a label resemble another class by chance
# By pass and step. It comes in slowly, or no hidden class could ever outgrow it.
ALLOWANCES = np.minimum(np.arange(12, dtype=np.float32) / 4, 1).reshape(3, 4) * CHANCE
FLOOR = 0.01  # the share of a label's samples that may be anything at all
# What the evidence for another class than the label counts for, so that a slight
# miscalibration is not taken for noise. A task's own labels hide each other less often.
DISCOUNTS = np.array([0.9, 0.5], np.float32)  # outside its labels, and among them
PRICE = 8  # of sharper evidence: the log-likelihood that each factor of e must earn
SLACK = 1.035  # how much farther a group may be from a prototype than from its centre


def sharpness(scores: Array, given: Array, priors: Array) -> float:
    """The k for which softmax(k x scores) predicts the given labels best, from 1 on.

    Any share of them may be wrong: at random, or as the priors have it. Overlap makes
    errors that thin out away from a boundary, and so a low k. Noise makes errors that
    do not. Where the labels allow both readings, a price on k chooses overlap.

    `scores` and `priors` are (samples, classes), and `given` is (samples,).
    """
    rates = np.append(0, np.geomspace(0.005, 0.95, 12))

    def cost(log_power: float) -> float:
        chances = _chances(scores, np.exp(log_power))
        right = chances[np.arange(len(given)), given, None]
        fits = (
            np.log((1 - rates) * right + rates * wrong).sum(axis=0).max()
            for wrong in (1 / scores.shape[1], _dots(chances, priors)[:, None])
        )
        return float(PRICE * log_power - max(fits))

    best = scipy.optimize.minimize_scalar(
        cost, bounds=(0, 6), method="bounded", options={"xatol": 0.1}
    )
    return float(np.exp(best.x))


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


def infer(
    evidence: Callable[[Array], Array], own: Array, tasks: Array, believed: Array
) -> Array:
    """Infer the posterior, by EM over each task's priors. Each pass calibrates anew.

    `evidence` gives the most cautious log-likelihoods of the classes, from how far each
    label is `believed`. If it is NaN for a label, nothing is known, and it stands.

    `own` marks the given labels. It, the scores and the result are (samples, classes).
    `tasks` and `believed` are (samples,).
    """
    given, groups = own.argmax(axis=1), [tasks == task for task in np.unique(tasks)]
    priors, rivals = first_priors(given, own.shape[1]), np.zeros(own.shape, int)
    for now in groups:
        rivals[now] = own[now].max(axis=0) - own[now]  # the task's other labels
    weights = np.maximum(own, DISCOUNTS[rivals])
    for allowances in ALLOWANCES:
        scores = evidence(believed)
        known = ~np.isnan(scores).any(axis=1)
        # A mix-up of two labels may lower k. If it raised k, it would confirm itself.
        power = min(
            sharpness(scores[known], given[known], reading[known])
            for reading in (priors, np.where(rivals, 0, priors))
        )
        chances = own.copy()
        chances[known] = weights[known] * _chances(scores[known], power)
        for allowance in allowances:
            posterior: Array = priors * chances
            posterior /= posterior.sum(axis=1, keepdims=True)
            for now in groups:
                priors[now] = refit_priors(posterior[now], given[now], allowance)
        believed = _dots(posterior, own)
    return posterior


def from_prototypes(
    features: Array,
    rebates: Array,
    given: Array,
    tasks: Array,
    confirmed: Array,
    others: ClassSums,
    owners: Array,
) -> Array:
    """The posterior from distances to prototypes, which are refitted along the way.

    `others` holds all samples but these. `features` and their `rebates`, from
    `whitening`, are (samples, features). `given`, `tasks`, `owners` and the mask
    `confirmed` are (samples,). The result is (samples, classes).
    """
    own = one_hot(given, len(others.counts))

    def evidence(believed: Array) -> Array:
        shares = own * believed[:, None]
        distances = distances_by_owner(features, given, shares, others, owners)
        means = (others + ClassSums.of(features, shares)).means
        along = _dots(features, rebates)[:, None] - rebates @ means.T
        logs = np.log(distances + np.square(along))
        # As if all that makes the distances vary lay along the way between two classes.
        spread = logs.min(axis=1).std() + 0.01  # copies have none
        return np.where((distances == FAR) & (own > 0), np.nan, -logs / spread)

    return infer(evidence, own, tasks, confirmed)


def from_probabilities(probabilities: Array, given: Array, tasks: Array) -> Array:
    """The posterior with a model's outputs as the evidence.

    `given` and `tasks` are (samples,). `probabilities` and the result are
    (samples, classes).
    """
    scores = np.log(probabilities + 1e-30) / 2  # a model may be too sure of itself
    own = one_hot(given, probabilities.shape[1])
    return infer(lambda believed: scores, own, tasks, np.ones(len(given)))


def decide(posterior: Array, given: Array, confidence: float) -> Array:
    """Choose the given label if it has half, another class that is sure, or NO_CLASS.

    `posterior` is (samples, classes). `given` and the result are (samples,).
    """
    stands = posterior[np.arange(len(given)), given] >= 0.5
    sure = posterior.max(axis=1) >= confidence
    return np.where(stands, given, np.where(sure, posterior.argmax(axis=1), NO_CLASS))


def mostly_wrong(features: Array, given: Array, others: ClassSums) -> bool:
    """Whether these labels clearly tell less than half as much as the others' labels.

    However classes overlap, rightly labelled samples lie at their prototypes on
    average. Wrong labels draw that average towards the middle of all classes.

    `features` is (samples, features), each of length one, and `given` is (samples,).
    """
    shared = others.counts[given] > 1
    if shared.sum() < 2:
        return False
    ours, means = features[shared], others.means[given[shared]]
    errors = (1 - _dots(means, means)) / (others.counts[given[shared]] - 1)
    ways = means - means.mean(axis=0)
    expected = np.mean(_dots(ways, ways) - errors)
    found = _dots(ours - ours.mean(axis=0), ways)
    return bool(found.mean() + 2 * scipy.stats.sem(found) < expected / 2)


def outranked(distances: Array, given: Array) -> Array:
    """Mark the labels that are not among a sample's nearest classes.

    `distances` is (samples, classes). `given` and the boolean result are (samples,).
    """
    own, known = distances[np.arange(len(given)), given], np.sum(distances[0] < FAR)
    nearer = np.sum(distances < own[:, None], axis=1)
    marked: Array = (own < FAR) & (nearer >= max(min(3, known // 2), 0.03 * known, 1))
    return marked


def strangers(features: Array, classes: Array, known: ClassSums) -> Array:
    """Mark the samples which, as a group, resemble each other more than their class.

    That is how an unknown class looks when it lands on the nearest known one.

    `features` is (samples, features). `classes`, which gives each sample's, and the
    boolean result are (samples,).
    """
    groups = one_hot(classes, len(known.counts))
    nothing = ClassSums.of(features[:0], groups[:0])
    to_centre = fair_distances(features, classes, groups, nothing) * groups
    to_class = fair_distances(features, classes, 0 * groups, known) * groups
    marked: Array = to_class.sum(axis=0) > SLACK * to_centre.sum(axis=0)
    return marked[classes]


def _dots(first: Array, second: Array) -> Array:
    products: Array = np.einsum("ij,ij->i", first, second)
    return products


def _chances(scores: Array, power: float) -> Array:
    """A softmax that stays above zero."""
    logits = np.float32(power) * (scores - scores.max(axis=1, keepdims=True))
    odds: Array = np.exp(np.maximum(logits, -40))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds
