"""The error that users see as one line, without a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class UserError(Exception):
    """An error that a user can mend. The message names the cause and the fix."""


class QuestionError(UserError):
    """A site's data can be read in several ways, and its operator must choose."""


class WorkerLostError(UserError):
    """One of the processes that simulate the sites has died."""


class RemovedError(UserError):
    """This site is no longer in its federation, so starting it again is no use."""

    STATUS = 3  # of the command, by which a service manager tells it from a crash

    def __init__(self, site: str) -> None:
        super().__init__(
            f"The site {site} was removed from the federation, and stops. To come "
            "back, it needs a new key from `fedrnc provision`."
        )


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Give an error this path if it has none, as after a write to an open file."""
    try:
        yield
    except OSError as error:
        if error.strerror and not error.filename:
            error.filename = str(path)
        raise


def full_disk_in(error: BaseException | None) -> OSError | None:
    """Find the full disk that is the cause of an error, if one is."""
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        return error
    return full_disk_in(error.__cause__) if error else None


def describe(error: UserError | OSError) -> str:
    """Describe an error in the one line that a user gets."""
    if isinstance(error, UserError) or not error.strerror:
        return str(error)
    if error.errno in DISK_FULL:
        where = f" at {error.filename}" if error.filename else ""
        return f"the disk is full{where}; free some space"
    return f"{error.filename or 'system error'}: {error.strerror}"
