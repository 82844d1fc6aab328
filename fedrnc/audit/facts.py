"""Gather all that an account rests on, as `fedrnc audit --json` prints it."""

import hashlib
import shlex
from datetime import UTC, date, datetime
from pathlib import Path

from pydantic import BaseModel

from fedrnc import __version__
from fedrnc.audit.sent import Sent
from fedrnc.audit.stored import Stored
from fedrnc.base.errors import UserError
from fedrnc.deploy.approvals import Approval, Approvals
from fedrnc.privacy.noise import epsilon_of
from fedrnc.site.control.audit import LOG
from fedrnc.site.control.budget import Account
from fedrnc.site.control.classes import ClassList


class Spent(BaseModel):
    """What all runs under a budget have cost together, whatever their days."""

    epsilon: float
    delta: float
    unbounded: int  # the runs without a budget that the account knows of


class Facts(BaseModel):
    """A site's log for some days, and its state as it is now."""

    state: Path
    made: datetime
    version: str = __version__
    since: date | None
    until: date | None
    log_bytes: int
    log_sha256: str
    sent: Sent
    stored: Stored
    classes: list[str]  # confirmed
    approved: list[Approval]
    spent: Spent | None

    @classmethod
    def of(cls, state: Path, since: date | None, until: date | None) -> "Facts":
        """Read a deployed site's state folder, and change nothing in it."""
        _require_log(state := state.resolve())
        if since and until and since > until:
            raise UserError(f"--since: {since} is later than --until")
        with (state / LOG).open("rb") as file:
            digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
        account, spent = Account.load(state), None
        if account.releases:
            spent = Spent(
                epsilon=epsilon_of(account.cost(), account.delta),
                delta=account.delta,
                unbounded=len(account.unbounded),
            )
        return cls(
            state=state,
            made=datetime.now(UTC),
            since=since,
            until=until,
            log_bytes=size,
            log_sha256=digest,
            sent=Sent.of(state, since, until),
            stored=Stored.of(state),
            classes=ClassList.load(state).confirmed,
            approved=Approvals(state).all(),
            spent=spent,
        )


def _require_log(state: Path) -> None:
    if (state / LOG).is_file():
        return
    if (state.parent / LOG).is_file():
        raise UserError(
            f"give the site's whole state, {shlex.quote(str(state.parent))}"
        )
    raise UserError(
        f"{state} has no {LOG}; give the --state folder of `fedrnc site`. A simulated "
        "site keeps no log, since nothing leaves the machine"
    )
