"""Score the global model on the server's test images. They steer nothing."""

from pathlib import Path

import numpy as np

from fedrnc.data_prep import shards
from fedrnc.data_prep.dataset import LabelledImages, indices
from fedrnc.data_prep.folders import read_class_folders
from fedrnc.data_prep.sources import load_dataset
from fedrnc.errors import UserError
from fedrnc.learning import training
from fedrnc.learning.devices import choose_device
from fedrnc.learning.models import load_model
from fedrnc.maths.metrics import class_accuracy
from fedrnc.settings import Data, Settings
from fedrnc.strategies.checkpoint import Checkpoint, Progress


class Examiner:
    def __init__(self, settings: Settings, run_folder: Path) -> None:
        self.settings = settings
        self.test, self.test_split = _load_test(settings.data, run_folder)
        if (size := self.test.images.shape[1]) != settings.data.size:
            raise UserError(f"data.size: the test shard was split at {size}; set that")

    def check_overlap(self, progress: Progress) -> None:
        """Fail now, rather than after training, if the test set is the wrong one."""
        tasks = (task for member in progress.members.values() for task in member.tasks)
        if {*self.test.classes}.isdisjoint(c for task in tasks for c in task.classes):
            raise UserError(
                "data.test: the server has no test image of any site's class; set it "
                "to the `test` folder that was split with the sites' shards"
            )

    def score(self, checkpoint: Checkpoint) -> dict[str, float]:
        """The accuracy on each class that has been visible, choosing among those."""
        progress, settings = checkpoint.progress, self.settings
        labels = self.test.labels_in(progress.visible)
        rows = np.flatnonzero(labels >= 0)
        # `device` is for the sites, so a server without a GPU still scores.
        device = choose_device("cpu" if settings.device == "cpu" else "auto")
        weights = checkpoint.records["weights"]
        model = load_model(settings.model.name, settings.data.size, weights, device)
        logits = training.logits(model, self.test.images[rows])
        predicted = logits[:, indices(progress.visible, progress.classes)].argmax(
            axis=1
        )
        accuracy = class_accuracy(predicted, labels[rows], len(progress.visible))
        scores = zip(progress.visible, accuracy.tolist(), strict=True)
        return {name: value for name, value in scores if not np.isnan(value)}


def _load_test(data: Data, run_folder: Path) -> tuple[LabelledImages, str]:
    folder = data.test or run_folder / "data" / "test"
    if (folder / shards.TEST).exists():
        return shards.read_test_shard(folder)
    if data.test:
        return read_class_folders(
            data.test, data.size
        ), "the class folders of data.test"
    dataset = load_dataset(data)
    return dataset.test, dataset.test_split
