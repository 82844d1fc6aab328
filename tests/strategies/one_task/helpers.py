"""Heads, phases and replies for the cases that are worked by hand."""

from dataclasses import replace

import numpy as np
import torch

from fedrnc.protocol.messages import Reply, Summary
from tests.by_hand import MIRROR, HandSite, head

ZEROS = head(np.zeros((2, 2)))
FLIPPED = head([[0, 1], [1, 0]])
STILL = {"train.lr": 1e-9}


def method(kind, values=None):
    return HandSite([[0, 0]], [0], MIRROR, values).method(kind)


def phase(kind, name, values=None):
    return next(one for one in method(kind, values).phases() if one.name == name)


def reply(site, bias, samples=1, loss=None, **records):
    """From a site whose model differs from zeros in its first bias alone."""
    weights = head(np.zeros((2, 2)), [bias, 0])
    return Reply(
        {"weights": weights, **records}, Summary(samples=samples, loss=loss), site
    )


def bias_in(records):
    return records["weights"]["head.bias"][0]


def whole_batch(site):
    return replace(site.batch(), rows=torch.arange(len(site.points)))
