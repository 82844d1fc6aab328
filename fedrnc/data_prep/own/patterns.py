"""Path patterns, such as `{class}/{group}/*.png`."""

import re
import unicodedata
from collections.abc import Iterable

FIELDS = ("task", "class", "group")
WILD = re.compile(r"((?<![^/])\*\*/|\*+|\{(?:task|class|group|number)\})")
MAX_WILD = 10
Fields = dict[str, str]


class Patterns:
    """A set of path patterns to match files against.

    A pattern is a path from the site's folder, in any letter case.

    With `anywhere`, as in .gitignore, one that fits a folder fits all that is in it,
    and one without a slash fits a name at any depth.
    """

    def __init__(self, patterns: Iterable[str], *, anywhere: bool = True) -> None:
        self._anywhere = anywhere
        self._exact: set[str] = set()  # there may be thousands of these
        self._wild = []
        for pattern in patterns:
            if "/" in pattern[:-1] and not WILD.search(pattern):
                self._exact.add(_key(pattern.strip("/")))
            else:
                self._wild.append(_compiled(pattern, anywhere))

    def __contains__(self, path: str) -> bool:
        return bool(self._wild or self._exact) and self.match(path) is not None

    def match(self, path: str) -> Fields | None:
        """The fields of the first pattern that fits."""
        start = _key(path) if self._exact else ""
        while start:
            if start in self._exact:
                return {}
            start = start.rpartition("/")[0] if self._anywhere else ""
        for pattern in self._wild:
            if match := pattern.fullmatch(path):
                return match.groupdict()
        return None


def only(file: str) -> str:
    """The pattern that fits this file, and no other of its name."""
    return file if "/" in file else f"/{file}"


def check(pattern: str) -> str:
    """Return a pattern with forward slashes, or raise a ValueError on its fault."""
    pattern = re.sub(r"^\./", "/", pattern.strip().replace("\\", "/"))
    pattern = pattern.replace("{label}", "{class}")
    if re.search(r"[\x00-\x1f]", pattern):
        raise ValueError(f"{pattern!r} has a backslash; write paths with /")
    if ".." in pattern.split("/") or re.match(r"[A-Za-z]:/", pattern):
        raise ValueError(f"{pattern!r} must be a path within the site's folder")
    if any(pattern.count(f"{{{field}}}") > 1 for field in FIELDS):
        raise ValueError(f"{pattern!r} has a field twice; write * for one of them")
    if len(WILD.findall(pattern)) > MAX_WILD:
        raise ValueError(f"{pattern!r} is over the limit of {MAX_WILD} wildcards")
    return pattern


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _compiled(pattern: str, anywhere: bool) -> re.Pattern[str]:
    parts = WILD.split(pattern.strip("/"))
    text = "".join(_wild(p) if i % 2 else _literal(p) for i, p in enumerate(parts))
    if anywhere:
        text = ("" if "/" in pattern[:-1] else "(?:.*/)?") + text + "(?:/.*)?"
    elif pattern.endswith(("/", "/{class}", "/{group}")) or pattern == "{class}":
        text += "/.*"  # a folder stands for its files
    return re.compile(text, re.IGNORECASE | re.DOTALL)


def _wild(part: str) -> str:
    if part.strip("{}") in FIELDS:
        return f"(?P<{part[1:-1]}>[^/]+?)"
    return {"**/": "(?:.*/)?", "*": "[^/]*", "{number}": r"\d+"}.get(part, ".*")


def _literal(part: str) -> str:
    forms = {unicodedata.normalize(form, part) for form in ("NFC", "NFD")}
    return f"(?:{'|'.join(map(re.escape, forms))})"
