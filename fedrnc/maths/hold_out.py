"""Choose the samples to test on, so that no group has members on both sides."""

import numpy as np

from fedrnc.maths import Array


def held_out(
    groups: Array, labels: Array, draws: Array, fixed: Array, share: float, least: int
) -> Array:
    """Mark about `share` of each class as held out. All arrays are (samples,).

    `draws` are from 0 to 1, and decide. `fixed` is 0 for a sample that was trained on,
    1 for one that was held out, and -1 for a new one. A class keeps `least` samples
    for training if it has so many. A label of -1 means that a sample is not used.
    """
    trained, tested = (np.isin(groups, groups[fixed == side]) for side in (0, 1))
    held = np.where(fixed >= 0, fixed == 1, tested & ~trained)
    if not share:
        return held
    free, used = ~trained & ~tested, labels >= 0
    spare = (
        np.bincount(labels[used & ~held], minlength=labels.max(initial=0) + 1) - least
    )
    order = np.lexsort((draws, groups))
    parts = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    members = [rows[used[rows]] for rows in parts if (used[rows] & free[rows]).any()]
    wanted = share * np.bincount(labels[used & free], minlength=len(spare))
    # A class of 4 images gives one with a chance of 0.4, if the share is a tenth.
    luck = np.bincount(labels[used], draws[used], len(spare)) % 1
    wanted = np.floor(wanted + luck)
    for rows in sorted(members, key=lambda rows: draws[rows[0]]):
        classes, counts = np.unique(labels[rows], return_counts=True)
        room = wanted[classes[counts.argmax()]]
        fits = room > 0 and counts.max() <= 2 * room + 1
        if fits and (counts <= spare[classes]).all():
            held[rows] = True
            wanted[classes] -= counts
            spare[classes] -= counts
    return held
