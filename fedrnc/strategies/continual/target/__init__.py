"""Target and its helpers."""

from typing import TYPE_CHECKING

from fedrnc.base.lazy import submodules_of
from fedrnc.strategies.continual.target.method import Target

__all__ = ["Target"]

if TYPE_CHECKING:
    from . import synthesis as synthesis
else:
    __getattr__ = submodules_of(__name__)
