"""What is possible with all features in one place: scikit-learn, and cleanlab."""

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.covariance import oas
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.model_selection import cross_val_predict

from fedrnc.maths import Array
from sums.runs import Run

SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
LEAST_SHRINKAGE = 0.25  # even an exact covariance overrates its faintest directions


def logistics() -> list[LogisticRegression]:
    return [LogisticRegression(C=strength, tol=1e-3) for strength in (0.001, 0.01)]


def whitening(residuals: Array) -> Array:
    """The basis in which their covariance, shrunk towards the identity, is round."""
    values, vectors = np.linalg.eigh(oas(residuals, assume_centered=True)[0])
    shrunk = (1 - LEAST_SHRINKAGE) * values + LEAST_SHRINKAGE * values.mean()
    return vectors / np.sqrt(shrunk)


def logits(run: Run, rows: Array, labels: Array, **options: object) -> Array:
    """On the test images, of a logistic regression on features whitened within classes.

    The penalty is half the mean squared distance from a sample to its class's mean.
    That did better than any penalty on the features as they are.
    """
    features, labels = run.features[rows].astype(float), labels[rows]
    classes, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.stack([features[labels == c].mean(axis=0) for c in classes])
    residuals, centre = features - means[places], features.mean(axis=0)
    basis = whitening(residuals)
    penalty = np.square(residuals @ basis).sum(axis=1).mean() / 2
    model = LogisticRegression(C=1 / penalty, max_iter=1000, **options)
    model.fit((features - centre) @ basis, labels)
    found = np.full((len(run.test_features), len(run.classes)), -np.inf)
    found[:, classes] = model.decision_function((run.test_features - centre) @ basis)
    if "class_weight" not in options:
        found[:, classes] -= np.log(counts)
    return found


def accuracy(run: Run, predicted: Array) -> float:
    return 100 * balanced_accuracy_score(run.test_labels, predicted)


def on_right_labels(run: Run) -> float:
    """The accuracy of pooled training on the rightly labelled samples alone."""
    return accuracy(run, logits(run, ~run.wrong, run.given).argmax(axis=1))


class Cleanlab:
    """Each figure is the best of several tries, chosen with the answers."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.probabilities = [
            cross_val_predict(model, run.features, run.given, method="predict_proba")
            for model in logistics()
        ]

    def precision(self) -> float:
        """Its average precision at finding the wrong labels."""
        qualities = (
            get_label_quality_scores(self.run.given, found, method=score)
            for found in self.probabilities
            for score in SCORES
        )
        return 100 * max(average_precision_score(self.run.wrong, -q) for q in qualities)

    def refitted(self) -> float:
        """The accuracy of pooled training without the samples that it flags."""
        run, predictions = self.run, []
        for found in self.probabilities:
            clean = ~find_label_issues(run.given, found, n_jobs=1)
            predictions.append(logits(run, clean, run.given).argmax(axis=1))
            for model in logistics():
                model.fit(run.features[clean], run.given[clean])
                predictions.append(model.predict(run.test_features))
        return max(accuracy(run, predicted) for predicted in predictions)
