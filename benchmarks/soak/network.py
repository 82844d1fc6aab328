"""A network namespace for each site, behind a link that delays and loses packets.

The link is two TUN devices with a relay between them, since not every kernel has
netem. It carries real IP packets, so TCP retransmits as it would on a bad line.
"""

import fcntl
import os
import random
import select
import struct
import subprocess
import sys
import time
from collections import Counter, deque
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread

from fedrnc.base.polling import poll
from fedrnc.base.processes import running

TUNSETIFF, IP_PACKETS = 0x400454CA, 0x1001
SERVER = "10.9.0.1"
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
ISOLATED += ["--mount-proc"]


def is_possible() -> bool:
    """Whether this user may make namespaces, and TUN devices in them."""
    with suppress(OSError):
        command = [*ISOLATED, "ip", "tuntap", "add", "dev", "trial", "mode", "tun"]
        return subprocess.run(command, capture_output=True).returncode == 0
    return False


def isolate() -> None:
    """Start this program again, with no network and no other process in sight."""
    if os.getpid() != 2:  # the shell comes first, and reaps orphans as init would
        shell = ["sh", "-c", '"$@"; exit', "init"]
        os.execvp(ISOLATED[0], [*ISOLATED, *shell, *sys.orig_argv])


class Network(ExitStack):
    """Links to the server's namespace. `delay` is in seconds, each way."""

    def __init__(self, delay: float, loss: float) -> None:
        super().__init__()
        self.delay, self.loss, self.packets = delay, loss, Counter[str]()
        self._links = 0
        _ip([], "link set lo up", f"address add {SERVER} dev lo")

    def add(self) -> list[str]:
        """Make a site's namespace, and return the words that run a command in it."""
        self._links += 1
        near, far = f"near{self._links}", f"far{self._links}"
        address = f"10.9.1.{self._links}"
        command = ["unshare", "--net", "sleep", "infinity"]
        holder = self.enter_context(running(command, os.environ))
        space = Path(f"/proc/{holder.pid}/ns/net")
        for _ in poll():
            if space.readlink() != Path("/proc/self/ns/net").readlink():
                break
        inside, ends = ["nsenter", f"--net={space}"], (_tun(near), _tun(far))
        _ip([], f"link set {far} netns {holder.pid}", f"link set {near} up")
        _ip([], f"route add {address} dev {near}")
        _ip(inside, "link set lo up", f"link set {far} up")
        _ip(inside, f"address add {address} peer {SERVER} dev {far}")
        for source, target in (ends, ends[::-1]):
            Thread(target=self._relay, args=[source, target], daemon=True).start()
        return inside

    def _relay(self, source: int, target: int) -> None:
        under_way = deque[tuple[float, bytes]]()
        with suppress(OSError):  # the namespace has gone
            while True:
                wait = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
                if select.select([source], [], [], wait)[0]:
                    packet, lost = os.read(source, 2**16), random.random() < self.loss
                    self.packets["lost" if lost else "carried"] += 1
                    if not lost:
                        delay = self.delay * random.uniform(0.75, 1.25)
                        under_way.append((time.monotonic() + delay, packet))
                while under_way and under_way[0][0] <= time.monotonic():
                    os.write(target, under_way.popleft()[1])


def _tun(name: str) -> int:
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(
        descriptor, TUNSETIFF, struct.pack("16sH22x", name.encode(), IP_PACKETS)
    )
    return descriptor


def _ip(inside: list[str], *lines: str) -> None:
    script = "\n".join(lines) + "\n"
    subprocess.run([*inside, "ip", "-batch", "-"], input=script, text=True, check=True)
