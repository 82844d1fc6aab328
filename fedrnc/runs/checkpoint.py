"""All that the server knows between two rounds, so that resuming is one load."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedrnc import storage
from fedrnc.learning import backbones
from fedrnc.maths import Records
from fedrnc.runs.state import RunState
from fedrnc.secure_sum.fixed_point import MASKED

CHECKPOINT = "checkpoint.safetensors"


@dataclass
class Checkpoint:
    """The run's state, and the server's records."""

    state: RunState
    records: Records

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a checkpoint, and give a backbone's weights their names in memory."""
        state, records = storage.load_records(folder / CHECKPOINT, RunState)
        if state.history.rounds and "weights" not in records:
            raise storage.damaged(folder / CHECKPOINT, "since it has no weights")
        if (architecture := state.architecture).tuned:
            records = backbones.weight_names.in_memory(architecture, records)
            if records:
                backbones.weight_names.check_names(architecture, records["weights"])
        return cls(state, records)

    def erase(self, sites: Iterable[str]) -> None:
        """Drop these members, and all that was computed while they took part."""
        self.state.sites.remove(sites)
        self.state.history.clear()
        self.state.start_over()
        self.records.clear()

    def drop_pending_sum(self) -> None:
        """Forget a secure sum that has not been unmasked, and its masked total."""
        self.state.pending.clear()
        self.records.pop(MASKED, None)

    def save(self, folder: Path) -> None:
        """Replace the checkpoint atomically, under names that outlast upgrades."""
        architecture, records = self.state.architecture, self.records
        if architecture.tuned:
            records = backbones.weight_names.on_disk(architecture, records)
        storage.save_records(folder / CHECKPOINT, self.state, records, private=True)


def stored_state(folder: Path) -> RunState | None:
    """Read the state of the run in a folder, if it holds one."""
    path = folder / CHECKPOINT
    return storage.load(path, RunState)[0] if path.exists() else None
