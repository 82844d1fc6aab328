"""A site whose samples are a few numbers each, under a linear head that we set."""

import numpy as np
import torch

from fedrnc.learning.training import Batch
from fedrnc.protocol.messages import Order
from fedrnc.settings.design import Pretrained
from fedrnc.sites.state import SiteState
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.interface.site import Site

PLAIN_SGD = {"train.lr": 1, "train.momentum": 0, "train.weight-decay": 0}


def head(weight, bias=None):
    weight = np.array(weight, np.float32)
    bias = np.zeros(len(weight)) if bias is None else bias
    return {"head.weight": weight, "head.bias": np.array(bias, np.float32)}


class HandSite(Site):
    def __init__(self, points, labels, weights, values=None, private=False):
        self.points = np.array(points, np.float32)
        state = SiteState.new("a", "run", 32)
        state.ledger.append(0, np.array(labels, int))
        width = weights["head.weight"].shape[1]
        order = Order(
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
        return kind(self.settings, self.design)

    def batch(self, model=None):
        """All samples at once, as a loss sees them."""
        model, inputs = model or self.global_model(), torch.from_numpy(self.points)
        labels = torch.from_numpy(self.ledger.label)
        return Batch.of(model, inputs, labels, torch.zeros_like(model.head.bias))
