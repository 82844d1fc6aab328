"""Features in clouds around their classes, and a fit of `fedrnc-sums` to them."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from fedrnc.strategies.fedrnc.sums import FedRNCSums
from fedrnc.strategies.interface.sums import add_up
from tests.by_hand import HandSite, head

WIDTH = 24


def clouds(labels, seed=0, spread=1.0):
    """Features with a common offset, and with more spread along some axes."""
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(99).normal(size=(20, WIDTH))
    noise = rng.normal(size=(len(labels), WIDTH)) * np.linspace(0.5, 2, WIDTH)
    return np.float32(3 + centres[labels] + spread * noise)


def sums_site(features, labels, classes, values=None, private=False):
    zeros = head(np.zeros((classes, features.shape[1])))
    return HandSite(features, labels, zeros, values, private)


def deal(features, labels, count, values=None):
    parts = np.array_split(np.random.default_rng(1).permutation(len(labels)), count)
    classes = labels.max() + 1
    return [sums_site(features[p], labels[p], classes, values) for p in parts]


def fit(sites):
    """The server's records after a fit, and its exchanges without the closing one."""
    records, exchanges = {"weights": sites[0].received["weights"]}, 0
    names = [f"class {c}" for c in range(sites[0].classes)]
    for phase in sites[0].method(FedRNCSums).phases():
        for _ in range(phase.rounds):
            if phase.until(records):
                break
            for site in sites:
                site.received = {n: records[n] for n in ("weights", *phase.receives)}
            totals = add_up(phase.sends, records, map(phase.step, sites))
            records |= phase.update(records, replace(totals, classes=names))
            exchanges += 1
    for site in sites:
        site.received = records
    return records, exchanges


def predict(records, features):
    final = records["classifier"]
    return softmax(features @ final["head.weight"].T + final["head.bias"], axis=1)


def accuracy(records, classes, spread=1.0):
    labels = np.arange(2000) % classes
    found = predict(records, clouds(labels, seed=7, spread=spread)).argmax(axis=1)
    return np.mean(found == labels)
