"""AFFCL and its helpers."""

from typing import TYPE_CHECKING

from fedrnc.base.lazy import submodules_of
from fedrnc.strategies.continual.af_fcl.method import AFFCL

__all__ = ["AFFCL"]

if TYPE_CHECKING:
    from . import flow as flow
else:
    __getattr__ = submodules_of(__name__)
