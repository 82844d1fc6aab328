"""FedCBC (Yu et al., 2024): an autoencoder for each class, fused by distillation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from fedrnc.base.seeding import generator
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.head import NEVER
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.sections import Positive, Weight
from fedrnc.strategies.continual import fedcbc
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.shared.class_means import shareable

LAYERS = ("encoder", "code", "decoder", "output")
BATCH = 32


class FedCBCOptions(Options):
    pretraining: PositiveInt = 4
    """Unless the backbone is frozen, it trains for so many times `train.rounds` on the
    first task, and never again."""
    exchanges: PositiveInt = 2
    """Exchanges of autoencoders per task."""
    steps: PositiveInt = 200
    """Adam's steps at a site in each, and at the server after it."""
    lr: Positive = 0.003
    """Their learning rate."""
    hidden: PositiveInt = 64
    """The width of an autoencoder's two hidden layers."""
    code: PositiveInt = 16
    """The length of its code."""
    generated: PositiveInt = 100
    """How many features are drawn from each teacher."""
    distill_weight: Weight = 0.1
    """The weight of the pull towards a teacher's codes."""


class FedCBC(FedAvg):
    """FedCBC: classifies by an autoencoder for each class.

    The record `classifier` is a head of autoencoders, in the linear one's place.
    """

    spec = Spec(
        name="fedcbc",
        other_head=True,
        summary="An autoencoder for each class, over features that stay fixed.",
        options=FedCBCOptions,
        sends={
            "autoencoders": "a **generator of the features** of each of its classes"
        },
        generates="generators of each class's features, from single sites and to all",
        takes_denoiser=False,
    )
    options: FedCBCOptions

    def phases(self) -> list[Phase]:
        rounds = self.options.pretraining * self.settings.train.rounds
        extractor = self.training(
            "extractor", 0 if self.architecture.frozen else rounds
        )
        phases = [replace(extractor, until=lambda records: "classifier" in records)]
        for number in range(1, self.options.exchanges + 1):
            exchange = Phase(
                f"autoencoders-{number}",
                rounds=1,
                step=self.fit_own_classes,
                sends={"autoencoders": self._template},
                update=gather,
                receives=("classifier",),
                ragged=True,
            )
            phases += [exchange, Phase.at_server(f"fusion-{number}", self.fuse)]
        return phases

    def fit_own_classes(self, site: Site) -> Reply:
        """Train an autoencoder for each of the site's classes.

        Where a class has a global model, that is both the start and a teacher.
        """
        rows = shareable(site, site.ledger.clean)
        labels, head = site.ledger.label[rows], self._head(site.received)
        classes = np.unique(labels)
        layers, loss = layers_of(head, classes), None
        if len(rows):
            features = site.features(site.global_model(), rows)
            pupils = np.flatnonzero(head["head.bias"][classes] == 0)
            layers, loss, work = fedcbc.fusion.fit(
                layers,
                [features[labels == label] for label in classes],
                layers_of(head, classes[pupils]),
                pupils,
                self._lesson(),
                site.rng,
                site.device,
            )
            site.worked(work, loss)
        record = layers | {"classes": classes}
        return Reply({"autoencoders": record}, Summary(samples=len(rows), loss=loss))

    def fuse(self, server: Server) -> Records:
        """Fuse each class's models: the sites' and its old one teach the first."""
        head, sent = self._head(server.records), server.records["uploads"]
        if sent:
            again = np.unique(sent["classes"])
            again = again[head["head.bias"][again] == 0]
            old = layers_of(head, again) | {"classes": again}
            teachers = {key: np.concatenate([sent[key], old[key]]) for key in old}
            labels = teachers.pop("classes")
            classes, first, counts = np.unique(
                labels, return_index=True, return_counts=True
            )
            put(head, classes, rows_of(teachers, first))
            if len(shared := classes[counts > 1]):  # a lone teacher is taken as it is
                fused, _, server.work = fedcbc.fusion.fit(
                    layers_of(head, shared),
                    [],
                    rows_of(teachers, np.isin(labels, shared)),
                    np.searchsorted(shared, labels[np.isin(labels, shared)]),
                    self._lesson(),
                    server.rng,
                    server.device,
                )
                put(head, shared, fused)
        return {"classifier": head, "uploads": {}}

    def _lesson(self) -> fedcbc.fusion.Lesson:
        ours = self.options
        return fedcbc.fusion.Lesson(
            ours.steps, BATCH, ours.lr, ours.generated, ours.distill_weight
        )

    def _head(self, records: Records) -> Arrays:
        """Copy the head of autoencoders, with all classes.

        A class without a model gets a random one, and never wins.
        """
        classes = len(records["weights"]["head.bias"])
        rng, head = generator(self.settings.seed, "autoencoder"), {}
        for name, (inputs, outputs) in self._shapes(records).items():
            layer = rng.uniform(-1, 1, (inputs, outputs)) / inputs**0.5
            head[f"head.{name}"] = np.tile(layer.astype(np.float32), (classes, 1, 1))
        head["head.bias"] = np.full(classes, NEVER, np.float32)
        for key, known in records.get("classifier", {}).items():
            head[key][: len(known)] = known
        return head

    def _shapes(self, records: Records) -> dict[str, tuple[int, int]]:
        features = records["weights"]["head.weight"].shape[1]
        hidden, code = self.options.hidden, self.options.code
        sizes = (
            (features, hidden),
            (hidden, 2 * code),
            (code, hidden),
            (hidden, features),
        )
        return {name: (a + 1, b) for name, (a, b) in zip(LAYERS, sizes, strict=True)}

    def _template(self, records: Records) -> Arrays:
        classes = len(records["weights"]["head.bias"])
        return {"classes": np.zeros(classes, np.int64)} | {
            name: np.broadcast_to(np.float32(0), (classes, *shape))
            for name, shape in self._shapes(records).items()
        }


def gather(records: Records, totals: Totals) -> Records:
    """Join the sites' autoencoders, but for a site's that do not fit the classes."""
    known = np.arange(len(records["weights"]["head.bias"]))
    sent = [
        record
        for record in (reply.records["autoencoders"] for reply in totals.replies)
        if len({*map(len, record.values())}) == 1
        and np.isin(record["classes"], known).all()
    ]
    keys = (*LAYERS, "classes") if sent else ()
    return {"uploads": {k: np.concatenate([one[k] for one in sent]) for k in keys}}


def layers_of(head: Arrays, classes: Array) -> Arrays:
    """These classes' autoencoders."""
    return {name: head[f"head.{name}"][classes] for name in LAYERS}


def rows_of(layers: Arrays, chosen: Array) -> Arrays:
    return {name: layer[chosen] for name, layer in layers.items()}


def put(head: Arrays, classes: Array, layers: Arrays) -> None:
    """Give these classes these autoencoders, and let them be predicted."""
    for name in LAYERS:
        head[f"head.{name}"][classes] = layers[name]
    head["head.bias"][classes] = 0
