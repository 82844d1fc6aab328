"""How the names of classes, tasks and sites are compared and ordered."""

import re
import unicodedata

SITE_NAME = r"^\w[\w .-]{0,63}$"


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def tidy(name: str) -> str:
    """A name in one Unicode form, without control codes or surrounding spaces."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", name)).strip()


def loose(name: str) -> str:
    """What is left of a name when letter case and width do not count either."""
    return tidy(unicodedata.normalize("NFKC", name).casefold())


def printable(text: str) -> str:
    """Text that cannot steer a terminal or break a log's line."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
