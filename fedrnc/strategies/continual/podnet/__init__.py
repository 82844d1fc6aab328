"""PODNet and its helpers."""

from typing import TYPE_CHECKING

from fedrnc.base.lazy import submodules_of
from fedrnc.strategies.continual.podnet.method import PODNet

__all__ = ["PODNet"]

if TYPE_CHECKING:
    from . import pod as pod
else:
    __getattr__ = submodules_of(__name__)
