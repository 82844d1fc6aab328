"""The part of a server that admits sites by name, and notes who is connected.

It lives in the SuperLink's process. A list of sites reaches it in the key folder or by
a call, and the latest that the authority has signed is in force.
"""

import logging
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import BaseModel, ValidationError

from fedrnc.base.errors import UserError, describe
from fedrnc.base.polling import poll
from fedrnc.deploy import calls
from fedrnc.deploy.calls import Admission, CheckIn, Report, Standing
from fedrnc.deploy.presence import Presence, Seen
from fedrnc.pki import certificates
from fedrnc.pki.identity import Register, Registered
from fedrnc.pki.members import key_digest
from fedrnc.pki.site_list import SiteList
from fedrnc.storage import write_atomically

if TYPE_CHECKING:
    from fedrnc.flower.own_calls import Calls, Nodes

REGISTER, SITE_LIST = "sites.json", "site-list.json"
SILENCE = 15  # seconds without a report, after which a site counts as gone
REWRITE = 30  # the most seconds between two writes of the presence
SETTLE = 10  # for a copy into the key folder to end, before its faults are told
MAX_CHECK_IN, MAX_LIST = 2**12, 2**24  # bytes

log = logging.getLogger(__name__)


class FrontDesk:
    """Keeps the SuperLink's nodes, the register and the presence in step."""

    def __init__(self, keys: Path, state: Path, address: str, nodes: "Nodes") -> None:
        self.keys, self.state, self.nodes = keys, state, nodes
        self._lock = RLock()
        self._heard: dict[str, float] = {}
        self._stamp, self._saved = _stamp(keys), ""
        self._saved_at = 0.0
        self.presence = presence = Presence.load(state)
        presence.address, presence.release = address, calls.installed()
        presence.expires = {
            whose: certificates.read(keys / file).not_valid_after_utc
            for whose, file in {"server": "server.crt", "authority": "ca.crt"}.items()
        }
        sites = SiteList.read(keys)
        with suppress(FileNotFoundError, ValidationError):
            stored = SiteList.model_validate_json((state / SITE_LIST).read_bytes())
            if stored.is_from_authority_of(keys):
                sites = sites.updated(stored)
        self._admit(sites)

    def calls(self) -> "Calls":
        return {
            calls.CHECK_IN: lambda content: _packed(self._check_in(content)),
            calls.ADMIT: lambda content: _packed(self._take_list(content)),
        }

    def attend(self) -> None:
        """Look every second for ever, and tell once of a fault that lasts."""
        since, told = time.monotonic(), False
        for _ in poll(soonest=1, latest=1):
            try:
                self.look()
                since, told = time.monotonic(), False
            except Exception as error:  # as when the disk is full for a while
                if not told and time.monotonic() - since > SETTLE:
                    known = isinstance(error, UserError | OSError)
                    why = describe(error) if known else repr(error)  # type: ignore[arg-type]
                    log.warning("Warning: the server keeps its last sites: %s.", why)
                    told = True

    def look(self) -> None:
        """Note who is connected, and follow the key folder."""
        online = self.nodes.online()  # a busy database must hold up no check-in
        with self._lock:
            self._note_presence(online)
            if (stamp := _stamp(self.keys)) != self._stamp:
                sites = SiteList.read(self.keys)
                if not self._is_ours(sites):
                    raise UserError(
                        f"{self.keys} has files that this federation's authority did "
                        "not sign together; copy the whole key folder again"
                    )
                self._admit(self.sites.updated(sites))
                self._stamp = stamp

    def _check_in(self, content: bytes) -> Standing:
        try:
            request = CheckIn.model_validate_json(content[:MAX_CHECK_IN])
        except ValidationError:
            return Standing(status="unknown")
        if not (key := request.signer()):
            return Standing(status="unknown")
        with self._lock:
            if not (name := self._names.get(key_digest(key))):
                removed = self.nodes.has_revoked(key)
                return Standing(status="removed" if removed else "unknown")
            now, site = datetime.now(UTC), self.presence.sites[name]
            if request.report:  # or it has only asked where it stands
                site.last_seen, self._heard[name] = now, time.monotonic()
                with suppress(ValidationError):  # as from a later release
                    site.report = Report.model_validate_json(request.report)
            release, sites = self.presence.release, len(self._names)
        return Standing(
            status="admitted", name=name, time=now, release=release, sites=sites
        )

    def _take_list(self, content: bytes) -> Admission:
        try:
            sites = SiteList.model_validate_json(content[:MAX_LIST])
        except ValidationError:
            return Admission(status="foreign")
        if not self._is_ours(sites):
            return Admission(status="foreign")
        with self._lock:
            if sites.members.serial < self.sites.members.serial:
                return Admission(status="outdated")
            self._admit(self.sites.updated(sites))
            revoked = self.sites.issued.keys() - self.presence.sites
        return Admission(status="taken", revoked=sorted(revoked))

    def _is_ours(self, sites: SiteList) -> bool:
        """Whether a list is authentic, and the key folder still this federation's."""
        return all(one.is_from_authority_of(self.keys) for one in (sites, self.sites))

    def _admit(self, sites: SiteList) -> None:
        """Put a list in force. It is stored first, since a revocation is for good."""
        write_atomically(self.state / SITE_LIST, _packed(sites))
        self.sites = sites
        nodes = self.nodes.admit_only(sites.keys())
        self._names = {sites.members.sites[name]: name for name in nodes}
        self._follow(nodes)
        known = {
            node: Registered(
                name=name,
                certificate=sites.certificate(name).public_bytes(Encoding.DER),
            )
            for name, node in nodes.items()
        }
        register = Register(nodes=known, members=sites.members)
        write_atomically(self.state / REGISTER, _packed(register))
        self._note_presence(self.nodes.online())

    def _follow(self, nodes: dict[str, int]) -> None:
        """Make these the sites of the presence, and say what has changed."""
        presence, before = self.presence, self.presence.sites
        presence.sites = {}
        for name in sorted(before.keys() - nodes):
            presence.removed[name] = datetime.now(UTC)
            print(f"Removed {name}", flush=True)
        for name, node in sorted(nodes.items()):
            site = Seen(node=node, expires=self.sites.expiry(name))
            if name in before and before[name].node == node:
                site = before[name].model_copy(update={"expires": site.expires})
            else:
                print(f"Admitted {name}, as node {node}", flush=True)
            presence.sites[name] = site
            presence.removed.pop(name, None)
        for name in sorted(self.sites.issued.keys() - nodes):
            log.warning("Warning: %s was removed, and needs a new key", name)

    def _note_presence(self, online: set[int]) -> None:
        """Write the presence if it has changed. Flower is slow to miss a dead site."""
        presence, now = self.presence, time.monotonic()
        presence.written = datetime.now(UTC)
        for name, site in presence.sites.items():
            heard = name in self._heard and now - self._heard[name] < SILENCE
            site.connected = site.node in online and (heard or not site.report)
            if site.connected and not site.report:  # a SuperNode of Flower's own
                site.last_seen = presence.written
        times = {"written": True, "sites": {"__all__": {"last_seen"}}}
        facts = presence.model_dump_json(exclude=times)  # type: ignore[arg-type]
        if facts != self._saved or now - self._saved_at > REWRITE:
            presence.save(self.state)
            self._saved, self._saved_at = facts, now


def _stamp(keys: Path) -> set[tuple[Path, int]]:
    """Take a value that changes with the list of sites in a key folder."""
    files = [*keys.glob("members.json"), *keys.glob("sites/*.crt")]
    return {(file, file.stat().st_ctime_ns) for file in files}


def _packed(model: BaseModel) -> bytes:
    return model.model_dump_json().encode()
