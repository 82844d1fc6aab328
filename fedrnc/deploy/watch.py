"""What a server or a site says unasked while it runs."""

import logging
import threading
import time
from collections.abc import Callable

from fedrnc.base.errors import UserError, describe
from fedrnc.pki.expiry import Notice

DAY = 24 * 3600
PAUSE = 30  # seconds; Flower counts a site as gone after twice as many

log = logging.getLogger(__name__)


def start(notices: Callable[[], list[Notice]]) -> None:
    """Warn of these notices now and once a day, and of every pause of the machine."""
    threading.Thread(target=_watch, args=[notices], daemon=True).start()


def _watch(notices: Callable[[], list[Notice]]) -> None:
    checked = 0.0
    while True:
        if abs(time.time() - checked) > DAY:
            checked = time.time()
            try:
                for notice in notices():
                    log.warning("Warning: %s.", notice.text)
            except (UserError, OSError) as error:
                log.warning("Warning: %s.", describe(error))
        before = time.time()  # a monotonic clock stands still during sleep
        time.sleep(1)
        if (gap := time.time() - before) > PAUSE:
            log.warning(
                "Warning: this machine was paused for %d s, or its clock jumped. It "
                "carries on where it was, but may have been left out of a round.",
                gap,
            )
