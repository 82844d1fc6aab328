"""What a site's step needs from its data, whether a benchmark's shard or its own."""

from collections.abc import Sequence
from typing import Protocol

from fedrnc.maths import Array
from fedrnc.protocol.messages import TaskInfo
from fedrnc.settings.values import Values


class SiteData(Protocol):
    """Samples are numbered through all tasks, as the ledger's rows are."""

    def describe(self) -> tuple[list[TaskInfo], Values]:
        """What the server is told: the tasks, and the settings behind a benchmark."""

    def labels(self, task: int) -> list[str]:
        """The given labels of one task."""

    def held_out(self, task: int) -> Array:
        """Which samples of one task are for testing, and never trained on."""

    def images(self, rows: Array) -> tuple[Array, Array]:
        """The images that still exist of these ascending rows, and which those are."""

    def fingerprint(self, tasks: int) -> str:
        """Changes if the rows of the first tasks come to mean other samples."""

    def truth(self) -> Sequence[Sequence[str]] | None:
        """The true labels by task, where they are known."""

    def decisions(self) -> dict[int, str | None]:
        """The labels that a person chose, by row. None means: do not use it."""
