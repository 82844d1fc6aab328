"""Pass images through a frozen backbone, at a fit precision, on all free cores."""

import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock, Timeout
from torch import nn

from fedrnc.base.cores import count_cores
from fedrnc.base.errors import UserError
from fedrnc.base.folders import cache_folder
from fedrnc.base.memory import keep_freed_memory
from fedrnc.learning.backbones import dinov2, hub, int8, kernels
from fedrnc.learning.backbones.preprocessing import alike, shown
from fedrnc.learning.backbones.pretrained import checked_backbone
from fedrnc.learning.devices import has_bfloat16, upload
from fedrnc.learning.models import scaled
from fedrnc.maths import Array
from fedrnc.settings.architecture import Architecture, Pretrained
from fedrnc.settings.sections import Precision

CPU_BATCH, GPU_BATCH = 8, 256  # the first keeps a layer's values in the CPU's cache
GPU_PIXELS = GPU_BATCH * 112**2  # in a batch, so that larger images still fit
GPU_SHAPED = 32  # of one shape, where pictures have many and each batch is filled up
INT8_WIDTH = 384  # DINOv2-small's, for which the cost in accuracy has been measured
ARITHMETIC = 3  # raise it with any change to how `Dinov2` rounds
_OPENING = Lock()


def check_precision(architecture: Architecture) -> None:
    """Refuse a `model.precision` that no machine has for this backbone."""
    assert architecture.pretrained
    if architecture.precision == "int8" and not dinov2.is_plain(
        architecture.pretrained
    ):
        raise UserError("model.precision: int8 is for DINOv2 alone; use auto")


def precision_on(architecture: Architecture, device: str) -> Precision:
    """Resolve `model.precision` for this machine's device."""
    spec = architecture.pretrained
    assert spec
    integers = device == "cpu" and kernels.on_x86() and dinov2.is_plain(spec)
    if architecture.precision != "auto" and (
        architecture.precision != "int8" or (integers and int8.works())
    ):
        return architecture.precision
    if not dinov2.is_plain(spec):  # what rounding costs it has not been measured
        return "float32"
    if has_bfloat16(torch.device(device)) or (device == "cpu" and _cpu_has_bfloat16()):
        return "bfloat16"
    measured = spec.width == INT8_WIDTH * spec.parts
    return "int8" if integers and measured and int8.works() else "float32"


def _cpu_has_bfloat16() -> bool:
    """Whether the CPU computes in bfloat16 natively.

    Any CPU can emulate it, but slowly. PyTorch has no public way to ask.
    """
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


@dataclass(frozen=True)
class FeaturePass:
    """One way to make an architecture's features."""

    architecture: Architecture
    spec: Pretrained
    device: str
    precision: Precision

    @staticmethod
    def of(architecture: Architecture, device: str) -> "FeaturePass":
        """Choose the way for this machine's device."""
        spec = architecture.pretrained
        assert spec
        kind = _Format1Pass if spec.format_1 else FeaturePass
        return kind(architecture, spec, device, precision_on(architecture, device))

    @property
    def name(self) -> str:
        """The name in the feature cache, which begins with the features' format.

        Passes with one name give the same features.
        """
        spec = self.spec
        config = json.loads(spec.config)  # the rest changes with transformers' release
        optional = "patch_means", "framed", "trunk", "grid"
        unused = {key for key in optional if not getattr(spec, key)}
        recipe = spec.model_dump(exclude={"config", "revision", *unused})
        recipe |= {key: config.get(key) for key in dinov2.READS}
        if dinov2.is_plain(spec):
            recipe["arithmetic"] = self._arithmetic()
        digest = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:32]
        return f"2-{digest}-{self.device.partition(':')[0]}-{self.precision}"

    def _arithmetic(self) -> list[object]:
        """Tell apart what rounds differently at one precision, in our own DINOv2."""
        if self.device != "cpu":
            return [ARITHMETIC]
        dtype = torch.bfloat16 if self.precision == "bfloat16" else torch.float32
        instructions = torch.backends.cpu.get_cpu_capability(), _cpu_has_bfloat16()
        return [ARITHMETIC, *instructions, kernels.works(dtype)]

    @property
    def batch(self) -> int:
        fitting = max(GPU_PIXELS // self.spec.size**2, CPU_BATCH)
        if self.spec.framed:
            return 1 if self.device == "cpu" else min(GPU_SHAPED, fitting)
        return CPU_BATCH if self.device == "cpu" else min(GPU_BATCH, fitting)

    def load(self) -> nn.Module:
        """Load the network, which for a plain DINOv2 needs no transformers."""
        if dinov2.is_plain(self.spec):
            weights: dict[str, torch.Tensor] = {}
            for file in hub.weight_files(hub.checked_folder(self.architecture)):
                loaded = safetensors.torch.load_file(file).items()
                weights |= {k.removeprefix("dinov2."): value for k, value in loaded}
            if dinov2.can_run(self.spec, weights):
                return dinov2.Dinov2(self.spec, weights, self.precision)
        return checked_backbone(self.architecture)

    def __call__(self, images: Array) -> Array:
        """Turn uint8 (samples, size, size, 3) into (samples, the spec's outputs).

        Rounding depends on a batch's size, so the last one of a shape is filled up.
        """
        keep_freed_memory()
        with _OPENING:
            network = _network(self)
        autocast = self.precision == "bfloat16" and not isinstance(
            network, dinov2.Dinov2
        )
        device, dtype = torch.device(self.device), getattr(torch, self.spec.dtype)

        @torch.inference_mode()
        def compute(rows: Array) -> torch.Tensor:
            with ExitStack() as stack:
                if autocast:
                    stack.enter_context(torch.autocast(device.type, torch.bfloat16))
                batch = upload(torch.from_numpy(shown(images[rows], self.spec)), device)
                return torch.as_tensor(network(scaled(batch)), dtype=dtype)

        batches = np.concatenate(
            [
                np.resize(rows, (-(-len(rows) // self.batch), self.batch))
                for rows in alike(images, self.spec)
            ]
        )
        if self.device == "cpu":
            with _free_cores(len(batches)) as lanes, _single_threads(lanes) as pool:
                parts = [*pool.map(compute, batches)]
        else:  # nothing waits for the device until the last batch is queued
            parts = [*map(compute, batches)]
        _, firsts = np.unique(batches, return_index=True)
        features: Array = torch.cat(parts).cpu().numpy()[firsts]
        return features


class _Format1Pass(FeaturePass):
    """Makes features that equal, bit for bit, those of a run of format 1."""

    @property
    def name(self) -> str:
        return f"1-{self.spec.digest}"

    @property
    def batch(self) -> int:
        return 16

    def load(self) -> nn.Module:
        return checked_backbone(self.architecture)


@lru_cache(maxsize=1)
def _network(way: FeaturePass) -> nn.Module:
    return kernels.packed(way.load().to(way.device))


def release() -> None:
    """Let go of the backbone, in a process that will make no more features."""
    _network.cache_clear()
    torch.cuda.empty_cache()


@contextmanager
def _single_threads(lanes: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of threads, in each of which PyTorch uses one core.

    Each batch gets one thread, so that its rounding does not depend on the cores.
    """
    before = torch.get_num_threads()

    def start() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(1)

    try:
        with ThreadPoolExecutor(lanes, initializer=start) as pool:
            yield pool
    finally:
        torch.set_num_threads(before)  # which is also the default of new threads


@contextmanager
def _free_cores(wanted: int) -> Iterator[int]:
    """How many batches to compute at once: on the cores that no other pass holds."""
    with ExitStack() as held:
        lanes = 0
        for core in range(count_cores()):
            with suppress(Timeout):
                if lanes < wanted:
                    lock = FileLock(cache_folder() / "locks" / f"core-{core}")
                    held.enter_context(lock.acquire(blocking=False))
                    lanes += 1
        yield max(lanes, 1)
