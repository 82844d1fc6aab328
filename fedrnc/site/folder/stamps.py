"""Tell whether a site's files or decisions have changed, without opening an image."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.data_prep.own import description
from fedrnc.data_prep.readers.folders import walk
from fedrnc.site.store.decisions import DecisionLog

READ = "read.stamp"  # in a deployed site's state

RECEIPT = ".finished.json"  # see launch.unchanged; no stamp counts a hidden file


def folder_stamp(root: Path, without: tuple[str, ...] = ()) -> str:
    """Digest the names, sizes and times of the files that a run would read.

    A folder that cannot be listed has a stamp too, and a run then names the fault.
    Files whose names have one of the ends in `without` do not count.
    """
    try:
        files, passed = walk(root, order=str)  # the natural one takes longer
    except (UserError, OSError):
        return "unreadable"
    digest = hashlib.sha256(ascii(passed).encode() if passed else b"")
    start = f"{root}/"
    paths = (start + file for file in files if not file.endswith(without))
    for path in chain([str(description.elsewhere(root))], paths):
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116, since a Path for each costs more
            facts = path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            digest.update(ascii(facts).encode())
    return digest.hexdigest()[:32]


def site_stamp(data: Path, state: Path, *, simulated: bool = False) -> str:
    """Digest a site's folder and its decisions. Running on them changes neither."""
    digest = hashlib.sha256(folder_stamp(data).encode())
    with suppress(UserError, OSError):
        for entry in DecisionLog(state, data if simulated else None).read():
            digest.update(ascii((entry.at.timestamp(), entry.label)).encode())
    return digest.hexdigest()[:32]


@contextmanager
def reading(data: Path, state: Path) -> Iterator[None]:
    """Note the site's stamp as it was before a run read it, if that succeeds."""
    stamp = site_stamp(data, state)
    yield
    if stamp != last_read(state):
        storage.write_atomically(state / READ, stamp.encode(), private=True)


def last_read(state: Path) -> str:
    """Return the stamp of what a run last read at this site, if one has."""
    with suppress(OSError):
        return (state / READ).read_text("ascii", "replace")
    return ""
