"""Plain functions over arrays, which know nothing of Flower, files or settings."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Records: TypeAlias = dict[str, Arrays]
Rng: TypeAlias = np.random.Generator
