"""Models, backbones and training.

PyTorch takes seconds to import, and settings are checked without it. So a method
imports this package alone, and a module such as `learning.losses` loads on first use.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "adam",
    "centroids",
    "contrastive",
    "devices",
    "draws",
    "feature_cache",
    "feature_pass",
    "flow",
    "fusion",
    "gradients",
    "inversion",
    "losses",
    "models",
    "pod",
    "prefetch",
    "preprocessing",
    "pretrained",
    "robust",
    "seeding",
    "semi_supervised",
    "sgd",
    "sieve",
    "strangeness",
    "synthesis",
    "training",
    "transitions",
    "weight_names",
]

if TYPE_CHECKING:
    from fedrnc.learning import (
        adam,
        centroids,
        contrastive,
        devices,
        draws,
        feature_cache,
        feature_pass,
        flow,
        fusion,
        gradients,
        inversion,
        losses,
        models,
        pod,
        prefetch,
        preprocessing,
        pretrained,
        robust,
        seeding,
        semi_supervised,
        sgd,
        sieve,
        strangeness,
        synthesis,
        training,
        transitions,
        weight_names,
    )
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
