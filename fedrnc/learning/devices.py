"""Which device to compute on."""

from collections.abc import Callable

import torch

from fedrnc.errors import UserError


def choose_device(setting: str) -> str:
    """`auto` prefers CUDA, then MPS, then the CPU."""
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if setting == "auto":
        return next(name for name, check in available.items() if check())
    if setting not in available or not available[setting]():
        raise UserError(f"device: PyTorch finds no {setting} device; set device=auto")
    return setting
