"""MR (after Tuor et al., ICPR 2020): filter by a model of the server's clean images."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.maths import Array, Records
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.sections import Settings, Share
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import Sum, Totals
from fedrnc.strategies.one_task.base import OneTask, afresh, at_all_sites

BINS, HIGHEST = 100, 30  # of the losses. The last bin also takes all that are higher.
CHECKED = 0.23  # the share of the clean images that the benchmark model does not learn
LEAST = 10  # clean images


class MROptions(Options):
    clean_share: Share = 0.03
    """The share of a benchmark's training images that the server has with true labels,
    unless `data.clean` is set."""
    epochs: PositiveInt = 20
    """The epochs of the server's own model on those."""


def needs_clean_images(
    options: Options, settings: Settings, own_data: bool
) -> str | None:
    """Object to a run on own data without `data.clean`.

    Only a benchmark has true labels to take a share of.
    """
    if own_data and not settings.data.clean:
        return "data.clean: mr needs class folders of checked images at the server"
    return None


class MR(OneTask):
    """MR: drops samples by a model of the server's clean images.

    A site that misses the round of scoring keeps all its samples.
    """

    spec = Spec(
        name="mr",
        summary="Drops samples by a model of **clean images at the server**.",
        options=MROptions,
        sends={"losses": "how many of its images have each size of loss (a histogram)"},
        check=needs_clean_images,
        clean_data=True,
        one_task=True,
        takes_denoiser=False,
    )
    options: MROptions

    def phases(self) -> list[Phase]:
        """Train the server's model, score the sites' samples, and train on the rest.

        The model that the sites train owes nothing to the server's own.
        """
        scoring = replace(
            at_all_sites("scoring", send_losses),
            sends={"losses": Sum(lambda _: {"counts": np.zeros(BINS)}, bound=1)},
            receives=("benchmark",),
            update=choose_cut_off,
        )
        training = self.training("filtered", self.settings.train.rounds)
        return [
            Phase.at_server("benchmark", self.train_benchmark),
            scoring,
            replace(training, receives=("cut-off",)),
        ]

    def train_benchmark(self, server: Server) -> Records:
        """Learn most of the clean images, and count the losses of the others."""
        assert server.clean
        inputs, labels = server.clean(self.options.clean_share)
        if len(labels) < LEAST:
            key = "data.clean" if self.settings.data.clean else "mr.clean-share"
            raise UserError(
                f"{key}: mr needs at least {LEAST} clean images of the sites' classes, "
                f"besides any test images, and has {len(labels)}"
            )
        order = server.rng.permutation(len(labels))
        checked, learned = np.split(order, [round(CHECKED * len(labels))])
        weights = self.fresh_weights(server)
        model = learning.models.load_model(self.architecture, weights, server.device)
        train = self.settings.train.model_copy(update={"epochs": self.options.epochs})
        learning.training.fit(
            model, inputs[learned], labels[learned], train, server.rng
        )
        server.work += train.epochs * len(learned)
        bins = bins_of(model, inputs[checked], labels[checked])
        return {
            "benchmark": learning.models.weights_of(model),
            "reference": {"counts": np.bincount(bins, minlength=BINS)},
        }

    def train(self, site: Site) -> Reply:
        """Train by FedAvg on the samples up to the cut-off."""
        if scores := site.stored.get("scores"):
            site.ledger.doubt(
                scores["rows"][scores["bins"] > site.received["cut-off"]["bin"]]
            )
        return super().train(site)


def bins_of(model: learning.models.Classifier, inputs: Array, labels: Array) -> Array:
    """Return the bin of each sample's loss, (samples,)."""
    losses = learning.training.losses(model, inputs, labels)
    return np.digitize(losses, np.arange(1, BINS) * HIGHEST / BINS)


def send_losses(site: Site) -> Reply:
    """Score every sample, and send only how many fall in each bin."""
    model, rows = site.model(site.received["benchmark"]), afresh(site)
    bins = bins_of(model, site.inputs(rows), site.ledger.label[rows])
    site.stored["scores"] = {"rows": rows, "bins": bins}
    counts = np.bincount(bins, minlength=BINS).astype(float)
    return Reply({"losses": {"counts": counts}}, Summary(samples=len(rows)))


def choose_cut_off(records: Records, totals: Totals) -> Records:
    """The highest bin up to which the sites' losses are most like the clean ones.

    Likeness is by Kolmogorov and Smirnov: the largest gap between two distributions.
    """
    clean = records["reference"]["counts"].cumsum()
    found = totals.sums["losses"]["counts"].round().clip(0).cumsum()
    below = np.minimum(found / found.clip(1)[:, None], 1)  # (cut-offs, bins)
    gaps = np.where(found > 0, np.abs(below - clean / clean[-1]).max(axis=1), np.inf)
    return {"cut-off": {"bin": np.array(BINS - 1 - gaps[::-1].argmin())}}
