"""The server's lines for the user, marked so that they stand out in Flower's log."""

import logging

MARK = "fedrnc | "
STARTED, WARNING, ERROR, DONE = "running in ", "warning: ", "error: ", "done: "


def say(line: str) -> None:
    """Log one line through Flower, whose log `flwr run --stream` shows."""
    printable = "".join(c if c.isprintable() else " " for c in line)
    logging.getLogger("flwr").info("%s%s", MARK, printable)


def warn(line: str) -> None:
    say(WARNING + line)
