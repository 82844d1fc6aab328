"""DivideMix (Li et al., ICLR 2020): two networks split the samples for each other."""

from __future__ import annotations

from functools import partial

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Records
from fedrnc.maths.averaging import weighted_mean
from fedrnc.maths.mixture import chance_of_clean
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Fraction, Positive, Share, Weight
from fedrnc.strategies.interface.method import averaging, trained
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.one_task.base import OneTask, afresh, losses_of, view_of

BOTH = ("weights", "peer")
RAMP = 16  # the most rounds over which the unlabelled samples' weight rises


class DivideMixOptions(Options):
    warm_up: Share = 0.1
    """The share of the rounds in which both networks learn all labels."""
    threshold: Fraction = 0.5
    """The chance of being clean at which a sample keeps its label."""
    mixup: Weight = 4
    """MixUp's α; 0 turns it off."""
    temperature: Positive = 0.5
    """The temperature that sharpens the targets."""
    unlabelled_weight: Weight = 25
    """The weight that the loss of the samples without labels reaches."""


class DivideMix(OneTask):
    """DivideMix: two networks split the samples for each other.

    The record `peer` is the second network, which is averaged on its own.
    """

    spec = Spec(
        name="dividemix",
        summary="Two networks split the samples for each other, and learn by MixMatch.",
        options=DivideMixOptions,
        sends={"peer": "the weights of a second model, trained on its images"},
        one_task=True,
        takes_denoiser=False,
    )
    options: DivideMixOptions

    def phases(self) -> list[Phase]:
        """Warm up both networks, train them on the splits, and join any linear heads.

        Only linear heads can be joined into the one model that a run leaves.
        """
        first, rest = self.divided(self.options.warm_up)
        phases = [
            Phase.at_server("peer", lambda s: {"peer": self.fresh_weights(s)}),
            averaging("warm-up", first, self.train, *BOTH),
            averaging("divided", rest, self.train, *BOTH),
        ]
        return phases + [Phase.at_server("join", join_heads)] * self.architecture.frozen

    def train(self, site: Site) -> Reply:
        """Train the networks in turn. Each gets its split from the other as it came."""
        rows = afresh(site)
        labels = site.ledger.label[rows]
        losses: list[learning.training.Loss] = [learning.training.plain_loss] * 2
        first, second = models = [site.model(site.received[name]) for name in BOTH]
        if site.phase != "warm-up":
            views = [view_of(site, model, rows) for model in (second, first)]
            chances = [chance_of_clean(losses_of(view, labels)) for view in views]
            losses = [*map(partial(self.loss_by, site, rows), views, chances)]
            site.ledger.doubt(rows[np.mean(chances, axis=0) < self.options.threshold])
        means = [
            site.fit(model, rows, labels, loss)
            for model, loss in zip(models, losses, strict=True)
        ]
        reply = trained(first, len(rows), means[0])
        reply.records["peer"] = learning.models.weights_of(second)
        return reply

    def loss_by(
        self, site: Site, rows: Array, view: Array, chances: Array
    ) -> learning.training.Loss:
        """Make MixMatch's loss from the other network's log-probabilities and trust."""
        ours, ledger = self.options, site.ledger
        trust = np.zeros(len(ledger.given), np.float32)
        trust[rows] = chances * (chances >= ours.threshold)
        trust[ledger.decided] = 1
        peer = np.zeros((len(trust), site.classes), np.float32)
        peer[rows] = np.exp(view)
        ramp = (site.round + 1) / min(RAMP, self.divided(ours.warm_up)[1])
        return learning.semi_supervised.mix_matching(
            site.tensor(trust),
            site.tensor(np.isin(np.arange(site.classes), ledger.label[rows])),
            site.rng,
            ours.mixup,
            site.tensor(peer),
            temperature=ours.temperature,
            unlabelled_weight=min(ramp, 1) * ours.unlabelled_weight,
        )


def join_heads(server: Server) -> Records:
    """The head whose logits are the mean of both networks'."""
    heads = [server.records[name] for name in BOTH]
    return {"classifier": weighted_mean(heads[0], heads, np.ones(2))}
