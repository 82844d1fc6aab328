"""Split a benchmark among sites: load it, deal the tasks, add noise, write shards."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedrnc import storage
from fedrnc.config import Values, values_of
from fedrnc.data_prep import shards
from fedrnc.data_prep.dataset import Dataset, LabelledImages
from fedrnc.data_prep.noise import add_noise
from fedrnc.data_prep.sources import load_dataset
from fedrnc.data_prep.streams import Pool, Stream, clean_streams, fit_to_data
from fedrnc.protocol import TaskInfo
from fedrnc.settings import Data, Settings

RECIPE = ("seed", "tasks", "data.size", "split.", "noise.")


def split_keys(settings: Settings) -> Values:
    """All the settings that the shards depend on."""
    keys = ("clients", "data.", *RECIPE)
    return {k: v for k, v in values_of(settings).items() if k.startswith(keys)}


def write_shards(
    settings: Settings, folder: Path, load: Callable[[Data], Dataset] = load_dataset
) -> None:
    """Split the data into `site-1/`, `site-2/`, ... and `test/`, all or nothing."""
    dataset = load(settings.data)
    train = dataset.train
    settings = fit_to_data(settings, len(train.classes), len(train.labels))
    pool = Pool(train.labels, len(train.classes), settings.seed)
    streams = add_noise(clean_streams(settings, pool, train.classes), settings, pool)
    recipe = {k: v for k, v in values_of(settings).items() if k.startswith(RECIPE)}

    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    for partition, stream in enumerate(streams):
        _write_site(partial / shards.site_name(partition), train, stream, recipe)
    shards.write_images(
        partial / "test" / shards.TEST, dataset.test, dataset.test_split
    )
    partial.rename(folder)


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
