"""The stored form of a benchmark: one shard per site, and a test shard for the server.

A site's shard is a folder: a file of images and given labels per task, a manifest,
and the true labels in a file of their own that only the scorer and the oracle open.
"""

from pathlib import Path

import numpy as np
from pydantic import BaseModel

from fedrnc import storage
from fedrnc.data_prep.readers.dataset import LabelledImages, empty_images
from fedrnc.maths import Array
from fedrnc.protocol.messages import TaskInfo
from fedrnc.settings.values import Values

MANIFEST = "shard.safetensors"
TRUTH = "truth.safetensors"
TEST = "test.safetensors"


class Manifest(BaseModel):
    """Describes a shard, so that a site can join a run without its images."""

    recipe: Values  # the settings that made the shard
    tasks: list[TaskInfo]


class Classes(BaseModel):
    """This header names the classes that a file's integer labels stand for."""

    classes: list[str]
    origin: str = ""


def site_name(partition: int) -> str:
    """Name a simulated site. Partition 0 is `site-1`."""
    return f"site-{partition + 1}"


class Shard:
    """One site's tasks. With `true_labels` they come without their noise."""

    def __init__(self, folder: Path, *, true_labels: bool = False) -> None:
        self.folder = folder
        self.true_labels = true_labels
        self.manifest, _ = storage.load(folder / MANIFEST, Manifest)

    def describe(self) -> tuple[list[TaskInfo], Values]:
        tasks = self.manifest.tasks
        if self.true_labels:
            tasks = [
                task.model_copy(update={"hidden": sorted({*truth} - {*task.classes})})
                for task, truth in zip(tasks, self.truth(), strict=True)
            ]
        return tasks, self.manifest.recipe

    def read(self, task: int) -> LabelledImages:
        """One task, with its given labels."""
        header, arrays = storage.load(task_file(self.folder, task), Classes)
        return LabelledImages(arrays["images"], arrays["labels"], header.classes)

    def begin(self, task: int) -> tuple[list[str], Array]:
        labels = self.truth()[task] if self.true_labels else self.read(task).names()
        return labels, np.zeros(len(labels), bool)

    def images(self, rows: Array) -> tuple[Array, Array]:
        starts = np.cumsum([0, *(task.samples for task in self.manifest.tasks)])
        tasks = np.searchsorted(starts, rows, side="right") - 1
        parts = [
            self.read(t).images[rows[tasks == t] - starts[t]] for t in np.unique(tasks)
        ]
        none = empty_images(0, self.manifest.recipe["data.size"])
        return np.concatenate([none, *parts]), np.ones(len(rows), bool)

    def fingerprint(self, tasks: int) -> str:
        return " ".join(str(task.samples) for task in self.manifest.tasks[:tasks])

    def decisions(self) -> dict[int, str]:
        return {}

    def keys(self, rows: Array) -> list[bytes]:
        return []

    def chunks(self, places: Array) -> list[Array]:
        return [places]  # a task is one file, which is read whole

    def withdraw(self, rows: Array) -> None:
        raise AssertionError("a shard has all its images")

    def truth(self) -> list[list[str]]:
        """The true class of every sample, task by task."""
        header, arrays = storage.load(self.folder / TRUTH, Classes)
        tasks = range(len(self.manifest.tasks))
        return [
            [header.classes[c] for c in arrays[str(task)].tolist()] for task in tasks
        ]


def read_test_shard(folder: Path) -> tuple[LabelledImages, str]:
    """The test images, and in words where they come from."""
    header, arrays = storage.load(folder / TEST, Classes)
    test = LabelledImages(arrays["images"], arrays["labels"], header.classes)
    return test, header.origin


def write_images(path: Path, data: LabelledImages, origin: str = "") -> None:
    """Store images with their labels. `origin` says in words where they come from."""
    header = Classes(classes=data.classes, origin=origin)
    storage.save(path, header, {"images": data.images, "labels": data.labels})


def task_file(folder: Path, task: int) -> Path:
    """Locate a task's file in a shard. `task` counts from 0, and the names from 1."""
    return folder / f"task-{task + 1}.safetensors"
