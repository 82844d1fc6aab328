"""A frozen backbone's features, by the content of each image, for a whole machine."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from fedrnc.base.caches import (
    AT_ONCE,
    FEATURES,
    database,
    image_key,
    selected,
    trim_features,
)
from fedrnc.base.cores import count_cores
from fedrnc.base.folders import cache_folder
from fedrnc.learning.backbones.feature_pass import CPU_BATCH, FeaturePass
from fedrnc.learning.backbones.preprocessing import padded
from fedrnc.maths import Array
from fedrnc.protocol.progress import counted
from fedrnc.settings.architecture import Architecture

BATCHES = 8  # for each core, between two writes to the cache
IN_MEMORY = 280_000_000  # bytes of features that a process keeps between steps
QUERY = "SELECT * FROM features WHERE image IN ({})"


def inputs_for(architecture: Architecture, images: Array, device: str) -> Array:
    """Return the network's inputs: the images, or their frozen features."""
    if not (architecture.frozen and architecture.pretrained):
        return padded(images)
    way, keys = FeaturePass.of(architecture, device), [*map(image_key, images)]
    known = _in_memory(path := _path_of(way))
    if len(known) * len(next(iter(known.values()), b"")) > IN_MEMORY:
        _in_memory.cache_clear()
    if not all(map(known.__contains__, keys)):
        at_once = min(max(way.batch, CPU_BATCH) * BATCHES * count_cores(), AT_ONCE)
        _fetch(path, keys, known, at_once, lambda rows: way(images[rows]))
        trim_features()
    return _stacked(way, map(known.__getitem__, keys))


def cached(
    architecture: Architecture, keys: Sequence[bytes], device: str
) -> tuple[Array, Array]:
    """The features that the cache has under these `image_key`s, and which those are."""
    way = FeaturePass.of(architecture, device)
    with database(_path_of(way), FEATURES) as db:
        known = dict(row for _, rows in selected(db, QUERY, keys) for row in rows)
    found = np.array([key in known for key in keys], bool)
    return _stacked(way, (known[key] for key in keys if key in known)), found


def _path_of(way: FeaturePass) -> Path:
    return cache_folder() / f"features-{way.name}.sqlite"


def _stacked(way: FeaturePass, features: Iterable[bytes]) -> Array:
    joined = bytearray().join(features)
    return np.frombuffer(joined, way.spec.dtype).reshape(-1, way.spec.outputs)


@lru_cache(maxsize=1)
def _in_memory(path: Path) -> dict[bytes, bytes]:
    """Return this process's in-memory copy of a feature cache.

    A simulation's worker needs the same features in round after round.
    """
    return {}


def _fetch(
    path: Path,
    keys: list[bytes],
    known: dict[bytes, bytes],
    at_once: int,
    compute: Callable[[list[int]], Array],
) -> None:
    with database(path, FEATURES) as db:

        def missing(places: range) -> dict[bytes, int]:
            for _, rows in selected(db, QUERY, [keys[i] for i in places]):
                known.update(rows)
            return {keys[i]: i for i in places if keys[i] not in known}

        starts = range(0, len(keys), at_once)
        for start in counted(starts, len(starts), "computing features"):
            places = range(start, min(start + at_once, len(keys)))
            if not missing(places):
                continue
            # Runs that want the same images at the same time take the same lock.
            with FileLock(path.parent / "locks" / keys[start][:1].hex()), db:
                if new := missing(places):
                    made = compute([*new.values()])
                    rows = zip(new, map(np.ndarray.tobytes, made), strict=True)
                    db.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
                    missing(places)  # what is stored counts, whoever computed it
