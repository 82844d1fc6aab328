"""Settings for secure sums, and their comparison with a plain run."""

import numpy as np

from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.strategies.interface.records import final_weights

SECURE = {"privacy.secure-sum": True}
SHORT = {"method": "fedavg", "tasks": 1}


def assert_close(one, other, within=1e-6):
    first, second = (final_weights(Checkpoint.load(o).records) for o in (one, other))
    for key, value in first.items():
        np.testing.assert_allclose(second[key], value, atol=within, rtol=within)
