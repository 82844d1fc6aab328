"""Federated class-incremental learning from noisy labels, on Flower."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = ["RunResult", "UserError", "run"]

if TYPE_CHECKING:
    from fedrnc.api import RunResult, run
    from fedrnc.base.errors import UserError
else:

    def __getattr__(name: str) -> object:
        """Load the public names on first use: every process imports this package."""
        if name not in __all__:
            raise AttributeError(f"module 'fedrnc' has no attribute {name!r}")
        return getattr(import_module("fedrnc.api"), name)
