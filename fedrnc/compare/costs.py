"""What a candidate's backbone costs, found before any site is asked."""

import time
from typing import Self

import numpy as np
from pydantic import BaseModel

from fedrnc import learning
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.data_prep.readers.folders import site_folder, walk
from fedrnc.data_prep.readers.images import is_image
from fedrnc.learning import backbones
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Settings

TRIES, ENOUGH = 4, 1  # the most timings of a batch, and the seconds that end them


class Costs(BaseModel, frozen=True):
    """The costs of a backbone at one size."""

    seconds: float  # for an image, on one core or the GPU of this machine
    kept: int  # the bytes of an image's features
    download: int  # for each machine, once

    @classmethod
    def measured(cls, settings: Settings) -> Self:
        """Download the backbone if need be, and time it. No cache flatters that."""
        spec = backbones.pretrained.describe_backbone(settings)
        architecture = Architecture.of(settings, spec)
        backbones.feature_pass.check_precision(architecture)
        device = learning.devices.server_device(settings.device)
        way = backbones.feature_pass.FeaturePass.of(architecture, device)
        images = np.full((way.batch, *[settings.data.size] * 2, 3), 128, np.uint8)
        # A busy machine must not make one candidate seem dearer than another.
        clock = time.process_time if device == "cpu" else time.perf_counter
        features, times = way(images), list[float]()  # the first call also loads it
        while len(times) < TRIES and sum(times) < ENOUGH:
            began = clock()
            way(images)
            times.append(clock() - began)
        backbones.feature_pass.release()
        size = backbones.hub.download_size(settings.model.name, spec.revision)[0]
        seconds = min(times) / len(images)
        return cls(seconds=seconds, kept=features[0].nbytes, download=size or 0)


def count_images(settings: Settings) -> int | None:
    """Count the image files of a simulation's sites. A deployment's are not known."""
    if not (root := settings.data.sites):
        return None
    rules = settings.federation
    names = site_folders(root, rules.forgotten | rules.removed)
    folders = (site_folder(root, name) for name in names)
    return sum(is_image(at / file) for at in folders for file in walk(at)[0])
