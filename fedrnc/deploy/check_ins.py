"""A running site's regular report to its server, by which it learns of its removal."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

from fedrnc.base.errors import RemovedError, UserError
from fedrnc.deploy import calls
from fedrnc.deploy.calls import CheckIn, Line, Report, Standing, UnreachableError
from fedrnc.pki.identity import site_key
from fedrnc.pki.members import Members, key_digest
from fedrnc.protocol.changes import Changes
from fedrnc.site.control import audit
from fedrnc.storage import write_atomically

REMOVED = "removed"  # in a site's state: the digest of the key that was revoked
EVERY, TIMEOUT = 3, 4  # seconds


def refuse_if_removed(keys: Path, state: Path) -> None:
    """Raise a RemovedError if the site's own files say so. The server is not asked."""
    with suppress(FileNotFoundError):
        if (keys / "node.key").exists():
            digest = key_digest(site_key(keys).public_key())
            removed = (state / REMOVED).read_bytes() == digest.encode()
        else:  # `provision --remove` deletes it
            members = Members.load(keys)
            removed = bool(members and _name_in(keys) not in members.sites)
        if removed:
            raise RemovedError(_name_in(keys))


@contextmanager
def checking_in(
    keys: Path, server: str, state: Path, changes: Callable[[], Changes]
) -> Iterator[None]:
    """Report for as long as the block runs, which a signal may end.

    If the site is removed, the block is interrupted and a RemovedError is raised.
    """
    name = _name_in(keys)
    with closing(Line(server, keys)) as line, suppress(KeyboardInterrupt):
        caller = _Caller(line, keys, state, changes)
        if caller.is_removed():
            raise RemovedError(name)
        thread = Thread(target=caller.keep_calling, daemon=True)
        try:
            thread.start()
            yield
        except (UserError, OSError):  # the SuperNode may have been refused first
            if not caller.is_removed():
                raise
        finally:
            caller.ended.set()
            thread.join()
    if caller.removed:
        raise RemovedError(name)


class _Caller:
    def __init__(
        self, line: Line, keys: Path, state: Path, changes: Callable[[], Changes]
    ) -> None:
        self.line, self.state, self.changes = line, state, changes
        self.key, self.ended = site_key(keys), Event()
        self.removed = self._logged = False

    def keep_calling(self) -> None:
        while not self.ended.wait(EVERY):
            if self.is_removed() and not self.ended.is_set():
                os.kill(os.getpid(), signal.SIGINT)
                return

    def is_removed(self) -> bool:
        """Check in, and note a removal for good."""
        with suppress(UnreachableError, OSError):
            request = CheckIn.signed(self.key, self._report())
            standing = self.line.call(calls.CHECK_IN, request, Standing, TIMEOUT)
            if standing.status == "removed":
                self.removed = True
                digest = key_digest(self.key.public_key())
                write_atomically(self.state / REMOVED, digest.encode())
        return self.removed

    def _report(self) -> Report | None:
        """Make a report, once its release is in the log. The lookout logs changes."""
        release = calls.installed()
        if not self._logged:
            try:
                audit.append_unasked(self.state, "release", release)
            except OSError:
                return None
            self._logged = True
        return Report(**dict(release), changes=self.changes())


def _name_in(keys: Path) -> str:
    return (keys / "name").read_text(encoding="utf-8").strip()
