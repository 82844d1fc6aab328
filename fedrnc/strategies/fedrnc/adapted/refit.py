"""Fit a head on the adapted features from sums, without each fold in turn."""

from dataclasses import replace

import numpy as np

from fedrnc.maths import Records
from fedrnc.maths.discriminant import discriminant
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.protocol.progress import counted
from fedrnc.strategies.fedrnc.adapted import lesson
from fedrnc.strategies.fedrnc.adapted.tuning import tuner_of
from fedrnc.strategies.fedrnc.sums import ridge, sums
from fedrnc.strategies.fedrnc.sums.blur import Blur, slack
from fedrnc.strategies.fedrnc.sums.folds import FOLDS
from fedrnc.strategies.fedrnc.sums.inputs import gram_of, shelved, sums_of, with_ones
from fedrnc.strategies.fedrnc.sums.options import mark_of
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import Sum, Totals

BATCH = 8  # images whose features are made at once


def moments(width: int, blurred: bool) -> dict[str, Sum]:
    """Declare the sums over adapted features of this width."""
    inputs, noise = width + 1, slack(width) * blurred
    gram = sums.bounded(sums.INPUT**2, triangle=str(inputs * (inputs + 1) // 2))
    labelled = sums.bounded(
        sums.INPUT * sums.EVERY_HEAD, sums=f"folds classes {inputs}"
    )
    return {
        "gram": replace(gram, blur=noise),
        "labelled": replace(labelled, blur=noise),
    }


def send_moments(site: Site) -> Reply:
    """Send the adapted features' Gram matrix, and class sums for each fold's head."""
    fit, targets = site.stored["fit"], site.stored["targets"]
    _make_features(site)
    features = site.stored["lesson"]["features"][fit["rows"]]
    soft = np.stack([targets[str(fold)][:] for fold in range(FOLDS)], axis=1)
    trained, inputs = sums_of(soft, features).astype("f4"), with_ones(features)
    if site.settings.privacy.blur:
        secret = site.stored["blur"]["key"].tobytes()
        blur = Blur.of(secret, features, fit["labels"], site.classes)
        total = gram_of(inputs)[-1] + blur.given().sum(axis=(0, 1))
        gram = blur.gram(inputs, total, site.summands)
        noise = blur.lasting("soft", mark_of(site.settings))[:, fit["classes"]]
        trained += noise.sum(axis=0) - noise + blur.fresh("soft", "")[:, fit["classes"]]
    else:
        gram = gram_of(inputs)
    records = {
        "gram": {"triangle": fit["weight"] * ridge.triangle(gram)},
        "labelled": {"sums": fit["weight"] * trained},
    }
    return Reply(records, Summary(samples=len(features)))


def _make_features(site: Site) -> None:
    """Give the lesson a feature for each row. Only new images need the adapter."""
    own, spec = site.stored["lesson"], site.architecture.pretrained
    assert spec
    keys = lesson.keys_of(site, np.arange(len(site.ledger.given)))
    features, known = np.zeros((len(keys), spec.token), "f4"), np.zeros(len(keys), bool)
    if "features" in own:
        earlier = own["featured"]
        known, order = np.isin(keys, earlier), earlier.argsort()
        places = order[np.searchsorted(earlier, keys[known], sorter=order)]
        features[known] = own["features"][places]
    if len(new := np.flatnonzero(~known)):
        tuner = tuner_of(site, site.received["lesson"])
        batches = np.array_split(new, -(-len(new) // BATCH))
        for rows in counted(batches, len(batches), "computing adapted features"):
            features[rows] = tuner.features(rows)
    own |= {"featured": keys, "features": shelved(features)}


def fit_heads(records: Records, totals: Totals) -> Records:
    """Fit a head without each fold."""
    trained = totals.sums["labelled"]["sums"]
    upper = ~np.tri(trained.shape[2], k=-1, dtype=bool)
    gram = np.zeros(upper.shape)
    gram[upper] = gram.T[upper] = totals.sums["gram"]["triangle"]
    heads = np.stack([discriminant(gram, one) for one in trained])
    return {"adapted": {"heads": heads.astype("f4")}}
