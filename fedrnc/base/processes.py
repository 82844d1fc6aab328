"""Start a program, and end it with all that it has started."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import IO, Any, TypeAlias

import psutil

from fedrnc.base.polling import poll

Child: TypeAlias = "subprocess.Popen[str]"
PACKAGE_ROOT = Path(__file__).parents[2]
LEAVE_SECONDS = 8  # for an orphan to end


@contextmanager
def running(
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    output: IO[str] | int | None = None,
    *,
    grace: float = 0,
    stdin: int = subprocess.DEVNULL,
    pass_fds: Sequence[int] = (),
) -> Iterator[Child]:
    """Run a program out of reach of Ctrl-C, and end it with its descendants.

    It has `grace` seconds to end by itself. Without an `output`, it prints where we do.
    """
    with subprocess.Popen(
        command,
        env=environment,
        stdin=stdin,
        stdout=output,
        stderr=None if output is None else subprocess.STDOUT,
        pass_fds=pass_fds,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as child:
        try:
            yield child
        finally:
            try:
                if grace:
                    child.terminate()
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(grace)
            finally:
                if child.poll() is None:
                    kill_tree(child.pid)
                # What a dead child has left behind. macOS denies this for a zombie.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)


def running_module(
    module: str,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    **options: Any,
) -> AbstractContextManager[Child]:
    """Run a module of this copy of FedRNC, as `running` does. See `when_orphaned`."""
    if "site-packages" not in PACKAGE_ROOT.parts:
        paths = [str(PACKAGE_ROOT), *filter(None, [environment.get("PYTHONPATH")])]
        environment = {**environment, "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-P", "-m", module, *arguments]
    return running(command, environment, stdin=subprocess.PIPE, **options)


def when_orphaned(action: Callable[[], None]) -> None:
    """In a child of `running_module`, act when the parent ends, even by a kill."""

    def wait() -> None:
        os.read(0, 1)  # nothing is written to this input, which closes with the parent
        action()

    Thread(target=wait, daemon=True).start()


def kill_own_group() -> None:
    """Kill this process, and those that it has started."""
    os.killpg(0, signal.SIGKILL)


def kill_own_family() -> None:
    """Kill this process, and its descendants in any group."""
    for child in psutil.Process().children():
        kill_tree(child.pid)
    kill_own_group()


def cause_of_death(status: int) -> str:
    """Say what became of a process with this exit status."""
    if status == -signal.SIGKILL:
        return "was killed, perhaps for want of memory"
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def kill_tree(pid: int) -> None:
    """Kill a process and its descendants. A run's files are replaced atomically."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def free_port() -> int:
    """Find a loopback port that is free now. It is not reserved."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    """Whether a program accepts connections on this port of the loopback address."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_free_soon(port: int) -> bool:
    """Whether a port is free, once what a killed predecessor has left has ended."""
    return any(not is_listening(port) for _ in poll(LEAVE_SECONDS, latest=0.2))


def is_own_connection(source: tuple[str, int], target: tuple[str, int]) -> bool:
    """Whether a live process of this user holds the `source` end of a connection."""
    for pid in reversed(psutil.pids()):  # it is most often a recent one
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().effective == os.geteuid() and any(
                (one.laddr, one.raddr) == (source, target)
                for one in process.net_connections("tcp4")
            ):
                return True
    return False
