"""Answer a simulation's resume at once, if nothing has changed since it finished.

A run that ends with nothing left to do leaves a receipt, with a stamp of all that it
read and one of its own folder. The next resume compares both, which opens no image and
loads neither PyTorch nor Flower. In any doubt, it takes the long way.
"""

import errno
import hashlib
import json
import os
import site
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel

import fedrnc
from fedrnc.base.caches import check_files
from fedrnc.base.errors import UserError
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.folders import site_folder
from fedrnc.model_store.store import ModelStore
from fedrnc.protocol.events import Finished, Listener, Note, Started
from fedrnc.results.protection import opening_notes
from fedrnc.results.result import RESULT, Result
from fedrnc.runs.checkpoint import stored_state
from fedrnc.runs.data_kinds import data_kind_of
from fedrnc.runs.job import Job
from fedrnc.runs.resume import NOTHING_TO_LEARN, is_idle
from fedrnc.runs.scan import MOST_WARNINGS
from fedrnc.runs.state import RunState
from fedrnc.settings.sections import Settings
from fedrnc.settings.values import values_of
from fedrnc.site.folder.rescan import report
from fedrnc.site.folder.stamps import RECEIPT, folder_stamp, site_stamp
from fedrnc.storage import write_atomically

SCRATCH = ("lock", ".log", "-shm")  # ends of names of files that a reader may touch
SYSTEM_FAULTS = ["too little memory", *map(os.strerror, errno.errorcode)]


class Receipt(BaseModel):
    """What a run has read and written, and its warnings on the sites' files."""

    read: str
    written: str = ""
    warnings: dict[str, list[str]] = {}  # by site
    lasting: bool = True  # whether the same files would give the same run

    @classmethod
    def begin(cls, settings: Settings, out: Path) -> Self:
        """Stamp what a run with these settings would read, before it reads any."""
        parts, data = _installed(), settings.data
        parts += map(folder_stamp, filter(None, [data.test, data.clean]))
        if root := data.sites:
            for name in site_folders(root, settings.federation.forgotten):
                folder, state = site_folder(root, name), out / "sites" / name
                parts += [name, site_stamp(folder, state, simulated=True)]
        return cls(read=hashlib.sha256(ascii(parts).encode()).hexdigest())

    def note(self, site: str, findings: Findings) -> None:
        """Keep a site's warnings. A file that the system withheld may come back."""
        self.warnings[site] = findings.warnings
        reasons = "\n".join({*findings.skipped.values()})
        if any(fault in reasons for fault in SYSTEM_FAULTS):
            self.lasting = False

    def leave(self, out: Path, result: Result) -> None:
        """Store the receipt of a run that has ended, if a resume would find no work."""
        with suppress(UserError, OSError):  # it only saves time
            self.written = _written(out)  # first, or a change could slip by
            if self.lasting and _is_settled(out, result):
                content = json.dumps(self.model_dump()).encode()  # names are any bytes
                write_atomically(out / RECEIPT, content, private=True)

    def replay(self, job: Job, listener: Listener) -> Result | None:
        """Say what a resume would, and return its result, unless there is a change."""
        with job.locked():
            if not (last := self._matching(job)):
                (job.out / RECEIPT).unlink(missing_ok=True)  # it may name deleted files
                return None
            state = stored_state(job.out)
            result: Result = json.loads((job.out / RESULT).read_bytes())
        assert state
        for name, warnings in last.warnings.items():
            report(Findings(notices=warnings), name, MOST_WARNINGS)
        listener(Started(folder=job.out))
        for note in opening_notes(state):
            listener(note)
        listener(Note(kind="warning", text=NOTHING_TO_LEARN))
        listener(Finished(result=result))
        return result

    def _matching(self, job: Job) -> Self | None:
        """Return the stored receipt, if its stamps and the settings still hold."""
        try:
            last = self.model_validate(json.loads((job.out / RECEIPT).read_bytes()))
        except (OSError, ValueError):
            return None
        same = (
            last.read == self.read
            and last.written == _written(job.out)
            and job.stored() == values_of(job.settings_in_simulation())
        )
        return last if same else None


def _written(out: Path) -> str:
    """Stamp a run's folder, and the checks from which a run erases deleted files."""
    checks = (f"{file.name} {file.stat().st_mtime_ns}" for file in check_files())
    return " ".join([folder_stamp(out, SCRATCH), *checks])


def _installed() -> list[str]:
    """Stamp FedRNC and name the packages, since a new one may read more files."""
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    found = (path for folder in folders for path in Path(folder).glob("*.dist-info"))
    return [folder_stamp(Path(fedrnc.__file__).parent), *sorted(map(str, found))]


def _is_settled(out: Path, result: Result) -> bool:
    """Whether no site is owed a task or a model, and nobody has chosen another."""
    if not (state := stored_state(out)):
        return False
    catalogue = ModelStore(out).catalogue()
    in_use = result.get("model", {}).get("in_use")
    if catalogue.behind() or catalogue.in_use != in_use:
        return False
    state.position.readmit()  # as a resume does
    data_kind_of(state).resume()
    return _has_everyone(state) and is_idle(state, values_of(state.settings), out)


def _has_everyone(state: RunState) -> bool:
    late = any(member.tasks and not member.due for member in state.active().values())
    return not late and len(state.members) >= (state.settings.clients or 0)
