"""What all contenders share: the settings, the images and the first weights."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from fedrnc.data_prep.benchmark.shards import Shard, site_name
from fedrnc.data_prep.benchmark.split import write_shards
from fedrnc.data_prep.readers.dataset import Dataset
from fedrnc.learning import models
from fedrnc.maths import Array
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.job import Job
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Settings
from fedrnc.settings.values import Values

FEDAVG = {
    "method": "fedavg",
    "device": "cpu",
    "tasks": 1,
    "noise.kind": "client",  # equal shares of all classes
    "noise.rate": 0,
    "train.flip": True,
}


@dataclass(frozen=True)
class Workload:
    folder: Path
    settings: Settings
    classes: tuple[str, ...]

    @classmethod
    def create(cls, folder: Path, data: Dataset, images: int, values: Values) -> Self:
        """A run's folder, with some of the images split among its clients."""
        rows = np.random.default_rng(0).permutation(len(data.train.labels))[:images]
        part = Dataset(data.train.select(rows), data.test, data.test_split)
        folder.mkdir()
        checkpoint = Job(values=FEDAVG | values, out=folder).open(
            simulated=True, split=lambda *asked: write_shards(*asked, lambda _: part)
        )
        checkpoint.state.classes.add("all", data.train.classes, [], str)
        checkpoint.save(folder)
        return cls.open(folder)

    @classmethod
    def open(cls, folder: Path) -> Self:
        state = Checkpoint.load(folder).state
        return cls(folder, state.settings, tuple(state.classes.names))

    @property
    def clients(self) -> range:
        return range(self.settings.clients or 0)

    def data(self, client: int) -> tuple[Array, Array]:
        task = Shard(self.folder / "data" / site_name(client)).read(0)
        return task.images, task.labels_in(self.classes)

    def model(self) -> models.Classifier:
        return first_model(self.settings, len(self.classes))


def first_model(settings: Settings, classes: int) -> models.Classifier:
    """The product's: channels-last, over uint8 images with their channels last."""
    architecture = Architecture.of(settings)
    weights = models.grow_head(
        models.initial_weights(architecture, settings.seed), classes
    )
    return models.load_model(architecture, weights, "cpu")


def arguments() -> tuple[Workload, int]:
    """A contender is started with the workload's folder and the port of its gate."""
    return Workload.open(Path(sys.argv[1])), int(sys.argv[2])
