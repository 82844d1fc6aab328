"""The public names for writing a method of your own. See docs/own-method.md."""

from fedrnc.learning.training import Batch
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.continual.replay import Replay
from fedrnc.strategies.interface.method import Denoiser, Learner, Phase
from fedrnc.strategies.interface.site import Site

__all__ = ["Batch", "Denoiser", "Learner", "Phase", "Replay", "Reply", "Site"]
