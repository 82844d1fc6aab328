"""Two Gaussians that tell low values from high ones.

A mixture over one number per sample is a record of one (3, 2) array: means, variances
and weights, the lower component first.
"""

import logging
from statistics import mode

import numpy as np
import scipy

from fedrnc.maths import Array, Arrays

log = logging.getLogger(__name__)

NEUTRAL = {"mixture": np.array([[0.0, 1], [1, 1], [0.5, 0.5]])}
LEAST_VARIANCE = 5e-4
FITS = 9


def looks_clean(losses: Array) -> Array:
    """Mark the samples that a mixture of their own puts with the low losses.

    A loss that is not finite is never clean. Where the losses cannot be split, all
    the others are.

    `losses` and the boolean result are (samples,).
    """
    return chance_of_clean(losses) >= 0.5


def chance_of_clean(losses: Array) -> Array:
    """Return each sample's chance of being clean, (samples,), as in `looks_clean`."""
    finite = np.isfinite(losses)
    values, chances = losses[finite].astype(np.float64), finite.astype(np.float64)
    if _can_be_split(values):
        values = (values - values.min()) / np.ptp(values)
    if mixture := fit_mixture(values):
        chances[finite] = _posterior(mixture, values)
    return chances


def fit_mixture(values: Array, start: Arrays | None = None) -> Arrays | None:
    """Fit by EM, from another mixture if one is given. None if there is no spread.

    `values` is (samples,). `start` and the result hold `mixture`, (3, 2).
    """
    from sklearn.mixture import GaussianMixture

    if not _can_be_split(values):
        log.warning("%d values cannot be split: taking none for noisy", len(values))
        return None
    model = GaussianMixture(2, reg_covar=LEAST_VARIANCE, random_state=0)
    if start:
        means, variances, weights = _parts(start)
        model.set_params(
            means_init=means[:, None],
            precisions_init=1 / variances[:, None, None],
            weights_init=weights / weights.sum(),
        )
    model.fit(values[:, None].astype(np.float64))
    found = np.array([model.means_.ravel(), model.covariances_.ravel(), model.weights_])
    merged = np.ptp(found[0]) < 0.1 * values.std()
    if start and (merged or found[2].min() * len(values) < 1):  # EM cannot leave these
        return fit_mixture(values)
    return {"mixture": np.ascontiguousarray(found[:, found[0].argsort()])}


def is_low(mixture: Arrays, values: Array) -> Array:
    """Whether the lower component has at least half of each value's posterior.

    The record holds `mixture`, (3, 2). `values` and the boolean result are (samples,).
    """
    return _posterior(mixture, values) >= 0.5


def high_group(points: Array) -> Array:
    """Mark the higher of two Gaussians' points, as most of several fits have it.

    `points` is (points, dimensions), and the boolean result is (points,).
    """
    from sklearn.mixture import GaussianMixture

    def marks(seed: int) -> tuple[bool, ...]:
        model = GaussianMixture(2, covariance_type="diag", random_state=seed)
        return tuple(model.fit_predict(points) == model.means_.sum(axis=1).argmax())

    if len(np.unique(points, axis=0)) < 2:
        return np.zeros(len(points), bool)
    return np.array(mode(map(marks, range(FITS))))


def _posterior(mixture: Arrays, values: Array) -> Array:
    means, variances, weights = _parts(mixture)
    squares = np.square(values[:, None] - means) / variances
    low, high = (np.log(weights / np.sqrt(variances)) - squares / 2).T
    # The wider component would also win in the far tail beyond the narrower one.
    between = scipy.special.expit(low - high) * (values < means[1])
    return np.where(values <= means[0], 1, between)


def _parts(mixture: Arrays) -> tuple[Array, Array, Array]:
    means, variances, weights = mixture["mixture"]  # perhaps from other sites
    return means, np.maximum(variances, LEAST_VARIANCE), np.maximum(weights, 1e-12)


def _can_be_split(values: Array) -> bool:
    return len(values) > 1 and bool(np.ptp(values) >= 1e-6)
