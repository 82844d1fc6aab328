"""The paper's "Clean" row: an upper bound that only a benchmark can have."""

from fedrnc.strategies.continual.replay import Replay


class Oracle(Replay):
    """Replay whose sites read the true labels, those of hidden classes included.

    The catalogue grants that to this method alone.
    """
