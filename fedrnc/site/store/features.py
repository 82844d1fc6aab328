"""Frozen features by their images' keys, wherever the rows are stored."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fedrnc.maths import Array
from fedrnc.site.store.samples import Sample
from fedrnc.storage import Table


@dataclass(frozen=True)
class KnownFeatures:
    """The features that a site has already made. To join two sets copies none."""

    rows: dict[str, int] = field(default_factory=dict)
    table: Table | None = None

    @classmethod
    def of(cls, samples: list[Sample], table: Array | Table | None) -> "KnownFeatures":
        """Name the rows of a table by the samples that have not been withdrawn."""
        if table is None:
            return cls()
        pairs = zip(samples, range(len(table)), strict=False)
        return cls({one.key: row for one, row in pairs if one.file}, Table.of(table))

    def __bool__(self) -> bool:
        return bool(self.rows)

    def __or__(self, other: "KnownFeatures") -> "KnownFeatures":
        if not (self and other):
            return self or other
        assert self.table and other.table
        start = len(self.table)
        rows = self.rows | {key: start + row for key, row in other.rows.items()}
        return KnownFeatures(rows, Table.joined([self.table, other.table]))

    def find(self, samples: Iterable[Sample]) -> Array:
        """Return each sample's row in the table, or -1."""
        return np.fromiter((self.rows.get(one.key, -1) for one in samples), int)
