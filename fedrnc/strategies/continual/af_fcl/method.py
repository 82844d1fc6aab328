"""AF-FCL (Wuerkaixi et al., 2024): replay a flow's features, as far as they fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.maths import Records
from fedrnc.maths.head import only_classes, taught
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Fraction, Positive, Weight
from fedrnc.strategies.continual import af_fcl
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.interface.method import averaging, trained
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.shared.handout import handout

if TYPE_CHECKING:
    from torch import Tensor

BLUR = 0.1  # noise on the features: a density has no limit on those that are all zero
LEAST_VARIANCE = 1e-2


class AFFCLOptions(Options):
    replay_weight: Weight = 10
    """The weight of the generated features in the head's loss."""
    weigh: bool = True
    """`false` gives all generated features one weight, so that nothing is forgotten."""
    exploration: Fraction = 0.1
    """The least factor on that loss, however badly the flow fits the site's data."""
    feature_weight: Weight = 2
    """The weight of distilling the last task's features."""
    output_weight: Weight = 0.02
    """The weight of distilling its outputs."""
    old_flow_weight: Weight = 0.1
    """The weight of the last task's flow's samples in the flow's loss."""
    flow_lr: Positive = 0.005
    """Adam's learning rate for the flow."""
    hidden: PositiveInt = 64
    """The width of the hidden layer in each of the flow's four couplings."""


class AFFCL(FedAvg):
    """AF-FCL: FedAvg with replay of features that a normalising flow generates.

    The record `flow` is trained and averaged along with the weights.
    """

    spec = Spec(
        name="af-fcl",
        summary="Replays a flow's features, weighted by how they fit the site's own.",
        options=AFFCLOptions,
        sends={"flow": "a **generator of features**, for all classes together"},
        generates="a generator of each class's features, to and from every site",
        takes_denoiser=False,
    )
    options: AFFCLOptions

    def before(self) -> list[Phase]:
        return [Phase.at_server("flow", self.grow_flow), handout("flow")]

    def training(self, name: str, rounds: int) -> Phase:
        return averaging(name, rounds, self.train, "weights", "flow")

    def grow_flow(self, server: Server) -> Records:
        """Make the flow, or give it a random row for each new class."""
        classes, features = server.records["weights"]["head.weight"].shape
        new = learning.seeding.built(
            lambda: af_fcl.flow.Flow(features, self.options.hidden, classes),
            server.rng,
        )
        flow = learning.models.weights_of(new)
        for key, known in server.records.get("flow", {}).items():
            flow[key][: len(known)] = known
        return {"flow": flow}

    def train(self, site: Site) -> Reply:
        """Train the flow on the round's features, and then the model with the flow."""

        model, rows = site.global_model(), site.ledger.clean
        flow = af_fcl.flow.load_flow(site.received["flow"], site.device)
        labels, mean = site.ledger.label[rows], None
        if len(rows):
            features = site.tensor(site.features(model, rows))
            targets = site.tensor(labels)
            self.fit_flow(site, flow, features, targets)
            loss = self.replaying(site, flow, features, targets)
            mean = site.fit(model, rows, labels, loss)
        reply = trained(model, len(rows), mean)
        reply.records["flow"] = learning.models.weights_of(flow)
        return reply

    def fit_flow(
        self, site: Site, flow: af_fcl.flow.Flow, features: Tensor, labels: Tensor
    ) -> None:
        """Raise the density of these features, and of what the old flow generates."""
        ours, train, rng = self.options, self.settings.train, site.rng
        device, values = features.device, []
        adam = learning.adam.Adam(flow.parameters(), ours.flow_lr)
        if replays := "teacher" in site.stored:
            old_flow = af_fcl.flow.load_flow(site.stored["flow"], site.device)
            old = taught(site.stored["teacher"])
        for _ in range(train.epochs):
            for places, batch in learning.training.batches(features, train, rng):
                noise = BLUR * learning.draws.normal(batch.shape, rng, device)
                loss = flow.losses(batch + noise, labels[places]).mean()
                if replays:
                    classes = learning.draws.among(old, len(batch), rng, device)
                    made, _ = old_flow.generate(classes, rng)
                    loss = (
                        loss + ours.old_flow_weight * flow.losses(made, classes).mean()
                    )
                values.append(learning.training.descend(adam, loss))
        passes = train.epochs * len(features) * (1 + replays)
        site.worked(passes, learning.training.mean_of(values))

    def replaying(
        self, site: Site, flow: af_fcl.flow.Flow, features: Tensor, labels: Tensor
    ) -> learning.training.Loss:
        """Cross-entropy, and after the first task, weighted replay and distillation."""
        import torch
        from torch.nn.functional import cross_entropy

        if "teacher" not in site.stored:
            return learning.training.plain_loss
        ours, known = self.options, taught(site.stored["teacher"])
        teacher = site.model(only_classes(site.stored["teacher"], known)).eval()
        old = site.tensor(known)
        count = max(len(features), 16 * site.classes)
        classes = learning.draws.among(site.classes, count, site.rng, old.device)
        made, latents = flow.generate(classes, site.rng)
        with torch.no_grad():
            own, _ = flow(features, labels)
        usual = af_fcl.flow.log_density(own).exp().mean()
        weights = credibility(latents, classes, own, labels, usual)
        if not ours.weigh:
            weights = usual.expand(count)
        weights = weights * ((1 - ours.exploration) * usual + ours.exploration)

        def loss(batch: learning.training.Batch) -> Tensor:
            some = learning.draws.among(count, len(batch.labels), site.rng, old.device)
            logits = batch.model.head(made[some])
            replay = weights[some] * cross_entropy(
                logits, classes[some], reduction="none"
            )
            with torch.no_grad():
                before = teacher.features(batch.inputs)
                outputs = teacher.head(before)
            now = (batch.logits - batch.prior)[:, old]
            return (
                learning.training.plain_loss(batch)
                + ours.replay_weight * replay.mean()
                + ours.feature_weight * (batch.features - before).square().mean()
                + ours.output_weight * learning.losses.divergences(now, outputs).mean()
            )

        return loss


def credibility(
    latents: Tensor, classes: Tensor, own: Tensor, labels: Tensor, usual: Tensor
) -> Tensor:
    """Weigh each generated vector by its density under the site's own of its class.

    That density is a Gaussian's, and the result is (generated,).

    All are latent vectors, and densities are per dimension. A class of which the site
    has fewer than two gets the `usual` density.
    """
    weights = usual.repeat(len(latents))
    for label in {*labels.tolist()}:
        if len(ours := own[labels == label]) > 1:
            variances = ours.var(dim=0, correction=0).clamp(min=LEAST_VARIANCE)
            offsets = latents[classes == label] - ours.mean(dim=0)
            weights[classes == label] = af_fcl.flow.log_density(
                offsets, variances
            ).exp()
    return weights
