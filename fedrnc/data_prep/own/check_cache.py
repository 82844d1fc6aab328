"""What `fedrnc check` keeps of a folder, which has no state, for its next look."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fedrnc.base.caches import cache_limit, check_file, trim_checks
from fedrnc.base.cores import count_cores
from fedrnc.base.errors import UserError, describe
from fedrnc.base.folders import keep_private
from fedrnc.base.memory import keep_freed_memory
from fedrnc.data_prep.own.image_cache import (
    CHUNK,
    ImageCache,
    Offer,
    Picture,
    Seen,
    look,
)
from fedrnc.data_prep.readers import limits
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.settings.sections import Frame

MANY = 2000  # new files, which are worth the start of a process for each core


class CheckCache(ImageCache):
    """Keeps files' digests and sketches in the machine's cache, and no pixels."""

    def __init__(self, root: Path, frame: Frame, findings: Findings) -> None:
        super().__init__(None, root, frame)
        self.notices = findings.notices

    def scan(
        self, files: Sequence[str], offer: Offer | None = None
    ) -> tuple[dict[str, Picture], dict[str, str]]:
        """As for any cache, and erase what is gone. It can do without its file."""
        if cache_limit():
            self.path = check_file(self.root)
            try:
                keep_private(self.path.parent)
                trim_checks()
                self.path.touch(0o600)
                pictures, problems = super().scan(files)
                self.forget_deleted(lambda file: file not in pictures)
                return pictures, problems
            except (UserError, OSError) as error:
                self.notices.append(f"this check is not cached: {describe(error)}")
                with suppress(OSError):
                    self.path.unlink()
        self.path = None
        return super().scan(files)

    def _looks(
        self, db: sqlite3.Connection, files: Sequence[str]
    ) -> Iterator[dict[str, Seen | str]]:
        """Use processes for many files: threads would queue for the interpreter."""
        if len(files) < MANY or (cores := count_cores()) == 1:
            yield from super()._looks(db, files)
            return
        from joblib import Parallel, delayed

        jobs = (
            delayed(_look_at)(self.root, self.frame, files[i : i + CHUNK], cores)
            for i in range(0, len(files), CHUNK)
        )
        others = []
        for chunk in Parallel(cores, return_as="generator", batch_size=1)(jobs):
            others += [file for file, seen in chunk.items() if not seen]
            yield {file: seen for file, seen in chunk.items() if seen}
        yield from super()._looks(db, others)


def _look_at(
    root: Path, frame: Frame, files: Sequence[str], processes: int
) -> dict[str, Seen | None]:
    """Look at files in a worker. Those that are bad or large are left to its parent."""
    keep_freed_memory()
    with limits.as_one_of(processes):
        seen = ((file, look(root, frame, (), file)) for file in files)
        return {
            file: one._replace(pixels=b"") if isinstance(one, Seen) else None
            for file, one in seen
        }
