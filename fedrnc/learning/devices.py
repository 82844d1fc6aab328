"""Which device to compute on, and how."""

import logging
import re
from functools import cache

import torch
from torch import Tensor

from fedrnc.base.errors import UserError
from fedrnc.settings.architecture import Device

GPUS: tuple[Device, ...] = ("cuda", "mps")

log = logging.getLogger(__name__)


def choose_device(setting: str) -> Device:
    """Choose the device that a `device` setting asks for.

    `auto` prefers CUDA, then MPS, then the CPU, among those that work.
    """
    for device in GPUS:
        present = torch.cuda if device == "cuda" else torch.backends.mps
        if setting in ("auto", device) and present.is_available():
            if not (fault := _fault_of(device)):
                if device == "cuda":
                    _make_cudnn_exact()
                return device
            if setting == device:
                raise UserError(f"device: {fault}, or set device=cpu")
            _warn_once(f"Warning: {fault}. The CPU is used instead.")
    if setting not in ("auto", "cpu"):
        raise UserError(f"device: PyTorch finds no {setting} device; set device=auto")
    return "cpu"


def _make_cudnn_exact() -> None:
    """Make cuDNN deterministic, at full float32 precision.

    By default, its convolutions differ from run to run, and cut float32 to TF32.
    """
    cudnn = torch.backends.cudnn
    cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32 = True, False, False


def _fault_of(device: Device) -> str | None:
    """Say why PyTorch cannot compute on a device, or return None if it can.

    A build calls a GPU available even if it has no kernels for its generation.
    """
    try:
        _compute_on(device)
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        if re.search("out of memory|ALLOC_FAILED", reason):  # which may soon be over
            return None
        return (
            f"PyTorch {torch.__version__} cannot compute on the {device} device "
            f"({reason}); install a build for that GPU"
        )
    return None


@cache
def _compute_on(device: Device) -> None:
    square = torch.ones(2, 2, device=device)
    (square @ square).sum().item()


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def count_gpus(setting: str) -> int:
    """How many CUDA devices a run with this `device` setting can use."""
    return torch.cuda.device_count() if choose_device(setting) == "cuda" else 0


def server_device(setting: str) -> Device:
    """Choose the server's device: the best that works, unless the setting is `cpu`.

    `device` is for the sites, so a server without a GPU still does its part.
    """
    return choose_device("cpu" if setting == "cpu" else "auto")


def has_bfloat16(device: torch.device) -> bool:
    """Whether mixed precision pays. bfloat16 needs no scaling of the loss."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def layout_on(device: torch.device) -> torch.memory_format:
    """Choose the memory format of images on a device.

    Channels-last is quicker, but on MPS batch norm's gradients go wrong with it.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy something small to the device, without waiting for a GPU's queue."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
