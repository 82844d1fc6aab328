"""Each image's few closest in colour, by the square roots of their histograms.

A *match* is one integer: the two images' likeness times 2**32, less the other's row.
So the best match is the largest, of equal ones the first, and 0 stands for none.
"""

import numpy as np

from fedrnc.maths import Array

LEVELS = 8  # of each colour in a histogram
SAME_COLOURS = 0.955  # two histograms' Bhattacharyya coefficient
COLOURFUL = 0.25  # the share of pixels below which a histogram tells too little
CLOSEST = 5
ROWS, COLUMNS = 1024, 4096  # that are compared at once


def histogram(pixels: Array) -> Array:
    """255 times the square root of each colour's share of uint8 (height, width, 3)."""
    levels = pixels.reshape(-1) // (256 // LEVELS)
    # It is quicker to join every three values in a row, than only each pixel's.
    two = (levels[:-2] * LEVELS + levels[1:-1]).astype(np.uint16)
    colours = (two * LEVELS + levels[2:])[::3]
    return 255 * np.sqrt(np.bincount(colours, minlength=LEVELS**3) / len(colours))


def closest(histograms: Array, known: Array | None = None) -> Array:
    """Find the best matches, (samples, CLOSEST), among uint8 (samples, colours).

    `known` has what is still true of an earlier search, as `carried_over` gives it.
    """
    greys = np.arange(LEVELS) * (LEVELS**2 + LEVELS + 1)
    colourful = np.square(histograms[:, greys] / 255).sum(axis=1) <= 1 - COLOURFUL
    found = np.full((len(histograms), CLOSEST), -1) if known is None else known.copy()
    settled, new = found[:, 0] >= 0, found[:, 0] == -1
    found[~settled] = 0
    for rows, columns in ((~settled, colourful), (settled, new & colourful)):
        _improve(found, histograms, *map(np.flatnonzero, (rows & colourful, columns)))
    return found


def carried_over(matches: Array, places: Array, count: int) -> Array:
    """Move earlier `matches` to their rows' ascending `places` among `count`, or -1.

    A new row is filled with -1, and one that has lost a match with -2.
    """
    others = partners(matches)
    moved = np.where(matches > 0, matches + others - places[others], 0)
    moved[((matches > 0) & (places[others] < 0)).any(axis=1)] = -2
    known = np.full((count, CLOSEST), -1)
    known[places[places >= 0]] = moved[places >= 0]
    return known


def partners(matches: Array) -> Array:
    """The other image's row in each match."""
    return -matches % 2**32


def pairs(matches: Array) -> tuple[Array, Array]:
    """The two rows of each match between two images, the most alike first."""
    others = partners(matches)
    real = (matches > 0) & (others != np.arange(len(matches))[:, None])
    i, j = np.nonzero(real)[0], others[real]
    order = np.lexsort((j, i, matches[real] + j))[::-1]
    return i[order], j[order]


def _improve(found: Array, histograms: Array, rows: Array, columns: Array) -> None:
    """Enter in `found` those of the `columns` that are better matches for `rows`."""
    for left in range(0, len(columns), COLUMNS):
        others = columns[left : left + COLUMNS]
        theirs = histograms[others].astype(np.float32)  # whole numbers multiply exactly
        for top in range(0, len(rows), ROWS):
            ours = rows[top : top + ROWS]
            best = _best(histograms[ours].astype(np.float32) @ theirs.T, others)
            found[ours] = -np.sort(-np.hstack([found[ours], best]))[:, :CLOSEST]


def _best(products: Array, others: Array) -> Array:
    best, each = np.zeros((len(products), CLOSEST), int), np.arange(len(products))
    for rank in range(CLOSEST):
        column = products.argmax(axis=1)
        likeness = products[each, column].astype(int)
        if not (alike := likeness >= SAME_COLOURS * 255**2).any():
            break
        best[alike, rank] = ((likeness << 32) - others[column])[alike]
        products[each, column] = 0
    return best
