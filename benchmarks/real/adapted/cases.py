"""Five sites with uneven classes, and wrong labels at random."""

from dataclasses import replace

import numpy as np

from fedrnc.maths import Rng
from real import conditions
from real.conditions import Case, Images
from real.features import CAMERAS

SITES = 5
CONCENTRATION = 0.5  # of the Dirichlet distribution that deals out each class


def uneven(images: Images, rate: float, rng: Rng) -> Case:
    """With cameras, an image goes to one of the sites that have its own."""
    shares = rng.dirichlet([CONCENTRATION] * SITES, images.classes)[images.truth] + 1e-9
    if images.camera is not None:
        shares *= np.arange(SITES) % len(CAMERAS) == images.camera[:, None]
    site = (np.log(shares + 1e-300) + rng.gumbel(size=shares.shape)).argmax(axis=1)
    if images.scenes is not None:  # all shots of a scene go where its first one does
        site = site[np.unique(images.scenes, return_index=True)[1]][images.scenes]
    case = replace(conditions.random(rate, images, rng), site=site[~images.test])
    return (
        case
        if images.scenes is None
        else replace(case, owners=1 + images.scenes[~images.test])
    )
