"""How the names of classes, tasks and sites are compared and ordered."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable

INVISIBLE = "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]"  # not the joiners
MAX_NAME = 200  # of a class
MAX_SITE_NAME, MAX_SITE_BYTES = 64, 240  # a file's name holds 255 bytes
# Control codes, line breaks, marks that turn text round, and bytes that are not UTF-8.
UNSAFE = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_NUMBER = re.compile(r"(\d+)")


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    parts = _NUMBER.split(name.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def tidy(name: str) -> str:
    """A name in one Unicode form, without control codes or surrounding spaces."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", name)).strip()


def clean(name: str) -> str:
    """A tidy name without what cannot be seen: zero-width marks, and odd spaces."""
    return " ".join(tidy(re.sub(INVISIBLE, "", name)).split())


def loose(name: str) -> str:
    """Normalise a name so that letter case and width do not count either."""
    return tidy(unicodedata.normalize("NFKC", name).casefold())


def printable(text: str) -> str:
    """Blank out the characters that could steer a terminal or break a log's line."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def listed(names: str | int | list[object]) -> list[str]:
    """The names in a list, or in a text that has commas between them."""
    parts = names if isinstance(names, list) else [*str(names).split(",")]
    return [name for part in parts if (name := tidy(str(part)))]


def composed(name: str) -> str:
    """Return a name in one Unicode form: macOS may store an accent apart."""
    return unicodedata.normalize("NFC", name)


def flaw_in_site_name(name: str) -> str | None:
    """Say why a name cannot be a site's, which also names its files and folders."""
    if re.search(UNSAFE, name):
        return "it has a control code, or is not UTF-8"
    if re.search(r"[/\\]|^[A-Za-z]:", name):
        return "it has a slash or a backslash, or starts as a drive does"
    if not name.strip() or name.startswith("."):
        return "it is empty, or starts with a dot"
    if len(name) > MAX_SITE_NAME or len(name.encode()) > MAX_SITE_BYTES:
        return f"it is over {MAX_SITE_NAME} characters or {MAX_SITE_BYTES} bytes long"
    return None


def sites_in(text: str) -> list[str]:
    r"""Part site names at commas. `\,` is a comma within a name."""
    return listed([part.replace("\\,", ",") for part in re.split(r"(?<!\\),", text)])


def joined_sites(names: Iterable[str]) -> str:
    """Undo `sites_in`."""
    return ",".join(name.replace(",", "\\,") for name in names)


def no_such_site(name: str, known: Collection[str]) -> str:
    """Word the refusal of a name in a setting, with the one that was likely meant."""
    parted = [other for other in sorted(known) if name in listed(other)]
    hint = f"; did you mean {joined_sites(parted[:1])}?" if parted else None
    return f"the run has no site {name!r}{hint or did_you_mean(name, known)}"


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
