"""What a method is: a list of phases, and what a site does as tasks begin and end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Records
from fedrnc.maths.averaging import mean_like
from fedrnc.maths.verdicts import judge_labels
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Settings
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.records import weights_in
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Spec
from fedrnc.strategies.interface.sums import SAMPLES, Sum, Totals

WEIGHTS = {"weights": Sum(weights_in, weight=SAMPLES)}


class Method(ABC):
    """The base of all learners and denoisers.

    The server and every site build the same method from the settings.
    """

    spec: ClassVar[Spec] = Spec()

    def __init__(self, settings: Settings, architecture: Architecture) -> None:
        self.settings, self.architecture = settings, architecture

    @cached_property
    def options(self) -> Any:
        """The method's own settings, as its spec's `options` types them."""
        return options_of(type(self), self.settings)

    @abstractmethod
    def phases(self) -> list[Phase]:
        """The phases of one task, under distinct names."""

    def begin_task(self, site: Site, rows: Array) -> None:  # noqa: B027
        """Look at a new task's rows, (samples,), before any step uses them."""

    @abstractmethod
    def remember(self, site: Site, size: int) -> Array:
        """At a task's end, choose the held rows to keep: (at most `size`,)."""

    @property
    def worth_a_look(self) -> float | None:
        """The score from which a label is worth a look in the review, or None.

        It applies if `judge` scores the chance that a label is wrong.
        """
        return None

    def judge(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        """Return each sample's suggested class and how suspect it is, for the review.

        `probabilities` is the final model's, (rows, classes). `rows` and both results
        are (rows,).
        """
        ledger, given = site.ledger, site.ledger.given[rows]
        suggested, score = judge_labels(probabilities, given, ~ledger.trusted[rows])
        # A correction that is still being trained on must come before a person.
        in_use = ledger.held[rows] & (ledger.label[rows] != given)
        return np.where(in_use, ledger.label[rows], suggested), score

    def propose(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        """Return a class for each unlabelled sample, and the chance that it is wrong.

        The arguments and the shapes are those of `judge`.
        """
        return probabilities.argmax(axis=1), 1 - probabilities.max(axis=1)

    def worth(self, site: Site, rows: Array, probabilities: Array) -> Array:
        """Return what a person's decision on each sample would gain, (rows,).

        The arguments are those of `judge`, whose verdicts are in the ledger by now. The
        review begins with the highest, and among equals with the most suspect.
        """
        return np.zeros(len(rows))

    def final_probabilities(self, site: Site, rows: Array) -> Array | None:
        """Return probabilities, (rows, classes), to stand for the final model's.

        With None, the site runs that model on `rows`, (rows,).
        """
        return None

    def out_of_sample(self, site: Site, rows: Array, probabilities: Array) -> Array:
        """Return probabilities for each row, from a model that never saw its group.

        `probabilities` is the final model's. It and the result are (rows, classes), for
        `rows`, (rows,). A row is NaN if there is no such model.
        """
        return np.where(site.ledger.held_out[rows, None], probabilities, np.nan)


class Learner(Method):
    """A method that trains on the trusted samples, and owns their memory."""

    def phases(self) -> list[Phase]:
        """Put `train.rounds` of training between the phases `before` and `after`."""
        rounds = self.training("train", self.settings.train.rounds)
        return [*self.before(), rounds, *self.after()]

    def before(self) -> list[Phase]:
        """List the learner's phases before a task's training. A denoiser keeps them."""
        return []

    def after(self) -> list[Phase]:
        """List the learner's phases after a task's training. A denoiser keeps them."""
        return []

    def training(self, name: str, rounds: int) -> Phase:
        """Make a phase of local training and federated averaging."""
        return Phase(name, rounds, self.train, WEIGHTS, update=average_weights)

    def train(self, site: Site) -> Reply:
        """Train for one round at one site, and reply with the record `weights`.

        Its arrays have the keys and shapes of `site.received["weights"]`.
        """
        return train_on_trusted(site, self.loss)

    def loss(self, site: Site) -> learning.training.Loss:
        """Return this round's loss: a function from a batch to a scalar tensor."""
        return learning.training.plain_loss


class Denoiser(Method):
    """A method that mends the labels for a learner, and owns the noisy buffer."""

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner.settings, learner.architecture)
        self.learner = learner

    def phases(self) -> list[Phase]:
        """Put the denoising between the learner's phases `before` and `after`."""
        return [*self.learner.before(), *self.denoising(), *self.learner.after()]

    @abstractmethod
    def denoising(self) -> list[Phase]:
        """List the denoiser's phases, with `train.rounds` of training among them."""

    def begin_task(self, site: Site, rows: Array) -> None:
        """Pass the new rows, (samples,), to the learner. An override should too."""
        self.learner.begin_task(site, rows)

    def remember(self, site: Site, size: int) -> Array:
        """Let the learner choose the held rows to keep: (at most `size`,)."""
        return self.learner.remember(site, size)


def is_ours(kind: type) -> bool:
    """Whether a class is the package's own, and not a plug-in's."""
    return kind.__module__.startswith("fedrnc.")


def spec_owner(kind: type[Method]) -> type[Method]:
    """Find the class from which this one has its spec."""
    return next(base for base in kind.__mro__ if "spec" in vars(base))


def section_of(kind: type[Method]) -> str:
    """Return the prefix of a method's settings."""
    owner = spec_owner(kind)
    return owner.spec.name if is_ours(owner) else "plugin"


def options_of(kind: type[Method], settings: Settings) -> Any:
    """A method's own settings. Two plug-ins share a section, so each takes its part."""
    values = settings.section(section_of(kind))
    return kind.spec.options.model_validate(values, extra="ignore")


def train_on_trusted(
    site: Site, loss_at: Callable[[Site], learning.training.Loss], mixup: float = 0
) -> Reply:
    """Train the global model on the clean buffer, and reply with its weights.

    They have the keys and shapes of `site.received["weights"]`.
    """
    model, rows = site.global_model(), site.ledger.clean
    loss = site.fit(model, rows, site.ledger.label[rows], loss_at(site), mixup)
    return trained(model, len(rows), loss)


def trained(
    model: learning.models.Classifier,
    samples: int,
    loss: float | None,
    record: str = "weights",
) -> Reply:
    """Reply with a model's weights, which count by so many samples."""
    weights = learning.models.weights_of(model)
    return Reply({record: weights}, Summary(samples=samples, loss=loss))


def average_weights(records: Records, totals: Totals) -> Records:
    """Average the sites' weights by the samples that they trained on (Eq. 1).

    Weights keep their shapes.
    """
    mean = mean_like(records["weights"], totals.sums["weights"], totals.samples)
    return {"weights": mean}


def averaging(
    name: str, rounds: int, step: Callable[[Site], Reply], *held: str
) -> Phase:
    """Make a phase in which sites train these records, and the server averages each."""

    def update(records: Records, totals: Totals) -> Records:
        return {r: mean_like(records[r], totals.sums[r], totals.samples) for r in held}

    sends = {record: Sum(itemgetter(record), weight=SAMPLES) for record in held}
    receives = tuple(record for record in held if record != "weights")
    return Phase(name, rounds, step, sends, update=update, receives=receives)
