"""Score a model on labelled images. `evaluate` and its result are public Python API."""

from fedrnc.evaluate.evaluation import evaluate
from fedrnc.evaluate.result import Evaluation

__all__ = ["Evaluation", "evaluate"]
