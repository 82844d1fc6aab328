"""A site whose samples are a few numbers each, under a linear head that we set."""

import numpy as np
import torch

from fedrnc.learning.training import Batch
from fedrnc.protocol.messages import TrainRequest
from fedrnc.settings.architecture import Pretrained
from fedrnc.site.store.state import SiteState
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import add_up

PLAIN_SGD = {"train.lr": 1, "train.momentum": 0, "train.weight-decay": 0}


def head(weight, bias=None):
    weight = np.array(weight, np.float32)
    bias = np.zeros(len(weight)) if bias is None else bias
    return {"head.weight": weight, "head.bias": np.array(bias, np.float32)}


MIRROR = head(np.eye(2))  # a sample's two numbers are its logits


def leaning(*margins):
    """Points whose logit for class 1 exceeds that for class 0 by these margins."""
    return [[0, margin] for margin in margins]


def spy_on_fit(site):
    """Record the (rows, labels, mixup) of each call, and train nothing."""
    calls = []

    def fit(model, rows, labels, loss=None, mixup=0, **changes):
        calls.append((rows.tolist(), labels.tolist(), mixup))
        return 1.0 if len(rows) else None

    site.fit = fit
    return calls


class HandSite(Site):
    def __init__(self, points, labels, weights, values=None, private=False):
        self.points = np.array(points, np.float32)
        state = SiteState.new("a", "run", 32)
        state.ledger.append(0, np.array(labels, int))
        width = weights["head.weight"].shape[1]
        order = TrainRequest(
            settings=build_settings(PLAIN_SGD | (values or {})),
            pretrained=Pretrained(
                config="", size=16, mean=(), std=(), pooled=True, width=width, digest=""
            ),
            classes=[str(c) for c in range(len(weights["head.bias"]))],
            **dict.fromkeys(["step", "last_step", "task", "due", "round"], 0),
            folder=".",
            run="run",
            phase="",
        )
        super().__init__(state, order, {"weights": weights}, "cpu", private)

    def inputs(self, rows):
        return self.points[rows]

    def method(self, kind):
        return kind(self.settings, self.architecture)

    def batch(self, model=None):
        """All samples at once, as a loss sees them."""
        model, inputs = model or self.global_model(), torch.from_numpy(self.points)
        labels = torch.from_numpy(self.ledger.label)
        return Batch.of(model, inputs, labels, torch.zeros_like(model.head.bias))


def updated(phase, records, replies):
    """The records that a round of this phase stores, after these replies."""
    return phase.update(records, add_up(phase.sends, records, replies))


def on_circle(*degrees):
    return np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]


def trained(site, kind):
    return site.method(kind).train(site).records["weights"]
