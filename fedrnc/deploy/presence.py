"""Who is connected to a server, as a file in its state that anyone there can read."""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from fedrnc.base.locks import is_held
from fedrnc.deploy.calls import Release, Report
from fedrnc.storage import write_atomically

PRESENCE = "presence.json"
DATABASE = "superlink.db"  # Flower's, which only the SuperLink opens
LOCK = "server.lock"  # held by `fedrnc server`
READY = "ready"  # there once it lets sites in


class Seen(BaseModel):
    """What the server knows of a site outside any run."""

    node: int  # Flower's id for its key
    expires: datetime  # its certificate
    connected: bool = False
    last_seen: datetime | None = None
    report: Report | None = None


class Presence(BaseModel):
    """The content of `presence.json`, which the server alone writes."""

    format: Literal[1] = 1
    up: bool = Field(default=False, exclude=True)  # whether the server runs
    written: datetime | None = None
    address: str = ""
    release: Release | None = None
    expires: dict[str, datetime] = {}  # the certificates of `server` and `authority`
    sites: dict[str, Seen] = {}  # those that it admits
    removed: dict[str, datetime] = {}  # since when

    @classmethod
    def load(cls, state: Path) -> Self:
        """Read the file. While the server is down, no site is connected."""
        try:
            presence = cls.model_validate_json((state / PRESENCE).read_bytes())
        except (FileNotFoundError, ValidationError):  # the server writes it anew
            presence = cls()
        presence.up = is_held(state / LOCK) and (state / READY).exists()
        for site in presence.sites.values():
            site.connected &= presence.up
        return presence

    def save(self, state: Path) -> None:
        write_atomically(state / PRESENCE, self.model_dump_json(indent=2).encode())
