"""Copy a blank network around given weights, which is quicker than building one."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from fedrnc.maths import Array, Arrays

Network = TypeVar("Network", bound=nn.Module)


def filled(
    blank: Network, weights: Arrays, device: str, layout: torch.memory_format
) -> Network:
    """Return a copy of `blank` with its own copy of `weights`, on the device.

    They must have the keys and shapes of its state, which must have all its tensors.
    """

    def tensor(array: Array) -> Tensor:
        wanted = layout if array.ndim == 4 else torch.preserve_format
        return torch.from_numpy(np.array(array)).to(device, memory_format=wanted)

    def copied(module: Network, start: str) -> Network:
        twin = object.__new__(type(module))
        vars(twin).update(  # its own tables of parts and hooks
            (key, value.copy() if isinstance(value, dict | set) else value)
            for key, value in vars(module).items()
        )
        for name, weight in module._parameters.items():
            if weight is not None:
                twin._parameters[name] = nn.Parameter(tensor(weights[start + name]))
        for name in module._buffers:
            twin._buffers[name] = tensor(weights[start + name])
        for name, part in module._modules.items():
            twin._modules[name] = copied(part, f"{start}{name}.")  # type: ignore[arg-type]
        return twin

    return copied(blank, "")
