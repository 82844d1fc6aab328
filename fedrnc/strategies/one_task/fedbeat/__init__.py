"""FedBeat and its helpers."""

from typing import TYPE_CHECKING

from fedrnc.base.lazy import submodules_of
from fedrnc.strategies.one_task.fedbeat.method import FedBeat

__all__ = ["FedBeat"]

if TYPE_CHECKING:
    from . import transitions as transitions
else:
    __getattr__ = submodules_of(__name__)
