"""The search for near-duplicates, beside measuring every pair of like brightness.

    python benchmarks/near_duplicates.py CIFAR100_FOLDER [PHOTOS ...]

CIFAR-100's sketches are turned, mirrored and inverted to make enough, and a twentieth
become noisy copies, on both sides of the limit. Each folder of PHOTOS tests the recall
once more. It runs on one core, and the times are those of the processor.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from measure import print_table
from threadpoolctl import threadpool_limits

from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.data_prep.readers.folders import walk
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.maths import Array, likeness
from fedrnc.settings.sections import Data, Frame

MOST = 5000  # rows that the plain search answers, from which its time is scaled up


def plain(thumbnails: Array) -> tuple[Array, set[tuple[int, int]], float]:
    """Some rows, all their pairs, and the seconds that all rows would take."""
    order = np.argsort(thumbnails.sum(axis=1), kind="stable")
    values = thumbnails[order] - np.float32(128)
    contrast = values.reshape(-1, 144, 3).var(axis=1).mean(axis=1) ** 0.5
    light, reach = 432**0.5 * values.mean(axis=1), 432**0.5 * (0.15 * contrast + 0.5)
    squares, began = np.einsum("ij,ij->i", values, values), time.process_time()
    blocks = np.array_split(np.arange(len(order)), -(-len(order) // 256))
    pairs, blocks = set(), blocks[:: -(-len(order) // MOST)]
    for now in blocks:
        ends = (light[now] - reach[now]).min(), (light[now] + reach[now]).max()
        near = slice(*np.searchsorted(light, ends))
        apart = squares[near] - 2 * values[now] @ values[near].T + squares[now, None]
        i, j = np.nonzero(apart <= np.minimum.outer(reach[now], reach[near]) ** 2)
        pairs |= {*zip(order[now][i].tolist(), order[near][j].tolist(), strict=True)}
    rows = order[np.concatenate(blocks)]
    seconds = (time.process_time() - began) * len(order) / len(rows)
    return rows, {(i, j) for i, j in pairs if i != j}, seconds


def recall(thumbnails: Array, rows: Array, pairs: set[tuple[int, int]]) -> float:
    found = set()
    for i, j in likeness.near_pairs(thumbnails[rows], thumbnails):
        found |= {*zip(rows[i].tolist(), j.tolist(), strict=True)}
    return 100 * len(pairs & found) / len(pairs)


def costs(step: Callable[[], Array]) -> tuple[Array, float]:
    began = time.process_time()
    return step(), time.process_time() - began


def views(thumbnails: Array) -> Iterator[Array]:
    for square in (one := thumbnails.reshape(-1, 12, 12, 3), 255 - one):
        for side in (square, square[:, ::-1]):
            yield from (np.rot90(side, k, (1, 2)).reshape(-1, 432) for k in range(4))


def run(thumbnails: Array) -> dict[str, float]:
    rng, copies = np.random.default_rng(0), thumbnails[1::20]
    noise = rng.normal(size=copies.shape) * rng.uniform(0, 12, (len(copies), 1))
    copies[:] = (thumbnails[::20] + noise).clip(0, 255)
    rows, pairs, seconds = plain(thumbnails)
    groups, whole = costs(lambda: likeness.near_groups(thumbnails))
    groups[-1] = -1
    again = costs(lambda: likeness.near_groups(thumbnails, groups))[1]
    tracemalloc.start()
    likeness.near_groups(thumbnails, groups)
    memory = (tracemalloc.get_traced_memory()[1] + thumbnails.nbytes) / 1e6
    tracemalloc.stop()
    return {
        "Every pair of like brightness, s": seconds,
        "The tree, s": whole,
        "The tree, for one new image, s": again,
        "Its memory then, with the thumbnails, MB": memory,
        "Pairs that the first way found": len(pairs),
        "Of those, the tree found, %": recall(thumbnails, rows, pairs),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("photos", type=Path, nargs="*")
    parser.add_argument("--images", type=int, nargs=2, default=[50_000, 500_000])
    args = parser.parse_args()
    threadpool_limits(1)
    images = load_dataset(Data(path=args.cifar, size=32)).train.images
    many = np.concatenate([*views(likeness.sketch_all(images)[:, :432])])
    likeness.near_groups(many[[0, 0]])  # for its imports
    print_table({f"{n:,} images": run(many[:n].copy()) for n in args.images})
    for root in args.photos:
        cache = ImageCache(None, root, Frame(64))
        digests = [one.digest for one in cache.scan(walk(root)[0])[0].values()]
        rows, pairs, _ = plain(thumbnails := cache.sketches(digests, slice(432)))
        print(f"{root}: {recall(thumbnails, rows, pairs)}% of {len(pairs):,} pairs")
