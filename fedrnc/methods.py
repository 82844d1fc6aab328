"""The public names for writing a method of your own. See docs/own-method.md."""

from fedrnc.learning.training import Batch
from fedrnc.protocol import Reply
from fedrnc.sites.site import Site
from fedrnc.strategies.method import Denoiser, Learner, Phase
from fedrnc.strategies.replay import Replay

__all__ = ["Batch", "Denoiser", "Learner", "Phase", "Replay", "Reply", "Site"]
