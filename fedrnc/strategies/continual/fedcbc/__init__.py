"""FedCBC and its helpers."""

from typing import TYPE_CHECKING

from fedrnc.base.lazy import submodules_of
from fedrnc.strategies.continual.fedcbc.method import FedCBC

__all__ = ["FedCBC"]

if TYPE_CHECKING:
    from . import fusion as fusion
else:
    __getattr__ = submodules_of(__name__)
