"""The folders that outlast a run, and who may read a site's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedrnc.base.errors import UserError

HOMES = {"XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share"}
SITE_LOCK = ".site.lock"  # in a site's state, held by `fedrnc site`


def home(variable: str) -> Path:
    """Return the folder that one of `HOMES` names, as the environment has it."""
    return Path(os.environ.get(variable) or Path.home() / HOMES[variable])


def cache_folder() -> Path:
    """Return the folder of the caches that a user's runs on this machine share."""
    return home("XDG_CACHE_HOME") / "fedrnc"


def data_folder() -> Path:
    """Return the folder of what the user's simulated sites keep between runs."""
    return home("XDG_DATA_HOME") / "fedrnc"


@contextmanager
def sole_site(state: Path) -> Iterator[None]:
    """Keep a second `fedrnc site` out of a state folder."""
    from filelock import FileLock, Timeout

    keep_private(state)
    try:
        lock = FileLock(state / SITE_LOCK, mode=0o600).acquire(timeout=2)
    except Timeout as error:
        raise UserError(
            f"--state: another `fedrnc site` is running on {state}; stop it first"
        ) from error
    with lock:
        yield


def keep_private(folder: Path) -> None:
    """Make a folder if need be, and close it and its files to all but their owner."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in [folder, *folder.glob("*.safetensors"), *folder.glob("*.sqlite")]:
        # Another process may be replacing the file, and a mount may have no modes.
        with suppress(FileNotFoundError, PermissionError):
            if (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)
