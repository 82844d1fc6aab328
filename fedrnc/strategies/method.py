"""What a method is: a list of phases, and what a site does as tasks begin and end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from fedrnc.maths import Array, Arrays, Records, Rng
from fedrnc.maths.averaging import weighted_mean
from fedrnc.maths.verdicts import judge_labels
from fedrnc.protocol import Reply
from fedrnc.settings import Settings
from fedrnc.sites.site import Site


def sample(sites: list[str], count: int | None, rng: Rng) -> list[str]:
    """Draw `count` sites, or take all, keeping their order."""
    if count is None or count >= len(sites):
        return sites
    return [sites[i] for i in sorted(rng.choice(len(sites), count, replace=False))]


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
    """Which of the server's records ride down with the weights."""
    choose: Callable[[list[str], int | None, Rng], list[str]] = sample
    """Who takes part, given the sites and `federation.per-round`."""


class Method(ABC):
    """The server and every site build the same method from the settings."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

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
        return [self.training("train", self.settings.train.rounds)]

    def training(self, name: str, rounds: int) -> Phase:
        """Rounds of local training and federated averaging."""
        sends = {"weights": lambda kept: kept["weights"]}
        return Phase(name, rounds, self.train, sends, average_weights)

    @abstractmethod
    def train(self, site: Site) -> Reply:
        """One round at one site."""


class Denoiser(Method):
    """A method that mends the labels for a learner, and owns the noisy buffer."""

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner.settings)
        self.learner = learner


def average_weights(kept: Records, replies: Iterable[Reply]) -> Records:
    """Eq. 1: sites count by the samples they trained on."""
    updates = ((reply.records["weights"], reply.summary.samples) for reply in replies)
    return {"weights": weighted_mean(updates, kept["weights"])}


CLOSING = Phase("closing", 1, lambda site: Reply())
"""Ends every task: the sites that took part trim their buffers."""
