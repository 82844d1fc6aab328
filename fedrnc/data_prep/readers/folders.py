"""Images in folders: one folder per class, or Tiny-ImageNet's own layout."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.base.names import composed, loose, natural, tidy
from fedrnc.data_prep.readers.dataset import Dataset, Entry, LabelledImages, decode
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.settings.sections import Frame

CLUTTER = {
    *("__macosx", "thumbs.db", "desktop.ini", "icon\r", "__pycache__", "lost+found"),
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot"),
    *(
        "$recycle.bin",
        "@__thumb",
        "@transcode",
        "network trash folder",
        "system volume information",
    ),
}
MAX_DEPTH = 50
Order = Callable[[str], Any]  # a sort key for names
EMPTY, BROKEN = "it is empty", "it is a link to something that is missing"
READ_ANYWAY = "it is a link to a folder that is read under its own name"


def entries(folder: Path) -> list[Path]:
    """A folder's content in natural order, less what systems leave there."""
    return [folder / entry.name for entry in _entries(folder)]


def subfolders(folder: Path) -> list[Path]:
    """The folders among the `entries`, without the cost of sorting the files."""
    paths = (folder / entry.name for entry in _entries(folder, files=False))
    return [path for path in paths if path.is_dir()]


def _entries(
    folder: Path, order: Order = natural, *, files: bool = True
) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as inside:
        found = [
            entry
            for entry in inside
            if (files or entry.is_symlink() or entry.is_dir())
            and not entry.name.startswith((".", "~$"))
            and entry.name.lower() not in CLUTTER
        ]
    return sorted(found, key=lambda entry: order(entry.name))


def walk(root: Path, order: Order = natural) -> tuple[list[str], dict[str, str]]:
    """Every file's path from `root`, and why some folders and links give none.

    A link is not followed upward, or to a folder that is read anyway.
    """
    files: list[str] = []
    passed: dict[str, str] = {}
    top = root.resolve()
    seen = {top}

    def visit(start: str, real: Path, linked: bool) -> None:
        if start.count("/") > MAX_DEPTH:
            raise UserError(
                f"{root / start.partition('/')[0]} is over the limit of {MAX_DEPTH} "
                "folders within each other; move its images up"
            )
        inside = _entries(root / start, order)
        if start and not inside:
            passed[start[:-1]] = EMPTY
        for entry in inside:
            name, link = start + entry.name, entry.is_symlink()
            if link and not (root / name).exists():
                passed[name] = BROKEN
            elif not entry.is_dir():
                files.append(name)
            elif why := detour(target := (real / entry.name).resolve(), real, link):
                passed[name] = why
            elif linked and target in seen:
                passed[name] = READ_ANYWAY
            else:
                seen.add(target)
                visit(f"{name}/", target, linked or link)

    def detour(target: Path, start: Path, link: bool) -> str:
        if link and (start.is_relative_to(target) or top.is_relative_to(target)):
            return "it is a link to a folder above it"
        within = link and target.is_relative_to(top)
        hidden = within and "/." in f"/{target.relative_to(top).as_posix()}"
        return READ_ANYWAY if within and not hidden else ""

    visit("", top, False)
    return files, passed


def files_below(folder: Path) -> Iterator[Path]:
    """Every file in a folder and its subfolders, and then every broken link."""
    files, passed = walk(folder)
    files += [name for name, why in passed.items() if why == BROKEN]
    return (folder / file for file in files)


def subfolder(folder: Path, *names: str) -> Path | None:
    """The subfolder with the first of these names, in any letter case."""
    found = {loose(path.name): path for path in entries(folder) if path.is_dir()}
    return next((found[name] for name in names if name in found), None)


def site_folder(root: Path, name: str) -> Path:
    """Find a site's folder, whose name may be in another Unicode form."""
    others = () if (root / name).exists() else root.glob("*")
    return next((path for path in others if composed(path.name) == name), root / name)


def read_class_folders(folder: Path, frame: Frame) -> LabelledImages:
    """Read `<class>/<image>`. A folder without a readable image makes no class."""
    files = class_files(folder, {})
    return decode(files, len(files), frame)


def class_files(folder: Path, aside: Mapping[str, str]) -> list[Entry]:
    """List `<class>/<image>`, and name what is not that.

    `aside` says why some files, by their paths from the folder, are left out.
    """
    left_out = {str(folder / file): why for file, why in aside.items()}
    files, findings = list[Entry](), Findings(skipped={**left_out})
    for path in entries(folder):
        if not path.is_dir():
            if path.name != "fedrnc.toml":
                findings.skip(str(path), "it is not in a class's folder")
        elif inside := [(file, file, tidy(path.name)) for file in files_below(path)]:
            files += [one for one in inside if str(one[0]) not in left_out]
        else:
            findings.skip(str(path), "the folder is empty")
    findings.log()
    return files


def read_tiny_imagenet(root: Path, frame: Frame) -> Dataset:
    """Read Tiny-ImageNet in its own layout.

    Its test images have no public labels, so the validation images stand in.
    """
    table = root / "val" / "val_annotations.txt"
    if not table.is_file() or not (root / "train").is_dir():
        raise UserError(
            f"data.path: {root} looks like Tiny-ImageNet, but train/ or "
            "val/val_annotations.txt is missing; unpack the whole archive"
        )
    test = []
    lines = table.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(lines, 1):
        match line.split():
            case [name, label, *_] if (root / "train" / label).is_dir():
                file = table.parent / "images" / Path(name).name
                test.append((file, file, label))
            case [_, *_]:
                raise UserError(
                    f"data.path: line {number} of {table} is not a file name and a "
                    "class, separated by a tab; restore the original file"
                )
    train = [
        (file, file, images.parent.name)
        for images in sorted(root.glob("train/*/images"))
        for file in files_below(images)
    ]
    return Dataset(
        decode(train, len(train), frame),
        decode(test, len(test), frame),
        "Tiny-ImageNet's validation split",
    )
