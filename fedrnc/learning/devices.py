"""Which device to compute on, and how."""

from collections.abc import Callable

import torch
from torch import Tensor

from fedrnc.base.errors import UserError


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


def server_device(setting: str) -> str:
    """`device` is for the sites, so a server without a GPU still does its part."""
    return choose_device("cpu" if setting == "cpu" else "auto")


def has_bfloat16(device: torch.device) -> bool:
    """Whether mixed precision pays. bfloat16 needs no scaling of the loss."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy something small to the device, without waiting for a GPU's queue."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
