"""The server's lines for the user, marked so that they stand out in Flower's log."""

import logging

from fedrnc.base.names import printable

MARK = "fedrnc | "
STARTED, WARNING, ERROR, DONE = "running in ", "warning: ", "error: ", "done: "
CELL = "cell "  # then its number in the sweep, and why it failed if it did


def say(line: str) -> None:
    """Log one line through Flower, whose log `flwr run --stream` shows."""
    logging.getLogger("flwr").info("%s%s", MARK, printable(line))


def warn(line: str) -> None:
    say(WARNING + line)
