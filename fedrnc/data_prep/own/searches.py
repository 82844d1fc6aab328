"""Group a site's pictures, and search only those that the last search did not settle.

The result is that of a whole search, whatever came and went before.
"""

from collections.abc import Sequence

import numpy as np

from fedrnc.data_prep.own.image_cache import ImageCache, Picture
from fedrnc.maths import Array, colours, likeness

NEAR, SCENES = "near", "scenes "  # a search's name in the cache, or how it begins
THUMBNAIL, HISTOGRAM = slice(likeness.THUMBNAIL), slice(likeness.THUMBNAIL, None)


def near_groups(cache: ImageCache, pictures: Sequence[Picture]) -> Array:
    """As `likeness.near_groups`, for pictures that the cache has scanned."""
    keys, first, places = np.unique(_numbers(pictures), True, True)
    before, groups = cache.search(NEAR, 1)
    if not np.array_equal(before, keys):
        known, now = np.full(len(keys), -1), _places(before, keys)
        # A picture that is gone may have been all that held its group together.
        whole = ~np.isin(groups[:, 0], groups[now < 0, 0])
        known[now[whole]] = groups[whole, 0]
        digests = [pictures[row].digest for row in first.tolist()]
        thumbnails = cache.sketches(digests, THUMBNAIL, required=True)
        groups = likeness.near_groups(thumbnails, known)[:, None]
        cache.keep_search(NEAR, keys, groups)
    found: Array = groups[places, 0]
    return found


def with_scenes(
    cache: ImageCache, groups: Array, pictures: Sequence[Picture], labels: Sequence[str]
) -> Array:
    """As `likeness.with_scenes`, for pictures that the cache has scanned."""
    numbers, index = _numbers(pictures), {c: i for i, c in enumerate(sorted({*labels}))}

    def closest(rows: Array) -> Array:
        name, keys = SCENES + labels[rows[0]], _told_apart(numbers[rows])
        before, matches = cache.search(name, colours.CLOSEST)
        if not np.array_equal(before, keys):
            now, known = _places(before, keys), None
            if (np.diff(now[now >= 0]) > 0).all():  # their order decides ties
                known = colours.carried_over(matches, now, len(keys))
            digests = [pictures[row].digest for row in rows.tolist()]
            histograms = cache.sketches(digests, HISTOGRAM, required=True)
            cache.keep_search(name, keys, matches := colours.closest(histograms, known))
        return matches

    cache.drop_searches(but={NEAR, *(SCENES + label for label in index)})
    classes = np.array([index[label] for label in labels], int)
    return likeness.joined_as_scenes(groups, classes, closest)


def _numbers(pictures: Sequence[Picture]) -> Array:
    """A number for each picture's pixels."""
    return np.frombuffer(bytes.fromhex("".join(p.key for p in pictures)), "<i8")[::2]


def _told_apart(numbers: Array) -> Array:
    """Add 1 to the second of equal numbers, 2 to the third, and so on."""
    order, apart = np.argsort(numbers, kind="stable"), numbers.copy()
    ranked = numbers[order]
    apart[order] += np.arange(len(order)) - np.searchsorted(ranked, ranked)
    return apart


def _places(before: Array, now: Array) -> Array:
    """Where each earlier number stands now, or -1. Neither array has one twice."""
    places = np.full(len(before), -1)
    old, new = np.intersect1d(before, now, assume_unique=True, return_indices=True)[1:]
    places[old] = new
    return places
