"""Split a set anew for each run, so that runs do not share their test images' luck."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from fedrnc.maths import Array, Rng
from fedrnc.maths.likeness import near_groups, with_scenes
from real.conditions import CONDITIONS, Case, Images
from real.features import images_of
from real.sets import SETS

OTHER_SOURCE = ("groceries", "smears")  # their own test images are left out
DECLARED = ("tiles",)  # their sites say which part each image shows
BURSTS = ("groceries",)  # they have several shots of a scene, found by its colours
IMAGES, PER_CLASS, MOST = 1000, 25, 0.7  # to train on: the more, within a share of all


@dataclass(frozen=True)
class Source:
    """All of a set's images that come from one source."""

    images: Images
    declared: bool

    @classmethod
    def of(cls, name: str, data: Path, out: Path) -> Self:
        images = replace(images_of(name, "photos", data, out), shots=None)
        if name in DECLARED:
            owners = [picture.owner for picture in SETS[name](data)]
            scenes = np.unique(owners, return_inverse=True)[1]
        else:
            scenes = near_groups(images.sketches)
        if name in BURSTS:
            scenes = with_scenes(scenes, images.sketches, images.truth)
        images = replace(images, scenes=scenes)
        if name in OTHER_SOURCE:
            images = _only(images, ~images.test)
        return cls(images, name in DECLARED)

    def deal(self, condition: str, rng: Rng) -> tuple[Case, Images] | None:
        """Draw whole scenes to train on, and leave the others to test on."""
        images = self.images
        wanted = min(max(IMAGES, PER_CLASS * images.classes), MOST * len(images.truth))
        luck = rng.random(images.scenes.max() + 1)[images.scenes]
        if images.said is not None:  # people labelled only the set's training images
            luck[images.test] = 1
        images = replace(images, test=luck > np.sort(luck)[int(wanted) - 1])
        if not (case := CONDITIONS[condition](images, rng)):
            return None
        if self.declared:  # a condition may have dropped images
            pairs = zip(images.inputs, images.scenes, strict=True)
            owners = {feature.tobytes(): scene + 1 for feature, scene in pairs}
            found = np.array([owners[feature.tobytes()] for feature in case.inputs])
            case = replace(case, owners=found)
        return case, images


def _only(images: Images, rows: Array) -> Images:
    names = "inputs", "truth", "test", "sketches", "cameras", "camera", "scenes"
    columns = {name: getattr(images, name) for name in names}
    return replace(images, **{n: c[rows] for n, c in columns.items() if c is not None})
