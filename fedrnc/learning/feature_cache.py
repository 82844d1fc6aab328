"""A frozen backbone's features, by the content of each image, for a whole machine."""

from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from fedrnc.base.caches import FEATURES, database, image_key, trim_features
from fedrnc.base.folders import cache_folder
from fedrnc.base.progress import counted
from fedrnc.learning.models import scaled
from fedrnc.learning.pretrained import checked_backbone
from fedrnc.maths import Array
from fedrnc.settings.design import Design, Pretrained

BATCH = 16
LOOK_UP = 128
IN_MEMORY = 60_000  # features that a process keeps between steps


def inputs_for(design: Design, images: Array, device: str) -> Array:
    """What the design's network takes: the images, or their frozen features."""
    if not (design.frozen and design.pretrained):
        return images

    @torch.inference_mode()
    def compute(batch: Array) -> Array:
        backbone = checked_backbone(design).to(device)
        features: Array = (
            backbone(scaled(torch.tensor(batch, device=device))).cpu().numpy()
        )
        return features

    return cached_features(design.pretrained, images, compute)


def cached_features(
    spec: Pretrained, images: Array, compute: Callable[[Array], Array]
) -> Array:
    """Look the images up, and `compute` the features of those that are new."""
    keys = [image_key(image) for image in images]
    path = cache_folder() / f"features-1-{spec.digest}.sqlite"  # 1 is the format
    known = _in_memory(path)
    if len(known) > IN_MEMORY:
        _in_memory.cache_clear()
    if not all(map(known.__contains__, keys)):
        _fetch(path, keys, known, lambda rows: _in_full_batches(compute, images[rows]))
        trim_features()
    joined = bytearray().join(map(known.__getitem__, keys))
    return np.frombuffer(joined, np.float32).reshape(len(keys), spec.width)


@lru_cache(maxsize=1)
def _in_memory(path: Path) -> dict[bytes, bytes]:
    """A simulation's worker needs the same features in round after round."""
    return {}


def _fetch(
    path: Path,
    keys: list[bytes],
    known: dict[bytes, bytes],
    compute: Callable[[list[int]], Array],
) -> None:
    with database(path, FEATURES) as db:

        def missing(places: range) -> dict[bytes, int]:
            marks = ",".join("?" * len(places))
            query = f"SELECT * FROM features WHERE image IN ({marks})"
            known.update(db.execute(query, [keys[i] for i in places]))
            return {keys[i]: i for i in places if keys[i] not in known}

        starts = range(0, len(keys), LOOK_UP)
        for start in counted(starts, len(starts), "computing features"):
            places = range(start, min(start + LOOK_UP, len(keys)))
            if not missing(places):
                continue
            # Runs that want the same images at the same time take the same lock.
            with FileLock(path.parent / "locks" / keys[start][:1].hex()), db:
                if new := missing(places):
                    made = compute([*new.values()])
                    rows = zip(new, map(np.ndarray.tobytes, made), strict=False)
                    db.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
                    missing(places)  # what is stored counts, whoever computed it


def _in_full_batches(compute: Callable[[Array], Array], images: Array) -> Array:
    """Rounding depends on a batch's size, so the last one is filled up."""
    rows = np.resize(np.arange(len(images)), (-(-len(images) // BATCH), BATCH))
    return np.stack([*chain.from_iterable(compute(images[batch]) for batch in rows)])
