"""ARFL (Li et al., 2022): the higher a site's loss, the less it counts."""

import numpy as np

from fedrnc.maths import Array, Records
from fedrnc.maths.averaging import weighted_mean
from fedrnc.settings.sections import Positive
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.records import weights_in
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.one_task.base import OneTask


class ARFLOptions(Options):
    tolerance: Positive = 1
    """λ, as a multiple of the number of samples. The higher, the more like FedAvg."""


class ARFL(OneTask):
    """ARFL: weighs each site by its training loss.

    It needs no record of its own, since every reply gives its loss.
    """

    spec = Spec(
        name="arfl",
        summary="Weighs each site by its training loss, and the worst by zero.",
        options=ARFLOptions,
        one_task=True,
        takes_denoiser=False,
    )
    options: ARFLOptions

    def training(self, name: str, rounds: int) -> Phase:
        return Phase(
            name, rounds, self.train, {"weights": weights_in}, update=self.weigh
        )

    def weigh(self, records: Records, totals: Totals) -> Records:
        """Rank the round's sites among the latest losses of all sites."""
        replies = [reply for reply in totals.replies if reply.summary.samples]
        if not replies:
            return {}
        latest = records.get("latest", {}) | {
            r.site: np.array([r.summary.samples, max(r.summary.loss or 0, 0)])
            for r in replies
        }
        sites = sorted(latest.keys() - self.settings.federation.removed)
        sizes, losses = np.array([latest[site] for site in sites]).T
        shares = shares_of(sizes, losses, self.options.tolerance * sizes.sum())
        drawn = shares[[sites.index(reply.site) for reply in replies]]
        models = [reply.records["weights"] for reply in replies]
        return {
            "weights": weighted_mean(records["weights"], models, drawn),
            "latest": latest,
        }


def shares_of(sizes: Array, losses: Array, tolerance: float) -> Array:
    """Weigh the sites, (sites,), as size x max(0, η - loss) / λ.

    η is the level at which the weights add up to 1.
    """
    order = losses.argsort()
    levels = (tolerance + (sizes * losses)[order].cumsum()) / sizes[order].cumsum()
    shares: Array = sizes * np.maximum(levels.min() - losses, 0) / tolerance
    return shares
