"""Pretrained backbones, and their features. Each module loads on first use."""

from typing import TYPE_CHECKING

from fedrnc.base.lazy import submodules_of

if TYPE_CHECKING:
    from . import adapter as adapter
    from . import dinov2 as dinov2
    from . import feature_cache as feature_cache
    from . import feature_pass as feature_pass
    from . import hub as hub
    from . import int8 as int8
    from . import prefetch as prefetch
    from . import preprocessing as preprocessing
    from . import pretrained as pretrained
    from . import weight_names as weight_names
else:
    __getattr__ = submodules_of(__name__)
