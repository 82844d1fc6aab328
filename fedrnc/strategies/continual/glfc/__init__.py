"""GLFC and its helpers."""

from typing import TYPE_CHECKING

from fedrnc.base.lazy import submodules_of
from fedrnc.strategies.continual.glfc.method import GLFC

__all__ = ["GLFC"]

if TYPE_CHECKING:
    from . import inversion as inversion
else:
    __getattr__ = submodules_of(__name__)
