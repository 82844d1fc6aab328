"""Bring a file of an earlier format to today's, as it is read.

No other code knows that there were earlier formats.
"""

from collections.abc import Callable
from typing import Any

from fedrnc.maths import Arrays
from fedrnc.storage.migrations.checkpoint import upgrade_checkpoint

Migration = Callable[[int, dict[str, Any], Arrays], None]
"""From a file's format, it changes the header and the arrays in place."""

MIGRATIONS: dict[str, Migration] = {  # by the `KIND` of the header's class
    "checkpoint": upgrade_checkpoint,
}
