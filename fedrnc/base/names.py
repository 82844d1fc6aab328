"""How the names of classes, tasks and sites are compared and ordered."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

SITE_NAME = r"^\w[\w .-]{0,63}$"
INVISIBLE = "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]"  # not the joiners
MAX_NAME = 200  # of a class


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def tidy(name: str) -> str:
    """A name in one Unicode form, without control codes or surrounding spaces."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", name)).strip()


def clean(name: str) -> str:
    """A tidy name without what cannot be seen: zero-width marks, and odd spaces."""
    return " ".join(tidy(re.sub(INVISIBLE, "", name)).split())


def loose(name: str) -> str:
    """What is left of a name when letter case and width do not count either."""
    return tidy(unicodedata.normalize("NFKC", name).casefold())


def printable(text: str) -> str:
    """Text that cannot steer a terminal or break a log's line."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def listed(names: str | int | list[object]) -> list[str]:
    """The names in a list, or in a text that has commas between them."""
    parts = names if isinstance(names, list) else [*str(names).split(",")]
    return [name for part in parts if (name := tidy(str(part)))]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name, if a known one is close."""
    by_form = {loose(other): other for other in known}
    close = difflib.get_close_matches(loose(name), sorted(by_form), n=1)
    return f"; did you mean {by_form[close[0]]}?" if close else ""


def abridged(names: Iterable[str], most: int = 5) -> str:
    """The first few of some names, and how many more there are."""
    names = [*names]
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more
