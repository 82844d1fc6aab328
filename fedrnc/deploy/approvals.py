"""The bundles that a site's operator has approved, and the last few that it refused."""

import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from fedrnc.base.errors import UserError
from fedrnc.base.folders import keep_private
from fedrnc.deploy.app_code import AppCode
from fedrnc.storage import write_atomically

# The server names the folders of runs, and cannot put a dot into a name.
APPROVED, REFUSED = "code.approved", "code.refused"
MOST_REFUSED = 5


class Approval(BaseModel):
    format: Literal[1] = 1
    digest: str
    time: datetime
    entry: str
    modules: list[str]


@dataclass(frozen=True)
class Approvals:
    """The bundles that a site's operator has approved.

    Each approval is a file, so that a running site sees every change at once.
    """

    state: Path

    def allow(self, code: AppCode) -> bool:
        return code.is_installed or self._path(code.digest).exists()

    def all(self) -> list[Approval]:
        paths = (self.state / APPROVED).glob("*.json")
        return sorted(map(_read, paths), key=lambda approval: approval.time)

    def add(self, code: AppCode) -> None:
        now = datetime.now(UTC).replace(microsecond=0)
        approval = Approval(
            digest=code.digest, time=now, entry=code.entry, modules=code.modules
        )
        keep_private(self.state)
        write_atomically(self._path(code.digest), approval.model_dump_json().encode())

    def withdraw(self, start: str) -> str:
        """Withdraw the one digest that starts so, and return it whole."""
        paths = (self.state / APPROVED).glob("*.json")
        found = [path for path in paths if path.stem.startswith(start)]
        if len(found) != 1:
            raise UserError(
                f"{len(found)} approved digests start with {start}; "
                f"`fedrnc status {shlex.quote(str(self.state))}` lists them"
            )
        found[0].unlink()
        return found[0].stem

    def keep_refused(self, code: AppCode) -> Path:
        """Store it for the operator to read, in place of the oldest if need be."""
        write_atomically(
            path := self.state / REFUSED / f"{code.digest}.fab", code.to_fab()
        )
        kept = sorted(path.parent.glob("*.fab"), key=lambda fab: fab.stat().st_mtime)
        for old in [fab for fab in kept if fab != path][: 1 - MOST_REFUSED]:
            old.unlink()
        return path

    def _path(self, digest: str) -> Path:
        return self.state / APPROVED / f"{digest}.json"


def _read(path: Path) -> Approval:
    try:
        return Approval.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise UserError(
            f"{path} is damaged, or from a newer FedRNC; approve the bundle again"
        ) from error
