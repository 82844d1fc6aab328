"""The one way to wait for something that gives no signal."""

import math
import time
from collections.abc import Callable, Iterator


def poll(
    timeout: float = math.inf,
    *,
    soonest: float = 0.05,
    latest: float = 5,
    growth: float = 0.05,
    now: Callable[[], float] = time.monotonic,
) -> Iterator[None]:
    """Yield at once, and again after each pause until `timeout` seconds have passed.

    A pause grows from `soonest` to `latest` seconds, by this share of the time waited.
    """
    began = now()
    yield
    while (waited := now() - began) < timeout:
        time.sleep(min(soonest + growth * waited, latest, timeout - waited))
        yield
