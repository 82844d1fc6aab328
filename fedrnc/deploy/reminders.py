"""The warnings that a server or a site gives unasked while it runs."""

import logging
import time
from collections.abc import Callable
from threading import Thread

from fedrnc.base.clock import LONG, clock
from fedrnc.base.errors import UserError, describe
from fedrnc.base.polling import poll
from fedrnc.pki.expiry import Notice

DAY = 24 * 3600

log = logging.getLogger(__name__)


def start(notices: Callable[[], list[Notice]]) -> None:
    """Warn of these notices now and once a day, and of every pause of the machine."""
    Thread(target=_remind, args=[notices], daemon=True).start()


def _remind(notices: Callable[[], list[Notice]]) -> None:
    checked, looked = 0.0, time.monotonic()
    for _ in poll(soonest=1, latest=1):
        pause, looked = clock().pause_since(looked), time.monotonic()
        if pause > LONG:
            log.warning(
                "Warning: this machine was paused for %d s, or its clock jumped. It "
                "carries on where it was, but may have been left out of a round.",
                pause,
            )
        if abs(time.time() - checked) > DAY:
            checked = time.time()
            try:
                for notice in notices():
                    log.warning("Warning: %s.", notice.text)
            except (UserError, OSError) as error:
                log.warning("Warning: %s.", describe(error))
