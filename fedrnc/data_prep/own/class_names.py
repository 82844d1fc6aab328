"""Tell the classes in a site's labels from their respellings and their gaps.

A name that the run has already learned from this site is `known`, and stays as it is.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from fedrnc.base.names import MAX_NAME, clean, loose, tidy
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.settings.naming import Naming

NO_VALUE = re.compile(
    r"NA|<NA>|NaN|nan|[-?]+|\[\s*\]|#[A-Z][A-Z/0]+[!?]?|(?i:n/a|null)"
)
UNLABELLED = re.compile(r"(?i)no[ _-]?label|unlabell?ed")
NO_LABEL = "it has no label"
IF_A_CLASS = "; if that is a class, name it in classes.rename"
BETWEEN_WORDS = r"(?<=[^\W\d_])[ _-](?=[^\W\d_])"
LISTED = re.compile(r"""(?:\{"choices": *)?\[(.*)\]\}?""")
QUOTED = re.compile(r"""(["'])(.*?)\1""")


def read_names(
    labels: Collection[str],
    folders: Collection[str],
    known: Collection[str],
    naming: Naming,
    findings: Findings,
) -> tuple[dict[str, str], dict[str, str]]:
    """The class that each label means, and why the other labels name none.

    `folders` are those of the labels that are the names of folders. The reason for a
    mere gap starts with NO_LABEL.
    """
    names = {
        label: tidy(label) if tidy(label) in known else _plain(label)
        for label in labels
    }
    problems, classes = {}, {*names.values()}
    meant = {*known, *(old for old, _ in naming.rules.rename)}
    for label, name in names.items():
        # Somebody has chosen a folder's name. A table's cell may be a program's.
        in_table = name not in meant and label not in folders
        if not name or (name not in meant and UNLABELLED.fullmatch(name)):
            problems[label] = NO_LABEL
        elif in_table and NO_VALUE.fullmatch(name):
            problems[label] = f"{NO_LABEL}, but {name!r}{IF_A_CLASS}"
        elif in_table and _is_several(name, classes):
            problems[label] = f"it has several labels, {name!r}{IF_A_CLASS}"
    names = {label: name for label, name in names.items() if label not in problems}

    if naming.key is not str:
        merged = _merged({*names.values()}, known)
        names = {label: merged.get(name, name) for label, name in names.items()}
    for label, name in sorted(names.items()):
        if label != name:
            findings.remarks.append((f"the class {label!r}", f"it is read as {name!r}"))
    _ask({*names.values()}, known, naming, findings)
    return names, problems


def _plain(label: str) -> str:
    """Strip a label of what cannot be seen, and of an exported list's brackets."""
    name = clean(label)
    if inside := LISTED.fullmatch(name):
        if re.fullmatch(r"[\d, ]+", inside[1]):
            return "|".join(re.findall(r"\d+", inside[1]))
        if parts := QUOTED.findall(inside[1]):
            return "|".join(clean(text) for _, text in parts)
    return name


def _is_several(name: str, classes: Collection[str]) -> bool:
    among = [part.strip() in classes for part in re.split(r"[;,]", name)]
    return "|" in name or (len(among) > 1 and (any if ";" in name else all)(among))


def _merged(names: set[str], known: Collection[str]) -> dict[str, str]:
    """Map each name to one spelling among those that are certainly the same.

    `1.0` is `1`, and `red_fox` is `red fox`, if the site has both.
    """

    merged: dict[str, str] = {}
    for group in _alike([*names, *known], _certain_form):
        best = min(group, key=lambda name: (name not in known, len(name), name))
        merged |= {name: best for name in group if name not in known}
    return merged


def _ask(
    names: set[str], known: Collection[str], naming: Naming, findings: Findings
) -> None:
    """Refuse names that may or may not be one class, unless the settings have said."""
    findings.errors += [
        f"the class name {name[:30]!r}... is over the limit of {MAX_NAME} characters"
        for name in sorted(names)
        if len(name) > MAX_NAME
    ]
    if naming.key is str:
        return

    for group in _alike(names, _likely_form):
        if len({*map(naming, group)} - {""}) > 1 and not {*group} <= {*known}:
            how = "letter case" if len({*map(loose, group)}) == 1 else "their spelling"
            findings.errors.append(
                f"the classes {' and '.join(map(repr, group))} differ only in {how}; "
                f"merge them with {naming.merging(group[:-1], group[-1], group)}, "
                "or keep them apart with --set data.case-sensitive=true"
            )


def _certain_form(name: str) -> str:
    return re.sub(BETWEEN_WORDS, " ", re.sub(r"^(\d+)[.,]0+$", r"\1", name))


def _likely_form(name: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", _certain_form(loose(name))).rstrip(".")


def _alike(names: Iterable[str], form: Callable[[str], str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in sorted({*names}):
        groups[form(name)].append(name)
    return [group for group in groups.values() if group[1:]]
