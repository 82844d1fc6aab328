"""Split a benchmark among sites: load it, deal the tasks, add noise, write shards."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedrnc import storage
from fedrnc.base.caches import image_key
from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark import shards
from fedrnc.data_prep.benchmark.noise import STLM, Confusion, Lookalike, add_noise
from fedrnc.data_prep.benchmark.noise_tables import (
    read_confusions,
    read_given_labels,
    read_owners,
)
from fedrnc.data_prep.benchmark.partition import grouped, noisy_clients
from fedrnc.data_prep.benchmark.streams import (
    Pool,
    Stream,
    Task,
    clean_streams,
    fit_to_data,
)
from fedrnc.data_prep.readers.dataset import Dataset, LabelledImages, check_room
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.maths import Array
from fedrnc.protocol.messages import TaskInfo
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Data, Noise, Settings
from fedrnc.settings.values import PATH_KEYS, Values, values_of
from fedrnc.storage import sync_folder

log = logging.getLogger(__name__)

RECIPE = ("seed", "tasks", "data.size", "data.crop", "data.bits", "split.", "noise.")
TYPICAL = 100  # images behind a class's mean, for lookalike noise


def split_keys(settings: Settings) -> Values:
    """All the settings that the shards depend on."""
    keys = ["clients", "data.", *RECIPE]
    if settings.noise.kind == "lookalike" and settings.model.fixed:
        keys.append("model.")
    values = values_of(settings)
    del values["data.clean"]
    return {k: v for k, v in values.items() if k.startswith((*keys,))}


def write_shards(
    settings: Settings, folder: Path, load: Callable[[Data], Dataset] = load_dataset
) -> None:
    """Split the data into `site-1/`, `site-2/`, ... and `test/`, all or nothing."""
    dataset = load(settings.data)
    train = dataset.train
    settings = fit_to_data(settings, len(train.classes), len(train.labels))
    streams = deal(settings, train)
    sizes = (len(task.rows) for stream in streams for task in stream)
    check_room(max(len(dataset.test.labels), *sizes), settings.data.size)
    if copies := _count_copies(dataset):
        log.warning(
            "Warning: %d test image(s) are also among the training ones", copies
        )
    recipe = {
        k: v
        for k, v in values_of(settings).items()
        if k.startswith(RECIPE) and k not in PATH_KEYS
    }

    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    for partition, stream in enumerate(streams):
        _write_site(partial / shards.site_name(partition), train, stream, recipe)
    shards.write_images(
        partial / "test" / shards.TEST, dataset.test, dataset.test_split
    )
    partial.rename(folder)
    sync_folder(folder.parent)


def _count_copies(dataset: Dataset) -> int:
    trained = {*map(image_key, dataset.train.images)}
    return sum(image_key(image) in trained for image in dataset.test.images)


def deal(settings: Settings, train: LabelledImages) -> list[Stream]:
    """Each client's tasks, with their noise. `settings` has been fitted to the data."""
    noise, labels = settings.noise, train.labels
    if noise.kind == "client":
        return noisy_clients(settings, labels, len(train.classes))
    if noise.kind == "file":  # images are dealt by these labels, and none is added
        labels = read_given_labels(_table(settings), noise.column, train)
        if settings.split.by:
            groups = grouped(owners_of(settings))
            return [[Task(rows, labels[rows])] for rows in groups]
        settings = settings.model_copy(update={"noise": Noise(rate=0)})
    pool = Pool(labels, len(train.classes), settings.seed)
    streams = clean_streams(settings, pool, train.classes)
    assert settings.split.hidden
    model: STLM | Lookalike = STLM(pool, streams, settings.split.hidden)
    if noise.kind == "confusion":
        counts = read_confusions(_table(settings), train.classes)
        model = Confusion(pool, streams, settings.split.hidden, counts)
    elif noise.kind == "lookalike":
        model = Lookalike(pool, _class_means(settings, train))
    return add_noise(streams, settings, model)


def owners_of(settings: Settings) -> Array:
    """With `split.by`, the site of each training image, from 0."""
    assert settings.split.by
    return read_owners(_table(settings), settings.split.by, settings.noise.column)


def _table(settings: Settings) -> Path:
    if not (settings.noise.table and settings.noise.table.is_file()):
        raise UserError(
            f"noise.table: {settings.noise.kind} noise needs a CSV file here"
        )
    return settings.noise.table


def _class_means(settings: Settings, train: LabelledImages) -> Array:
    """Average each class, in frozen features if the run has them, or else in pixels."""
    classes = range(len(train.classes))
    groups = [
        train.images[np.flatnonzero(train.labels == c)[:TYPICAL]] for c in classes
    ]
    if settings.model.fixed or settings.data.crop == "whole":
        from fedrnc.learning.backbones.feature_cache import inputs_for
        from fedrnc.learning.backbones.pretrained import describe_backbone
        from fedrnc.learning.devices import server_device

        spec = describe_backbone(settings) if settings.model.fixed else None
        architecture, device = (
            Architecture.of(settings, spec),
            server_device(settings.device),
        )
        groups = [inputs_for(architecture, group, device) for group in groups]
        if spec:  # tokens for an adapter may follow
            groups = [group[:, : spec.width] for group in groups]
    return np.stack([group.mean(axis=0).ravel() for group in groups])


def _write_site(
    folder: Path, train: LabelledImages, stream: Stream, recipe: Values
) -> None:
    infos, truth = [], {}
    for index, task in enumerate(stream):
        names = [train.classes[label] for label in task.given]
        given = LabelledImages.named(train.images[task.rows], names)
        shards.write_images(shards.task_file(folder, index), given)
        truth[str(index)] = train.labels[task.rows]
        infos.append(
            TaskInfo(
                classes=given.classes,
                samples=len(names),
                wrong=int(np.sum(task.given != train.labels[task.rows])),
            )
        )
    storage.save(folder / shards.TRUTH, shards.Classes(classes=train.classes), truth)
    storage.save(
        folder / shards.MANIFEST, shards.Manifest(recipe=recipe, tasks=infos), {}
    )
