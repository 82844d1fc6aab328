"""Fit `photos` once for each run, and keep what an estimate of its accuracy needs."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.special import softmax

from fedrnc.maths import Arrays
from fedrnc.settings.values import read_values
from fedrnc.site.client.lifecycle import Refit
from fedrnc.strategies.catalogue import build_method
from fedrnc.strategies.interface.records import final_weights
from fedrnc.strategies.interface.site import Site
from real.accuracy.splits import Source
from real.federation import federate


def fitted(
    source: Callable[[], Source], condition: str, seed: int, path: Path
) -> Arrays:
    """Return a run's arrays, which are none if its set does not allow the condition."""
    if not path.exists():
        rng = np.random.default_rng([seed, zlib.crc32(condition.encode())])
        arrays = _fit(source(), condition, seed, rng)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path.with_suffix(".part.npz"), **arrays)
        path.with_suffix(".part.npz").rename(path)
    return dict(np.load(path))


def _fit(source: Source, condition: str, seed: int, rng: np.random.Generator) -> Arrays:
    if not (dealt := source.deal(condition, rng)):
        return {}
    case, images = dealt
    values = {"seed": seed, "fedrnc-sums.discover": False}  # all classes have names
    outcome = federate(case, read_values("photos") | values)
    groups = np.zeros(len(case.given), int)
    for name, site in zip(np.unique(case.site), outcome.sites, strict=True):
        groups[case.site == name] = site.groups(np.arange(len(site.ledger.given)))

    # One site finds what it gained: a bad one if there is one, or else the first.
    place = -1 if "bad site" in condition else 0
    site, name = outcome.sites[place], np.unique(case.site)[place]
    method = build_method(site.settings, site.architecture)
    alone = Refit(site.state, site, None, method).fit_alone()
    rows = np.arange(len(site.ledger.given))
    own = softmax(_logits(alone, site.inputs(rows)), axis=1)
    seen = np.isin(case.test_truth, case.truth[case.site == name])
    if condition == "cameras":
        seen &= images.camera[images.test] == name
    return {
        **{key: getattr(case, key) for key in ("given", "truth", "site", "test_truth")},
        "groups": groups,
        "unseen": outcome.unseen,
        "test_groups": images.scenes[images.test],
        "test_predicted": _logits(site, case.test_inputs).argmax(axis=1),
        "gainer": np.array(name),
        "alone": method.out_of_sample(alone, rows, own),
        "test_alone": _logits(alone, case.test_inputs).argmax(axis=1),
        "test_like_its_own": seen,
    }


def _logits(site: Site, features: np.ndarray) -> np.ndarray:
    head = final_weights(site.received)
    return features @ head["head.weight"].T + head["head.bias"]
