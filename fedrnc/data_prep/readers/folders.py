"""Images in folders: one folder per class, or Tiny-ImageNet's own layout."""

from collections.abc import Iterator
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import composed, loose, natural, tidy
from fedrnc.data_prep.readers.dataset import Dataset, LabelledImages, decode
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


def entries(folder: Path) -> list[Path]:
    """A folder's content in natural order, less what systems leave there."""
    found = (
        path
        for path in folder.iterdir()
        if not path.name.startswith((".", "~$")) and path.name.lower() not in CLUTTER
    )
    return sorted(found, key=lambda path: natural(path.name))


def files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file in a folder and its subfolders. A link back up is not followed."""
    above |= {folder.resolve()}
    for path in entries(folder):
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:
            yield from files_below(path, above)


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
    files, findings = [], Findings()
    for path in entries(folder):
        if not path.is_dir():
            findings.skip(str(path), "it is not in a class's folder")
        elif inside := [(file, file, tidy(path.name)) for file in files_below(path)]:
            files += inside
        else:
            findings.skip(str(path), "the folder is empty")
    findings.log()
    return decode(files, len(files), frame)


def read_tiny_imagenet(root: Path, frame: Frame) -> Dataset:
    """Its test images have no public labels, so the validation images stand in."""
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
