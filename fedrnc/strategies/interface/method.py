"""What a method is: a list of phases, and what a site does as tasks begin and end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrnc.learning.models import weights_of
from fedrnc.learning.training import Loss, plain_loss
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.averaging import weighted_mean
from fedrnc.maths.verdicts import judge_labels
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.design import Design
from fedrnc.settings.sections import Settings
from fedrnc.settings.values import spelled
from fedrnc.strategies.interface.sampling import Draw, at_random
from fedrnc.strategies.interface.site import Site


def keep_nothing(kept: Records, replies: Iterable[Reply]) -> Records:
    return {}


@dataclass(frozen=True)
class Phase:
    """Some rounds of one kind. The server keeps named records, `weights` among them."""

    name: str
    rounds: int
    step: Callable[[Site], Reply]
    """What a site does."""
    sends: Mapping[str, Callable[[Records], Arrays]] = field(default_factory=dict)
    """The records of a reply. Each gives, from the server's, arrays of its form."""
    combine: Callable[[Records, Iterable[Reply]], Records] = keep_nothing
    """From the server's records and the replies, in site order, the records to keep."""
    receives: tuple[str, ...] = ()
    """Which of the server's records ride down with the weights, once they exist."""
    choose: Callable[[Draw], list[str]] = at_random
    """Who takes part."""
    after_task: bool = False
    """Whether it comes after the buffers are trimmed, for all sites that took part."""
    ragged: bool = False
    """Whether a reply's arrays may have fewer rows than their form."""
    optional: bool = False
    """Whether a round may pass without its quorum."""


class Method(ABC):
    """The server and every site build the same method from the settings."""

    def __init__(self, settings: Settings, design: Design) -> None:
        self.settings, self.design = settings, design

    def option(self, name: str, default: Any) -> Any:
        """The setting `plugin.NAME`."""
        return self.settings.plugin.get(spelled(name), default)

    @abstractmethod
    def phases(self) -> list[Phase]:
        """The phases of one task, under distinct names."""

    def begin_task(self, site: Site, rows: Array) -> None:  # noqa: B027
        """Look at a new task's samples, before any step uses them."""

    @abstractmethod
    def remember(self, site: Site, size: int) -> Array:
        """At a task's end, choose at most `size` held rows to keep."""

    def judge(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        """For the review: each sample's suggested class, and how suspect it is."""
        ledger, given = site.ledger, site.ledger.given[rows]
        suggested, score = judge_labels(probabilities, given, ~ledger.trusted[rows])
        # A correction that is still being trained on must come before a person.
        in_use = ledger.held[rows] & (ledger.label[rows] != given)
        return np.where(in_use, ledger.label[rows], suggested), score


class Learner(Method):
    """A method that trains on the trusted samples, and owns their memory."""

    def phases(self) -> list[Phase]:
        rounds = self.training("train", self.settings.train.rounds)
        return [*self.before(), rounds, *self.after()]

    def before(self) -> list[Phase]:
        """Exchanges of its own before a task's training. A denoiser keeps them."""
        return []

    def after(self) -> list[Phase]:
        return []

    def training(self, name: str, rounds: int) -> Phase:
        """Rounds of local training and federated averaging."""
        sends = {"weights": lambda kept: kept["weights"]}
        return Phase(name, rounds, self.train, sends, average_weights)

    def train(self, site: Site) -> Reply:
        """One round at one site."""
        return train_on_trusted(site, self.loss)

    def loss(self, site: Site) -> Loss:
        """What this round minimises, as a function of a batch."""
        return plain_loss


class Denoiser(Method):
    """A method that mends the labels for a learner, and owns the noisy buffer."""

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner.settings, learner.design)
        self.learner = learner

    def phases(self) -> list[Phase]:
        return [*self.learner.before(), *self.denoising(), *self.learner.after()]

    @abstractmethod
    def denoising(self) -> list[Phase]:
        """Its own phases, with `train.rounds` of the learner's training among them."""

    def begin_task(self, site: Site, rows: Array) -> None:
        self.learner.begin_task(site, rows)

    def remember(self, site: Site, size: int) -> Array:
        return self.learner.remember(site, size)


def train_on_trusted(
    site: Site, loss_at: Callable[[Site], Loss], mixup: float = 0
) -> Reply:
    model, rows = site.global_model(), site.ledger.clean
    loss = site.fit(model, rows, site.ledger.label[rows], loss_at(site), mixup)
    return Reply({"weights": weights_of(model)}, Summary(samples=len(rows), loss=loss))


def average_weights(kept: Records, replies: Iterable[Reply]) -> Records:
    """Eq. 1: sites count by the samples they trained on."""
    updates = ((reply.records["weights"], reply.summary.samples) for reply in replies)
    return {"weights": weighted_mean(updates, kept["weights"])}


CLOSING = Phase(
    "closing", 1, lambda site: Reply(), receives=("classifier",), after_task=True
)
"""Ends every task: the sites that took part trim their buffers."""
