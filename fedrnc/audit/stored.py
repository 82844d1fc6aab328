"""What lies in a site's state folder now, by kind."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel

from fedrnc.base.caches import check_files, feature_files
from fedrnc.base.errors import UserError
from fedrnc.base.folders import cache_folder, data_folder
from fedrnc.base.names import abridged
from fedrnc.site.store.state import STATE, SiteState

# By patterns for a file's name, or for that of a folder above it. The first counts.
KINDS = {
    ("*.lock", "lock", "open-*.html"): "",  # which hold nothing of note
    ("features-*.sqlite*",): "cached features of images",
    ("checks",): "for `fedrnc check`: file names, and a tiny thumbnail of each image",
    ("cache",): "downloaded files, such as a pretrained model",
    ("descriptions",): "how to read folders that are read-only",
    ("evaluations",): (
        "the file names, labels and tiny thumbnails of evaluated folders, with "
        "the model's verdicts and reviewers' decisions"
    ),
    ("trials",): (
        "for `fedrnc compare`: a digest of each image, with its label and each "
        "candidate's answer, and all that a run has for an unfinished candidate"
    ),
    (".flwr",): "the working files of Flower, which carries the messages",
    ("code.*",): "code from the server that was approved, refused or is running",
    ("images-*.sqlite*",): (
        "file names, and a reduced copy or a thumbnail of each of the site's images"
    ),
    (STATE, "tasks.safetensors", "plan.safetensors", "kept.safetensors", "*.parts"): (
        "for each run: file names, labels, marks for patients or other groups, the "
        "model's verdicts, features or reduced copies of images, and the last reply"
    ),
    ("models",): "the federation's numbered models, with their cards",
    ("predictions.safetensors",): (
        "a digest of each image, with its label and what each model said of it"
    ),
    ("decisions.safetensors",): (
        "reviewers' decisions on labels, with file names, times and their names"
    ),
    ("noisy.safetensors",): "the last reply under a privacy budget, with its noise",
    ("secret.key", "secrets.safetensors"): "secrets for blur and for secure sums",
    ("removed",): "a digest of the site's public key, once that was removed",
    ("changes.json", "read.stamp"): "digests by which the site notices changed files",
    ("review-address.json",): "the secret address of the review's page",
    ("budget.safetensors",): "the account of the privacy budget",
    ("classes.safetensors",): "the class names that may leave, and those held back",
    ("messages*.jsonl*",): "the log behind this account, which holds no image",
}


class Pile(BaseModel):
    """The files of one kind."""

    words: str
    files: int
    bytes: int


class Stored(BaseModel):
    """What a site keeps. The counts are of its latest run, if that can be read."""

    piles: list[Pile] = []
    site: str | None = None
    runs: int = 0
    images: int | None = None
    features: int = 0

    @classmethod
    def of(cls, state: Path) -> "Stored":
        found, unknown = defaultdict(list), []
        for path in _files(state):
            name = path.relative_to(state)
            found[words := words_for(name)].append(path)
            unknown += [name.parts[0]] if words is None else []
        if unknown:
            names = abridged(sorted({*unknown}), 3)
            found[f"other files, unknown to FedRNC, in {names}"] = found[None]
        for folder, files in _elsewhere():
            if files and not folder.resolve().is_relative_to(state):
                what = words_for(Path(folder.name, files[0].name))
                found[f"{what} (this user's, in {folder})"] = files
        runs = sorted(state.glob(f"*/{STATE}"), key=lambda path: path.stat().st_mtime)
        order = [*KINDS.values(), *(w for w in found if w not in KINDS.values())]
        piles = [_pile(w, found[w]) for w in order if w and w in found]
        stored = cls(piles=piles, runs=len(runs))
        with suppress(UserError, IndexError):
            stored._count(SiteState.load(runs[-1].parent))
        return stored

    def _count(self, state: SiteState) -> None:
        live = sum(bool(sample.file) for sample in state.samples)
        self.site = state.header.site
        self.images = live if state.samples else len(state.ledger.given)
        self.features = min(len(state.by_row.get("features", ())), self.images)


def words_for(path: Path) -> str | None:
    """Say what a file holds, by its path from the state; None if that is not known."""
    for patterns, words in KINDS.items():
        if any(fnmatchcase(part, one) for part in path.parts for one in patterns):
            return words
    return None


def _files(folder: Path) -> list[Path]:
    return [Path(at, name) for at, _, names in os.walk(folder) for name in names]


def _elsewhere() -> Iterator[tuple[Path, list[Path]]]:
    yield cache_folder(), feature_files()
    yield cache_folder() / "checks", check_files()
    evaluations = data_folder() / "evaluations"
    yield evaluations, [path for path in _files(evaluations) if "lock" not in path.name]


def _pile(words: str, files: list[Path]) -> Pile:
    size = 0
    for file in files:
        with suppress(OSError):  # a running site replaces its files
            size += file.lstat().st_size
    return Pile(words=words, files=len(files), bytes=size)
