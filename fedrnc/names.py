"""How the names of classes, tasks and sites are compared and ordered."""

import re
import unicodedata

SITE_NAME = r"^\w[\w .-]{0,63}$"


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def tidy(name: str) -> str:
    """A name without surrounding spaces, in one Unicode form."""
    return unicodedata.normalize("NFKC", name).strip()


def loose(name: str) -> str:
    """What is left of a name when letter case does not count either."""
    return tidy(tidy(name).casefold())


def printable(text: str) -> str:
    """Text that cannot steer a terminal or break a log's line."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
