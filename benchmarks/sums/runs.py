"""A finished run of `fedrnc-sums`, with its sites' features pooled for comparison."""

import json
from itertools import chain
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

from fedrnc.data_prep.benchmark.shards import Shard
from fedrnc.data_prep.readers.dataset import indices
from fedrnc.results.evaluation import TestSet
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.site.store.state import SiteState


class Run:
    def __init__(self, out: Path) -> None:
        self.result = json.loads((out / "result.json").read_text())
        self.checkpoint = checkpoint = Checkpoint.load(out)
        state, parts = checkpoint.state, []
        self.classes = state.classes.names
        for site in sorted(state.members):
            stored = SiteState.load(out / "sites" / site)
            fit = stored.stored["fit"]
            truth = chain(*Shard(out / "data" / site).truth())
            parts.append(
                (
                    stored.by_row["features"][fit["rows"]],
                    fit["classes"][fit["given"]],
                    indices(truth, self.classes)[fit["rows"]],
                    fit["scores"],
                    fit["verdicts"] != fit["given"],
                )
            )
        self.features, self.given, true, self.score, self.changed = map(
            np.concatenate, zip(*parts, strict=True)
        )
        self.wrong = self.given != true
        test = TestSet(state, out)
        self.test_labels = test.test.labels_in(self.classes)
        self.test_features = test.inputs(np.arange(len(self.test_labels)))

    def figures(self) -> dict[str, float]:
        tasks = [one.task for one in self.checkpoint.state.history.rounds]
        figures = {
            "`fedrnc-sums`": self.result["accuracy"],
            "Exchanges in its longest fit": np.bincount(tasks).max(),
            "Labels changed or set aside, %": 100 * self.changed.mean(),
        }
        if self.wrong.any():
            # The gap between the mean score and the share of wrong labels, in ten bins.
            bins = np.minimum(10 * self.score, 9).astype(int)
            gaps = np.abs(np.bincount(bins, self.score - self.wrong)).sum()
            figures |= {
                "Of those, truly wrong, %": 100 * self.wrong[self.changed].mean(),
                "Calibration error of its scores, points": 100 * gaps / len(bins),
                "Average precision": 100
                * average_precision_score(self.wrong, self.score),
            }
        return figures
