"""What is possible with all features in one place: scikit-learn, and cleanlab."""

from collections.abc import Callable
from functools import partial

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from fedrnc.maths.regression import penalty_of
from fedrnc.maths.whitening import Whitening
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.model_selection import cross_val_predict

from fedrnc.maths import Array
from fedrnc.maths.class_sums import one_hot
from sums.runs import Run

SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
LOGISTIC = [partial(LogisticRegression, C=c, tol=1e-3) for c in (0.001, 0.01)]
DISCRIMINANTS = [
    partial(LinearDiscriminantAnalysis, solver="lsqr", shrinkage=share)
    for share in ("auto", 0.1, 0.3)
]


def logits(run: Run, rows: Array, labels: Array, **options: object) -> Array:
    """On the test images, of a logistic regression with our whitening and penalty.

    That did better than any penalty on the features as they are.
    """
    features = run.features[rows].astype(float)
    sums = (
        one_hot(labels[rows], len(run.classes)).T
        @ np.c_[features, np.ones(len(features))]
    )
    space = Whitening.of(features.T @ features, sums)
    model = LogisticRegression(C=1 / penalty_of(space), max_iter=1000, **options)
    model.fit((features - space.centre) @ space.basis, labels[rows])
    found = model.decision_function((run.test_features - space.centre) @ space.basis)
    return found if "class_weight" in options else found - np.log(sums[:, -1])


def accuracy(run: Run, predicted: Array) -> float:
    return 100 * balanced_accuracy_score(run.test_labels, predicted)


def on_right_labels(run: Run) -> float:
    """The accuracy of pooled training on the rightly labelled samples alone."""
    return accuracy(run, logits(run, ~run.wrong, run.given).argmax(axis=1))


def cleanlab(run: Run, finders: list[Callable], refits: list[Callable]) -> tuple:
    """Its average precision, and the accuracy of a refit without what it flags.

    Each is the best over its scores and these classifiers, chosen with the answers.
    """
    precisions, accuracies = [], [np.nan]
    for finder in finders:
        probabilities = cross_val_predict(
            finder(), run.features, run.given, method="predict_proba"
        )
        for score in SCORES:
            quality = get_label_quality_scores(run.given, probabilities, method=score)
            precisions.append(100 * average_precision_score(run.wrong, -quality))
        if refits:
            clean = ~find_label_issues(run.given, probabilities, n_jobs=1)
        for refit in refits:
            model = refit().fit(run.features[clean], run.given[clean])
            accuracies.append(accuracy(run, model.predict(run.test_features)))
        if refits is LOGISTIC:  # it may have our whitening too
            accuracies.append(accuracy(run, logits(run, clean, run.given).argmax(1)))
    return max(precisions), np.nanmax(accuracies) if refits else None
