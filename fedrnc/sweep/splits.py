"""A sweep's data: loaded once, and split once for all methods that share a stream."""

import os
from functools import lru_cache
from pathlib import Path

from fedrnc.data_prep.benchmark.split import split_keys, write_shards
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.settings.sections import Settings
from fedrnc.sweep.plan import digest_of


class Splits:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._load = lru_cache(maxsize=1)(load_dataset)

    def link(self, settings: Settings, data: Path) -> None:
        """Make a cell's `data` lead to the shards for its settings."""
        shards = self.folder / digest_of(
            split_keys(settings) | {"data.downloads": None}
        )
        if not shards.exists():
            write_shards(settings, shards, self._load)
        data.symlink_to(os.path.relpath(shards, data.parent), target_is_directory=True)
