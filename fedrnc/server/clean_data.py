"""Images with true labels at the server, for a method that declares `clean_data`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fedrnc import learning
from fedrnc.base.caches import image_key
from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.base.seeding import generator
from fedrnc.data_prep.benchmark.shards import Shard
from fedrnc.data_prep.own.server_folders import read_samples
from fedrnc.data_prep.readers.dataset import LabelledImages
from fedrnc.learning import backbones
from fedrnc.maths import Array
from fedrnc.protocol.events import warn
from fedrnc.runs.state import RunState
from fedrnc.settings.naming import Naming

FOLDER = "class folders of checked images at the server"


def clean_data(
    state: RunState, run_folder: Path, test_images: Iterable[Array], share: float
) -> tuple[Array, Array]:
    """The model's inputs and their labels. None of them is among the `test_images`."""
    settings = state.settings
    if settings.data.clean:
        data = _from_folder(state, settings.data.clean)
    elif state.simulated and not settings.has_plugin:  # which gets no true label
        data = _from_shards(state, run_folder / "data", share)
    else:
        raise UserError(f"data.clean: {settings.method} needs {FOLDER}")
    labels = data.labels_in(state.classes.names, loosely=state.merges_case)
    if unknown := [data.classes[c] for c in np.unique(data.labels[labels < 0])]:
        warn(f"the server leaves out {abridged(map(repr, unknown))}, which no site has")
    tested = {*map(image_key, test_images)}
    copies = np.array([image_key(image) in tested for image in data.images], bool)
    if copies.any():
        warn(f"the server leaves out {copies.sum()} clean image(s) that it tests on")
    rows = np.flatnonzero((labels >= 0) & ~copies)
    warn(f"{settings.method} has {len(rows):,} images with true labels at the server")
    device = learning.devices.server_device(settings.device)
    images = data.images[rows]
    return backbones.feature_cache.inputs_for(
        state.architecture, images, device
    ), labels[rows]


def _from_folder(state: RunState, folder: Path) -> LabelledImages:
    if not folder.is_dir():
        raise UserError(f"data.clean: {folder} is not a folder; give {FOLDER}")
    data = read_samples(folder, state.settings.data.frame)
    names = [*map(Naming(state.settings), data.names())]
    return LabelledImages.named(data.images, names)


def _from_shards(state: RunState, folder: Path, share: float) -> LabelledImages:
    """Draw a share of each site's first task, with its true labels.

    The sites keep these images too, so that every method meets the same sites.
    """
    images, names = [], []
    for site in sorted(state.active()):
        shard, rng = (
            Shard(folder / site),
            generator(state.settings.seed, "clean", site),
        )
        truth = shard.truth()[0]
        rows = rng.permutation(len(truth))[: round(share * len(truth))]
        images.append(shard.read(0).images[rows])
        names += [truth[row] for row in rows]
    return LabelledImages.named(np.concatenate(images), names)
