"""A frozen backbone's features, by the content of each image, for a whole machine."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from fedrnc.base.caches import FEATURES, database, image_key, trim_features
from fedrnc.base.cores import count_cores
from fedrnc.base.folders import cache_folder
from fedrnc.learning.backbones.feature_pass import CPU_BATCH, FeaturePass
from fedrnc.learning.backbones.preprocessing import padded
from fedrnc.maths import Array
from fedrnc.protocol.progress import counted
from fedrnc.settings.architecture import Architecture

BATCHES = 8  # for each core, between two writes to the cache
MOST_AT_ONCE = 768  # in one query, of which an older SQLite allows 999
IN_MEMORY = 60_000  # features that a process keeps between steps


def inputs_for(architecture: Architecture, images: Array, device: str) -> Array:
    """Return the network's inputs: the images, or their frozen features."""
    if not (architecture.frozen and architecture.pretrained):
        return padded(images)
    way, keys = FeaturePass.of(architecture, device), [*map(image_key, images)]
    path = cache_folder() / f"features-{way.name}.sqlite"
    known = _in_memory(path)
    if len(known) > IN_MEMORY:
        _in_memory.cache_clear()
    if not all(map(known.__contains__, keys)):
        at_once = min(max(way.batch, CPU_BATCH) * BATCHES * count_cores(), MOST_AT_ONCE)
        _fetch(path, keys, known, at_once, lambda rows: way(images[rows]))
        trim_features()
    joined = bytearray().join(map(known.__getitem__, keys))
    return np.frombuffer(joined, way.spec.dtype).reshape(len(keys), way.spec.outputs)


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
            marks = ",".join("?" * len(places))
            query = f"SELECT * FROM features WHERE image IN ({marks})"
            known.update(db.execute(query, [keys[i] for i in places]))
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
