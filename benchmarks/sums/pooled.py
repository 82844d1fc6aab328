"""What is possible with all features in one place: scikit-learn, and cleanlab."""

import numpy as np
from cleanlab.filter import find_label_issues
from real.pooled import best_precision, logistics, out_of_fold, within_classes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from fedrnc.maths import Array
from sums.runs import Run


def logits(run: Run, rows: Array, labels: Array, **options: object) -> Array:
    """On the test images, of a logistic regression on features whitened within classes.

    That did better than any penalty on the features as they are.
    """
    features, labels = run.features[rows].astype(float), labels[rows]
    classes, counts = np.unique(labels, return_counts=True)
    centre, (basis, penalty) = features.mean(axis=0), within_classes(features, labels)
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
        self.probabilities = out_of_fold(run.features, run.given)

    def precision(self) -> float:
        """Its average precision at finding the wrong labels."""
        return best_precision(self.run.given, self.probabilities, self.run.wrong)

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
