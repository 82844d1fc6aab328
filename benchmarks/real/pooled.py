"""What is possible with all features in one place: scikit-learn, and cleanlab.

Each figure is the best of several tries, chosen with the answers, which favours them.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.covariance import oas
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

from fedrnc.maths import Array
from real.conditions import Case
from real.federation import balanced_accuracy

SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
SHRINKAGE = 0.25  # even an exact covariance overrates its faintest directions


def on_right_labels(case: Case) -> dict[str, float]:
    """Class-balanced ridge and logistic regression, on the rightly labelled images."""
    case = case.only(~case.wrong)
    scaler = StandardScaler().fit(case.inputs)
    train, test = map(scaler.transform, (case.inputs, case.test_inputs))
    classes, labels = np.unique(case.given, return_inverse=True)
    predictions = [classes[found] for found in _ridges(train, labels, test)]
    for strength in (0.003, 0.03):
        model = LogisticRegression(C=strength, class_weight="balanced", tol=1e-3)
        predictions.append(model.fit(train, case.given).predict(test))
    basis, penalty = within_classes(train, case.given)
    model = LogisticRegression(C=1 / penalty, class_weight="balanced", tol=1e-3)
    predictions.append(model.fit(train @ basis, case.given).predict(test @ basis))
    return {"accuracy": max(balanced_accuracy(case.test_truth, p) for p in predictions)}


def within_classes(features: Array, labels: Array) -> tuple[Array, float]:
    """The basis in which the shrunk covariance within classes is round, and a penalty.

    That is half the mean squared distance from a sample to its class's mean.
    """
    classes, places = np.unique(labels, return_inverse=True)
    means = np.stack([features[labels == c].mean(axis=0) for c in classes])
    residuals = features - means[places]
    values, vectors = np.linalg.eigh(oas(residuals, assume_centered=True)[0])
    basis = vectors / np.sqrt((1 - SHRINKAGE) * values + SHRINKAGE * values.mean())
    return basis, np.square(residuals @ basis).sum(axis=1).mean() / 2


def _ridges(train: Array, labels: Array, test: Array) -> list[Array]:
    """The predictions under several penalties, from one eigendecomposition."""
    counts = np.bincount(labels)
    weights = (counts.mean() / counts[labels]).astype("f4")[:, None]
    centre = (weights * train).mean(axis=0)
    weighted = weights * (train - centre)
    values, vectors = np.linalg.eigh(weighted.T @ (train - centre))
    sums = vectors.T @ (weighted.T @ np.eye(len(counts), dtype="f4")[labels])
    turned = (test - centre) @ vectors
    return [
        (turned @ (sums / (values[:, None] + penalty))).argmax(axis=1)
        for penalty in (1e2, 3e2, 1e3, 3e3, 1e4)
    ]


def cleanlab(case: Case) -> dict[str, float]:
    """Its average precision at finding wrong labels, from five-fold probabilities."""
    if not case.wrong.any():
        return {}
    inputs = StandardScaler().fit_transform(case.inputs)
    labels = np.unique(case.given, return_inverse=True)[1]
    probabilities = out_of_fold(inputs, labels)
    return {"precision": best_precision(labels, probabilities, case.wrong)}


def logistics() -> list[LogisticRegression]:
    """The models that cleanlab is tried with."""
    return [LogisticRegression(C=strength, tol=1e-3) for strength in (0.001, 0.01)]


def out_of_fold(
    inputs: Array, labels: Array, models: Sequence[LogisticRegression] = ()
) -> list[Array]:
    """Five-fold probabilities, (samples, classes), from these models or those."""
    with warnings.catch_warnings(action="ignore"):  # a class may miss a fold
        return [
            cross_val_predict(model, inputs, labels, method="predict_proba")
            for model in models or logistics()
        ]


def best_precision(labels: Array, probabilities: list[Array], wrong: Array) -> float:
    """The best average precision of cleanlab's scores for `wrong`, in percent."""
    qualities = (
        get_label_quality_scores(labels, found, method=score)
        for found in probabilities
        for score in SCORES
    )
    return 100 * max(average_precision_score(wrong, -q) for q in qualities)
