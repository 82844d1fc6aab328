"""A deployed site's watch over its own folder, so that the server need not ask."""

import hashlib
import secrets
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Self

from pydantic import BaseModel, ValidationError

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.protocol.changes import Changes
from fedrnc.site.control import audit
from fedrnc.site.control.classes import ClassList
from fedrnc.site.control.policy import Policy
from fedrnc.site.folder.stamps import last_read, site_stamp

MARK = "changes.json"
PAUSE = 3  # the fewest seconds between two looks
REST, REST_IF_COPYING = 100, 10  # the pause after a slow look, in lengths of that look


class Marked(BaseModel, frozen=True):
    """The site as it was at its last mark. Only the mark leaves the site."""

    mark: str = ""
    stamp: str = ""
    consent: str = ""  # a digest of the policy and the confirmed class names
    read: str = ""  # the stamp that a run had last read


class Lookout:
    """Keeps `changes` up to date: all that the server is told between runs."""

    def __init__(self, data: Path, state: Path, policy: Path | None = None) -> None:
        self.data, self.state, self.policy = data, state, policy
        self.changes = Changes(state="copying")  # until the first look
        self._marked = Marked()
        with suppress(OSError, ValidationError):  # a new mark does no harm
            self._marked = Marked.model_validate_json((state / MARK).read_bytes())
        self._stamp = self._marked.stamp  # at the last look

    def start(self) -> Self:
        """Keep looking, in a thread that works for about a hundredth of the time."""
        Thread(target=self._keep_looking, daemon=True).start()
        return self

    def look(self) -> None:
        """Look once. News is in the site's log before the server can have it."""
        try:
            if (changes := self._changes()) != self.changes:
                audit.append_unasked(self.state, "changes", changes)
        except (UserError, OSError):  # the next run names the fault
            changes = Changes()
        self.changes = changes

    def _keep_looking(self) -> None:
        while True:
            began = time.monotonic()
            self.look()
            rest = REST_IF_COPYING if self.changes.state == "copying" else REST
            time.sleep(max(PAUSE, rest * (time.monotonic() - began)))

    def _changes(self) -> Changes:
        policy = Policy.load(self.policy) if self.policy else Policy()
        if policy.epsilon or not policy.tell_changes:  # no budget pays for such news
            return Changes()
        before, self._stamp = self._stamp, site_stamp(self.data, self.state)
        if before != self._stamp:
            return Changes(state="copying")
        marked = self._mark(self._stamp, self._consent(policy), last_read(self.state))
        waiting = marked.read != marked.stamp
        return Changes(state="waiting" if waiting else "none", mark=marked.mark)

    def _mark(self, stamp: str, consent: str, read: str) -> Marked:
        last = self._marked
        # A run may have read files that came and went between two looks.
        same = (stamp, consent) == (last.stamp, last.consent)
        same &= read in (last.read, stamp)
        mark = last.mark if same else secrets.token_hex(8)
        if (now := Marked(mark=mark, stamp=stamp, consent=consent, read=read)) != last:
            content = now.model_dump_json().encode()
            storage.write_atomically(self.state / MARK, content, private=True)
        self._marked = now
        return now

    def _consent(self, policy: Policy) -> str:
        """Digest what the operator allows, since more may let a stopped run go on."""
        allowed = policy.model_dump_json(), ClassList.load(self.state).confirmed
        return hashlib.sha256(ascii(allowed).encode()).hexdigest()[:32]
