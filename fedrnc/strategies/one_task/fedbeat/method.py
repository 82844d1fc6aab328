"""FedBeat (Wang et al., ICASSP 2024): learn how each image's label may go wrong."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.events import warn
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Fraction, Positive, Share, Weight
from fedrnc.strategies.interface.method import (
    WEIGHTS,
    average_weights,
    averaging,
    trained,
)
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import SAMPLES, Sum, Totals
from fedrnc.strategies.one_task import fedbeat
from fedrnc.strategies.one_task.base import OneTask, train_plainly, view_of

if TYPE_CHECKING:
    from torch import Tensor

MAX_CLASSES = 500  # the transition network grows with their square


class FedBeatOptions(Options):
    warm_up: Share = 0.3
    """The share of the rounds before the transition network is trained."""
    transition_rounds: PositiveInt = 12
    """That network's rounds, which come on top of `train.rounds`."""
    lr: Positive = 0.005
    """Adam's learning rate for that network."""
    models: PositiveInt = 10
    """How many models a site draws around the global one."""
    spread: Weight = 0.1
    """Their deviation, as a multiple of that between the sites' weights."""
    confidence: Fraction = 0.65
    """The probability at which their mean prediction counts as the true class."""


class FedBeat(OneTask):
    """FedBeat: trains through a matrix of label errors, learned for each image.

    No label changes. The loss allows for the chance that it is wrong.
    """

    spec = Spec(
        name="fedbeat",
        summary="Trains through a matrix of label errors, learned for each image.",
        options=FedBeatOptions,
        sends={
            "squares": "how far its training moved each of the model's weights, "
            "squared",
            "transitions": "the weights of a second network, which learns label errors",
        },
        one_task=True,
        takes_denoiser=False,
    )
    options: FedBeatOptions

    def phases(self) -> list[Phase]:
        """Warm up, learn the transitions from confident samples, and train on all."""
        first, rest = self.divided(self.options.warm_up)
        sends = {**WEIGHTS, "squares": Sum(floats_in, weight=SAMPLES)}
        rounds = self.options.transition_rounds
        transitions = averaging("transitions", rounds, self.estimate, "transitions")
        return [
            Phase.at_server("check", check_classes),
            averaging("warm-up", first - 1, train_plainly, "weights"),
            Phase("spread", 1, send_squares, sends, update=fit_gaussian),
            Phase.at_server("network", new_network),
            replace(transitions, receives=("transitions", "deviations")),
            Phase.at_server("learned", check_learned),
            replace(self.training("corrected", rest), receives=("transitions",)),
        ]

    def estimate(self, site: Site) -> Reply:
        """Have the row of each sure sample's class predict its label."""
        from torch.nn.functional import cross_entropy

        if "guesses" not in site.stored:
            site.stored["guesses"] = {"classes": self.guesses(site)}
        guesses, network = site.stored["guesses"]["classes"], network_of(site)
        rows, classes = np.flatnonzero(guesses != NO_CLASS), site.tensor(guesses)

        def loss(batch: learning.training.Batch) -> Tensor:
            logits = network.rows(batch.logits, classes[batch.rows])
            return cross_entropy(logits, batch.labels)

        adam = learning.adam.Adam(network.parameters(), self.options.lr)
        labels = site.ledger.label[rows]
        mean = site.fit(network, rows, labels, loss, optimizer=adam, logit_adjust=False)
        return trained(network, len(rows), mean, "transitions")

    def guesses(self, site: Site) -> Array:
        """Guess each ledger row's class if drawn models are sure, else NO_CLASS."""
        ours, rows, weights = self.options, site.ledger.clean, site.received["weights"]
        mean = np.zeros((len(rows), site.classes))
        for _ in range(ours.models):
            drawn = {
                key: site.rng.normal(weights[key], ours.spread * size).astype(
                    size.dtype
                )
                for key, size in site.received["deviations"].items()
                if "running_" not in key  # a variance must not be drawn below zero
            }
            mean += (
                np.exp(view_of(site, site.model(weights | drawn), rows)) / ours.models
            )
        guesses = np.full(len(site.ledger.given), NO_CLASS)
        sure = mean.max(axis=1) >= ours.confidence
        guesses[rows[sure]] = mean[sure].argmax(axis=1)
        return guesses

    def loss(self, site: Site) -> learning.training.Loss:
        """Return the cross-entropy of the labels, seen through the transitions.

        The label's chance is the prediction times the image's own matrix.
        """
        ledger = site.ledger
        if "matrices" not in site.stored:  # of which the loss needs one column
            network, rows = network_of(site), ledger.clean
            columns = np.zeros((len(ledger.given), site.classes), np.float32)
            columns[rows] = network.columns(
                site.logits(network, rows), ledger.label[rows]
            )
            site.stored["matrices"] = {"columns": columns}
        logs = site.stored["matrices"]["columns"].copy()
        certain = np.flatnonzero(ledger.decided)
        logs[certain], logs[certain, ledger.label[certain]] = -np.inf, 0
        table = site.tensor(logs)
        return lambda batch: (
            -(batch.logits.log_softmax(dim=1) + table[batch.rows])
            .logsumexp(dim=1)
            .mean()
        )


def floats_in(records: Records) -> Arrays:
    """The weights, without the counters of batches."""
    return {
        k: a for k, a in records["weights"].items() if a.dtype.kind == "f" and a.ndim
    }


def send_squares(site: Site) -> Reply:
    """Train the last round of the warm-up, and also send each change's square."""
    reply, old = train_plainly(site), site.received["weights"]
    new = floats_in(reply.records)
    reply.records["squares"] = {key: np.square(new[key] - old[key]) for key in new}
    return reply


def fit_gaussian(records: Records, totals: Totals) -> Records:
    """The mean of the sites' weights, and each weight's deviation between them."""
    update, deviations = average_weights(records, totals), {}
    for key, old in floats_in(records).items():
        squares = totals.sums["squares"][key] / max(totals.samples, 1)
        variance = squares - np.square(update["weights"][key] - old)
        deviations[key] = np.sqrt(variance.clip(0)).astype(old.dtype)
    return update | {"deviations": deviations}


def check_classes(server: Server) -> Records:
    """Refuse too many classes, before any training."""
    if len(server.records["weights"]["head.bias"]) > MAX_CLASSES:
        raise UserError(f"method: fedbeat has a limit of {MAX_CLASSES} classes")
    return {}


def check_learned(server: Server) -> Records:
    """Warn if the matrices are still those that all images began with."""
    if not server.records["transitions"]["slopes"].any():
        warn(
            "no prediction reached fedbeat.confidence, so all images keep one fixed "
            "matrix, which is not FedBeat; lower that setting"
        )
    return {}


def new_network(server: Server) -> Records:
    """The transition network, before the sites train it."""
    weights = server.records["weights"]
    return {"transitions": fedbeat.transitions.first_weights(weights, server.rng)}


def network_of(site: Site) -> fedbeat.transitions.Transitions:
    """A fresh copy of the server's transition network."""
    weights = site.received["transitions"]
    return fedbeat.transitions.Transitions(site.architecture, weights, site.device)
