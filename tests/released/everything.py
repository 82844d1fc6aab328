"""The plug-in behind format 1's stored runs, ported as CHANGELOG.md says."""

from dataclasses import replace
from operator import itemgetter

import numpy as np
from torch.nn.functional import cross_entropy

from fedrnc.methods import (
    Batch,
    Denoiser,
    Learner,
    Options,
    Phase,
    Replay,
    Reply,
    Site,
    Spec,
)


def head_shaped(records):
    return {"sums": np.zeros_like(records["weights"]["head.weight"])}


def add_up(records, totals):
    total = head_shaped(records)["sums"]
    for reply in totals.replies:
        total = total + reply.records["features"]["sums"]
    return {"features": {"sums": total}}


def halve_the_bias(records, totals):
    return {"classifier": {"head.bias": records["weights"]["head.bias"] / 2}}


class Smoothing(Options):
    smoothing: float = 0.1


class Everything(Learner):
    spec = Spec(options=Smoothing, sends={"features": "each class's sum"})

    def begin_task(self, site: Site, rows):
        assert len({*site.ledger.task[rows]}) == 1
        assert (site.ledger.given[rows] == site.ledger.label[rows]).all()
        site.stored["tasks"] = {"last": np.array(site.task)}

    def before(self):
        return [
            Phase("census", 1, self.census, {"features": head_shaped}, update=add_up)
        ]

    def census(self, site: Site):
        rows, record = site.ledger.clean, head_shaped(site.received)
        assert len(record["sums"]) == site.classes
        assert site.inputs(rows).dtype == np.uint8
        features = site.features(site.global_model(), rows)
        np.add.at(record["sums"], site.ledger.label[rows], features)
        return Reply({"features": record})

    def loss(self, site: Site):
        smoothing = self.options.smoothing / (1 + site.round)

        def loss(batch: Batch):
            features = batch.model.features(batch.inputs)
            assert features.device.type == site.device
            fit = cross_entropy(batch.logits, batch.labels, label_smoothing=smoothing)
            return fit + 1e-3 * batch.model.head(features).square().mean()

        return loss

    def train(self, site: Site):
        assert site.stored["tasks"]["last"] == site.task
        reply = super().train(site)
        site.stored["own"] = reply.records["weights"]
        return reply

    def after(self):
        def look(site: Site):
            assert site.received["features"]["sums"].any()
            assert len(site.ledger.clean) <= self.settings.buffer.size
            return Reply({})

        return [
            Phase(
                "bias",
                1,
                look,
                update=halve_the_bias,
                receives=("features",),
                after_task=True,
            )
        ]

    def remember(self, site: Site, size):
        rows, model = site.ledger.clean, site.model(site.stored["own"])
        site.fit(model, rows, site.ledger.label[rows], self.loss(site))
        right = site.logits(model, rows).argmax(axis=1) == site.ledger.label[rows]
        return np.append(site.rng.permutation(rows[right]), rows[~right])[:size]


class Brief(Replay):
    def remember(self, site: Site, size):
        return super().remember(site, min(size, self.settings.train.batch_size))


def median(records, totals):
    sent = [reply.records["weights"] for reply in totals.replies]
    if not sent:
        return {}
    return {"weights": {k: np.median([w[k] for w in sent], axis=0) for k in sent[0]}}


class Doubter(Denoiser):
    """It wraps the update of one training phase, and replaces that of another."""

    def denoising(self):
        first = self.learner.training("first", 1)
        rest = self.learner.training("rest", self.settings.train.rounds - 1)
        return [
            replace(first, update=lambda old, totals: first.update(old, totals)),
            Phase("second-look", 1, self.second_look),
            replace(rest, sends={"weights": itemgetter("weights")}, update=median),
        ]

    def begin_task(self, site: Site, rows):
        site.ledger.doubt(rows[:5])
        super().begin_task(site, rows)

    def second_look(self, site: Site):
        rows = site.ledger.noisy[:3]
        site.ledger.correct(rows, site.ledger.given[rows])
        return Reply({})

    def remember(self, site: Site, size):
        return super().remember(site, size - 1)
