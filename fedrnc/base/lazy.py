"""Import a module on first use. PyTorch takes seconds, and most commands lack it."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def submodules_of(package: str) -> Callable[[str], ModuleType]:
    """Return a `__getattr__` for a package, which imports its modules as attributes."""

    def submodule(name: str) -> ModuleType:
        if name.startswith("_") or not find_spec(f"{package}.{name}"):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(f"{package}.{name}")

    return submodule
