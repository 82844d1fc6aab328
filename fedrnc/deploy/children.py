"""A site's two child processes, which end when the site does, even if it is killed."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

Child = subprocess.Popen[bytes]


def start(module: str, arguments: Sequence[str], keep: Sequence[int] = ()) -> Child:
    """Run a module on our import path, out of reach of Ctrl-C. It inherits `keep`."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        pass_fds=keep,
        start_new_session=True,
    )


def stop(child: Child, patience: float = 0) -> None:
    """Ask it to end, and after some seconds kill what is left of its process group."""
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(patience)
    with suppress(ProcessLookupError, PermissionError):  # macOS says so of a zombie
        os.killpg(child.pid, signal.SIGKILL)
    child.communicate()


def when_orphaned(action: Callable[[], None]) -> None:
    """In the child. Nothing is written to its input, which closes with the parent."""

    def wait() -> None:
        os.read(0, 1)
        action()

    threading.Thread(target=wait, daemon=True).start()
