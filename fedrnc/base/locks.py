"""Tell whether a process is alive, by the lock that it holds."""

import fcntl
from pathlib import Path


def is_held(lock: Path) -> bool:
    """Whether some process holds this `FileLock`. It writes nothing.

    The look takes the lock for an instant, so its owner must wait a little for it.
    """
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
