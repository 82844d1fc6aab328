"""What SPR and S6 share: features learned without labels, and a copy that is tuned."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace

from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.maths import Array, Records
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Positive, Settings
from fedrnc.strategies.interface.method import averaging, trained
from fedrnc.strategies.interface.phase import Phase, send_nothing
from fedrnc.strategies.interface.sampling import everyone
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options
from fedrnc.strategies.shared.purifying import Purifying, both_buffers

SENDS = {"classifier": "the weights of a copy of the model that is tuned with labels"}


class TuningOptions(Options):
    temperature: Positive = 0.5
    """The temperature of the contrastive loss."""
    contrastive_lr: Positive = 0.003
    """Adam's learning rate for that loss."""
    tune_rounds: PositiveInt = 16
    """Rounds per task in which the copy is tuned on the buffers."""
    tune_lr: Positive = 0.05
    """SGD's learning rate in those rounds."""


def needs_a_buffer(options: Options, settings: Settings, own_data: bool) -> str | None:
    """Object to a run whose `buffer.size` is 0."""
    if settings.buffer.size == 0:
        return f"buffer.size: {settings.method} learns labels from its buffer alone"
    return None


class SelfSupervised(Purifying):
    """A learner that trains its backbone without labels, and then tunes a copy.

    No label reaches the record `weights`. The tuned copy is scored and saved.
    """

    @abstractmethod
    def tune(self, site: Site, model: learning.models.Classifier) -> Reply:
        """Tune for one round on the trimmed buffers, and reply with `classifier`."""

    def phases(self) -> list[Phase]:
        """Learn features, copy the model, and tune the copy.

        A frozen backbone learns nothing, so its sites only split their tasks.
        """
        features = (
            Phase("filter", 1, send_nothing, choose=everyone)
            if self.architecture.frozen
            else self.training("contrastive", self.settings.train.rounds)
        )
        tuning = averaging("tune", self.options.tune_rounds, self._tune, "classifier")
        copy = Phase.at_server("copy", copy_the_model)
        return [features, copy, replace(tuning, after_task=True)]

    def train(self, site: Site) -> Reply:
        model, rows = site.global_model(), both_buffers(site)
        loss = self.contrast(site, model, rows, self.settings.train.epochs)
        return trained(model, len(rows), loss)

    def contrast(
        self, site: Site, model: learning.models.Classifier, rows: Array, epochs: int
    ) -> float | None:
        """Train the model's backbone on two views of each row, and return the loss."""
        ours = self.options
        loss = learning.contrastive.two_views(ours.temperature, site.rng)
        adam = learning.adam.Adam(model.backbone.parameters(), ours.contrastive_lr)
        site.work += epochs * len(rows)  # the second views
        labels = site.ledger.label[rows]  # which the loss ignores
        return site.fit(model, rows, labels, loss, optimizer=adam, epochs=epochs)

    def _tune(self, site: Site) -> Reply:
        return self.tune(site, site.model(site.received["classifier"]))


def copy_the_model(server: Server) -> Records:
    """Copy the weights to `classifier`, so that each task's tuning begins anew."""
    return {"classifier": dict(server.records["weights"])}
