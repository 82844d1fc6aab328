"""Stage 1 of FedRNC: tell clean labels from noisy ones by their losses."""

import logging

import numpy as np
from sklearn.mixture import GaussianMixture

from fedrnc.maths import Array

log = logging.getLogger(__name__)


def looks_clean(losses: Array) -> Array:
    """Mark the samples that a two-component Gaussian mixture puts with the low losses.

    A loss that is not finite is never clean. Where the losses cannot be split, all
    the others are.
    """
    finite: Array = np.isfinite(losses)
    values = losses[finite].astype(np.float64)
    if len(values) < 2 or np.ptp(values) < 1e-6:
        log.warning("%d losses cannot be split: trusting their labels", len(values))
        return finite

    scaled = (values - values.min()) / np.ptp(values)
    mixture = GaussianMixture(2, reg_covar=5e-4, random_state=0)
    component = mixture.fit_predict(scaled[:, None])
    means = mixture.means_.ravel()
    # The wider component also wins in the far tail beyond the narrower one.
    low = (component == means.argmin()) | (scaled <= means.min())
    clean = finite.copy()
    clean[finite] = low & (scaled < means.max())
    return clean
