"""A site's half of each exchange. Between them it keeps its record `fit`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.blocks import (
    blocks,
    picked,
    summed,
    sums_by,
)
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.groups import with_owners
from fedrnc.maths.softmax import softmax_and_partition
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.fedrnc.sums import calibration, folds, proposals, ridge, samples
from fedrnc.strategies.fedrnc.sums.blur import Blur
from fedrnc.strategies.fedrnc.sums.folds import FOLDS, PAIRS
from fedrnc.strategies.fedrnc.sums.inputs import (
    features_of,
    gram_of,
    logits_of,
    shelved,
    sums_of,
    with_ones,
)
from fedrnc.strategies.fedrnc.sums.mending import (
    judged,
    labels_of,
    scale_of,
    screened,
    soft_labels,
)
from fedrnc.strategies.fedrnc.sums.noise import (
    normalized,
)
from fedrnc.strategies.fedrnc.sums.options import SumsOptions, mark_of
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.shared.class_means import least_samples

LEAST_WEIGHT = 0.003  # so that a class which only a bad site has is still learned


def send_moments(site: Site) -> Reply:
    """Fix the samples, labels and folds of this fit, and forget all of the last one."""
    samples.restore_labels(site)
    rows = samples.rows_to_fit(site)
    labels, features = site.ledger.label[rows], features_of(site, rows)
    copies, groups = samples.copies_among(site, rows, labels)
    salt = b""
    if blur := samples.blur_of(site, rows):
        site.stored["blur"], salt = vars(blur), blur.key.tobytes()
    site.stored["fit"] = {
        "rows": rows,
        "labels": labels,
        "copies": copies,
        "kin": with_owners(copies, site.owners(rows)),
        "folds": folds.folds_of(groups, features, labels, least_samples(site), salt),
        "weight": np.array(1, "f4"),
    }
    return _reply(site, _moments(site))


def send_weighted_moments(site: Site) -> Reply:
    """Set the site's weight, and send its moments again.

    From now on, all its sums count as much as the site's labels are reliable.
    """
    site.stored["fit"]["weight"] = _weight(screened(site)[0]).astype("f4")
    return _reply(site, _moments(site))


def _moments(site: Site) -> Records:
    """Compute each fold's Gram matrix and class sums.

    Blurred, it has one Gram matrix: five would need five times the noise.
    """
    own, size = site.stored["fit"], FOLDS * site.classes
    features = features_of(site, own["rows"])
    inputs, cells = with_ones(features), own["folds"] * site.classes + own["labels"]
    columns = sums_by(cells, size, features), np.bincount(cells, minlength=size)
    sums = np.stack(np.split(np.column_stack(columns).astype("f4"), FOLDS))
    if blur := _blur(site):
        sums += blur.given()
        triangles = [
            ridge.triangle(blur.gram(inputs, sums.sum(axis=(0, 1)), site.summands))
        ]
    else:
        parts = (np.flatnonzero(own["folds"] == fold) for fold in range(FOLDS))
        triangles = [ridge.triangle(gram_of(picked(inputs, part))) for part in parts]
    return {"gram": {"triangles": np.stack(triangles)}, "labelled": {"sums": sums}}


def send_reliability(site: Site) -> Reply:
    """How well the labels agree with heads that never saw them, and with what gain.

    The gain is for the site's weight as it is, and for the one that it would take.
    """
    own, fit = site.stored["fit"], site.received["fit"]
    own["classes"] = fit["classes"]
    own["given"] = np.searchsorted(fit["classes"], own["labels"])
    # Nothing speaks for or against a label that no other fold has.
    own["testable"] = fit["known"][own["folds"], own["given"]]
    heads, logits = site.received["trial"]["heads"], _no_logits(own)
    own["measures"] = np.zeros((len(site.ledger.given), 2))
    measure = partial(learning.strangeness.measures_of, site.received["strangeness"])
    for fold, places, features in _by_fold(site):
        logits[places] = logits_of(features, heads[fold])
        own["measures"][own["rows"][places]] = measure(features)
    others = np.delete(np.arange(len(site.ledger.given)), own["rows"])
    for part in blocks(len(others)):
        own["measures"][others[part]] = measure(site.inputs(others[part]))
    own["logits"] = shelved(logits)
    rows, votes = np.flatnonzero(own["testable"]), labels_of(own).votes
    own["likelihoods"], own["reliabilities"] = calibration.reliability(
        picked(logits, rows), own["given"][rows], votes[rows]
    )
    weights = np.stack(
        np.broadcast_arrays(own["weight"], _weight(own["reliabilities"]))
    )
    powers = own["measures"][own["rows"], None] ** np.arange(3)[:, None]
    records = {
        "reliability": {
            "likelihoods": own["likelihoods"] - own["likelihoods"].max(),
            "signal": votes.sum() * weights * own["reliabilities"],
            "noise": votes.sum() * weights**2,
            "sites": np.asarray(own["weight"] ** 2 * bool(len(votes)), "f8"),
        },
        "strangeness": {"sums": own["weight"] * powers.sum(axis=0)},
    }
    return Reply(records, Summary(samples=len(votes)))


def _weight(reliability: Array) -> Array:
    """Turn a site's reliability into the weight of its sums.

    It is about 1 while half of the labels are reliable, and next to 0 if none are.
    """
    return np.asarray(
        np.maximum(1.1 * reliability**2 / (reliability**2 + 0.1), LEAST_WEIGHT).clip(
            max=1
        )
    )


def send_noise(site: Site, options: SumsOptions) -> Reply:
    """Judge the labels by the held-out logits that the site has."""
    return _reply(site, *judged(site, options, site.stored["fit"]["logits"]))


def fold_labels(site: Site) -> Iterator[tuple[int, Array, Array, Array]]:
    """Yield a fold, the places of a block of it, their features and their soft labels.

    Those are (places, folds, classes). For each other fold, they come from the head
    that saw neither it nor their own. For their own, they are the `soft_labels`.
    """
    own, pairs, scale = site.stored["fit"], site.received["pairs"], scale_of(site)
    for ours, places, features in _by_fold(site):
        given, prior = own["given"][places], own["prior"][places]
        chosen = [place for place, pair in enumerate(PAIRS) if ours in pair]
        logits = logits_of(features, pairs["heads"][chosen]).swapaxes(0, 1)
        shares = np.empty((len(places), FOLDS, prior.shape[1]), "f4")
        shares[:, ours] = soft_labels(own, places)
        for place, some in zip(chosen, logits, strict=True):
            known = pairs["known"][place]
            soft = normalized(prior * scale.evidence(some, known, given))
            soft[~known[given]] = one_hot(given[~known[given]], len(known))
            shares[:, sum(PAIRS[place]) - ours] = soft
        yield ours, places, features, shares


def send_fold_targets(site: Site) -> Reply:
    """The class sums for each fold's head, under soft labels that owe it nothing."""
    sums = np.zeros((FOLDS, FOLDS, *site.received["pairs"]["heads"].shape[1:]))
    for fold, _, features, shares in fold_labels(site):
        sums[fold] += sums_of(shares, features)
    tested = sums[range(FOLDS), range(FOLDS)]
    trained, tested = (sums.sum(axis=0) - tested).astype("f4"), tested.astype("f4")
    trained += _of_other_folds(np.add(*_noise(site, "soft", "trained")))
    tested += np.add(*_noise(site, "soft", "tested"))
    return _reply(site, {"labelled": {"trained": trained, "tested": tested}})


def send_fold_gradients(site: Site, options: SumsOptions) -> Reply:
    """Try each fold's head on the other folds, and judge the fold's labels by it."""
    own, heads = site.stored["fit"], site.received["trial"]["heads"]
    own.pop("logits", None)  # each of these rounds has its own
    logits, gradients = _no_logits(own), _Gradients(site)
    for fold, places, features in _by_fold(site):
        logits[places] = logits_of(features, heads[fold])
        gradients.add(features, np.delete(np.arange(FOLDS), fold))
    noise = [*map(_of_other_folds, _noise(site, "predicted"))]
    sums, belief = judged(site, options, logits)
    proposals.propose(site, heads.mean(axis=0), scale_of(site))
    return _reply(site, sums | gradients.records(*noise), belief)


def send_targets(site: Site) -> Reply:
    """The class sums for the final head, under the last soft labels, and its nudge."""
    own = site.stored["fit"]
    sums = summed(
        lambda part: sums_of(soft_labels(own, part), site.inputs(own["rows"][part])),
        blocks(len(own["rows"])),
    ).astype("f4")
    sums += np.sum(_noise(site, "soft"), axis=(0, 1))
    wanted = site.settings.section("fedrnc-sums")["proposals"]
    nudge, images = proposals.nudge(site, wanted=wanted)
    reply = _reply(site, {"labelled": {"sums": sums[None]}, "proposed": nudge})
    return Reply(reply.records, Summary(samples=reply.summary.samples + images))


def send_gradient(site: Site) -> Reply:
    """Try the final head on all samples."""
    rows, gradients = site.stored["fit"]["rows"], _Gradients(site)
    for part in blocks(len(rows)):
        gradients.add(site.inputs(rows[part]), np.arange(1))
    noise = [part.sum(axis=0, keepdims=True) for part in _noise(site, "predicted")]
    return _reply(site, gradients.records(*noise))


class _Gradients:
    """For each head on trial, the sums over the samples that it has been tried on."""

    def __init__(self, site: Site) -> None:
        self.site, trial = site, site.received["trial"]
        self.heads, self.offsets = trial["heads"], trial["offsets"]
        self.sums, self.curvature, self.partition = (
            np.zeros(self.heads.shape[:axes]) for axes in (3, 2, 1)
        )

    def add(self, features: Array, heads: Array) -> None:
        """Try some of the heads, by their places, on (samples, features)."""
        logits = logits_of(features, self.heads[heads])
        logits += self.offsets[heads]
        shares, partitions = softmax_and_partition(logits)
        self.sums[heads] += sums_of(shares, features)
        self.curvature[heads] += np.einsum("ihc,ihc->hc", shares, 1 - shares)
        self.partition[heads] += partitions.sum(axis=0, dtype="f8")
        self.site.work += len(features) * len(heads)

    def records(self, lasting: Array, fresh: Array) -> Records:
        """Return the sums, with their noise.

        The `lasting` part is a linear term of the objective (Chaudhuri et al., 2011).
        """
        pull = blur.pull(self.heads) if (blur := _blur(self.site)) else 0
        term = (self.heads * (lasting + pull / 2)).sum(axis=(1, 2), dtype="f8")
        return {
            "predicted": {"sums": self.sums.astype("f4") + lasting + fresh + pull},
            "curvature": {"sums": self.curvature, "partition": self.partition + term},
        }


def _blur(site: Site) -> Blur | None:
    return Blur(**site.stored["blur"]) if site.settings.privacy.blur else None


def _noise(site: Site, kind: str, key: str = "") -> tuple[Array, Array]:
    """The lasting and the fresh noise on each fold's sums, for the fit's classes."""
    if blur := _blur(site):
        classes, options = site.stored["fit"]["classes"], mark_of(site.settings)
        fresh = blur.fresh(kind, f"{options} {site.phase} {site.round} {key}")
        return blur.lasting(kind, options)[:, classes], fresh[:, classes]
    return (none := np.zeros((FOLDS, 1, 1), "f4")), none


def _of_other_folds(noise: Array) -> Array:
    others: Array = noise.sum(axis=0) - noise
    return others


def _no_logits(own: Arrays) -> Array:
    return np.zeros((len(own["rows"]), len(own["classes"])), "f4")


def _by_fold(site: Site) -> Iterator[tuple[int, Array, Array]]:
    """Yield a fold, the places of a block of its samples, and their features."""
    own = site.stored["fit"]
    for fold, places in folds.blocks_by_fold(own["folds"]):
        yield fold, places, site.inputs(own["rows"][places])


def _reply(site: Site, sums: Records, unweighted: Records | None = None) -> Reply:
    own = site.stored["fit"]
    if own["weight"] != 1:
        sums = {
            name: {k: np.asarray(own["weight"] * a) for k, a in record.items()}
            for name, record in sums.items()
        }
    return Reply(sums | (unweighted or {}), Summary(samples=len(own["rows"])))
