"""Models and training.

Settings are checked without PyTorch. So a method imports this package alone, and a
module such as `learning.losses` loads on first use.
"""

from typing import TYPE_CHECKING

from fedrnc.base.lazy import submodules_of

if TYPE_CHECKING:
    from . import adam as adam
    from . import adapting as adapting
    from . import augment as augment
    from . import autoencoders as autoencoders
    from . import backbones as backbones
    from . import contrastive as contrastive
    from . import devices as devices
    from . import draws as draws
    from . import gradients as gradients
    from . import heads as heads
    from . import losses as losses
    from . import models as models
    from . import robust as robust
    from . import seeding as seeding
    from . import semi_supervised as semi_supervised
    from . import sgd as sgd
    from . import sieve as sieve
    from . import strangeness as strangeness
    from . import training as training
else:
    __getattr__ = submodules_of(__name__)
