"""What a site keeps of `fedrnc compare`, apart from its runs.

Each comparison has a folder, with the state of one trial and the answers of all.
"""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from fedrnc import storage
from fedrnc.maths import Array

TRIALS = "trials"  # in a site's state, so deep that no look for its runs finds one
DAYS = 7  # for which an unused comparison is kept


class _Classes(BaseModel):
    names: list[str]


class Answers(NamedTuple):
    """What one candidate said of a site's labelled images, out of sample.

    The arrays are (images,), in the order of `keys`, and index the `classes`.
    """

    classes: list[str]
    keys: Array  # from the files' digests, which no size or framing changes
    labels: Array
    predicted: Array  # -1 where it has no answer
    groups: Array

    @classmethod
    def load(cls, folder: Path, number: int) -> Self | None:
        if not storage.exists(path := _file(folder, number), _Classes):
            return None
        header, arrays = storage.load(path, _Classes)
        return cls(header.names, **arrays)

    def save(self, folder: Path, number: int) -> None:
        arrays = self._asdict()
        header = _Classes(names=arrays.pop("classes"))
        storage.save(_file(folder, number), header, arrays, private=True)


def erase_states(folder: Path, but: Path | None = None) -> None:
    """Erase the trials' states in a comparison's folder, and keep their answers."""
    for state in {*filter(Path.is_dir, folder.glob("*"))} - {but}:
        shutil.rmtree(state, ignore_errors=True)


def erase_comparisons(state: Path, unused_for: float = 0) -> None:
    """Erase all that a site has of comparisons, unless used within so many days."""
    for folder in (state / TRIALS).glob("*"):
        with suppress(FileNotFoundError):  # so it is in use
            used = max(path.stat().st_mtime for path in [folder, *folder.iterdir()])
            if not unused_for or time.time() - used > unused_for * 24 * 3600:
                shutil.rmtree(folder)


def _file(folder: Path, number: int) -> Path:
    return folder / f"answers-{number}.safetensors"
