"""What a site's step needs from its data, whether a benchmark's shard or its own."""

from collections.abc import Sequence
from typing import Protocol

from fedrnc.maths import Array


class SiteData(Protocol):
    """A site's data, as a step reads it.

    Samples are numbered through all tasks, as the ledger's rows are.
    """

    def begin(self, task: int) -> tuple[list[str], Array]:
        """Take up the next task: its given labels, and which samples are held out.

        A label is empty if there is none, or if its class is dropped.
        """

    def images(self, rows: Array) -> tuple[Array, Array]:
        """The images that still exist of these ascending rows, and which those are."""

    def keys(self, rows: Array) -> list[bytes]:
        """Each row's `image_key`, or none at all if only its pixels could tell."""

    def fingerprint(self, tasks: int) -> str:
        """Return a digest that changes if the first tasks' rows mean other samples."""

    def truth(self) -> Sequence[Sequence[str]] | None:
        """The true labels by task, where they are known."""

    def decisions(self) -> dict[int, str]:
        """The labels that people chose, by row. An empty one means: do not use it."""

    def chunks(self, places: Array) -> list[Array]:
        """Cut a task's places into one or more parts, each to be read at once."""

    def withdraw(self, rows: Array) -> None:
        """Erase the samples at `rows`, whose files went before they were read."""
