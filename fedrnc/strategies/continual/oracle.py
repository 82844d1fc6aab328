"""The paper's "Clean" row: an upper bound that only a benchmark can have."""

from fedrnc.strategies.continual.replay import Replay
from fedrnc.strategies.interface.spec import Spec


class Oracle(Replay):
    """Replay whose sites read the true labels, those of hidden classes included."""

    spec = Spec(
        name="oracle",
        summary="Replay on the true labels: an upper bound.",
        takes_denoiser=False,
        true_labels=True,
    )
