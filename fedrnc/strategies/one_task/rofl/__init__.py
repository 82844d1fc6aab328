"""RoFL and its helpers."""

from typing import TYPE_CHECKING

from fedrnc.base.lazy import submodules_of
from fedrnc.strategies.one_task.rofl.method import RoFL

__all__ = ["RoFL"]

if TYPE_CHECKING:
    from . import centroids as centroids
else:
    __getattr__ = submodules_of(__name__)
