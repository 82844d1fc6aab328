"""A site's half of each exchange. Between them it keeps its record `fit`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.blocks import (
    Index,
    Lazy,
    Rows,
    blocks,
    picked,
    stacked,
    summed,
    sums_by,
)
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.groups import with_owners
from fedrnc.maths.softmax import softmax_and_partition
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.fedrnc.sums import calibration, folds, proposals, ridge, samples
from fedrnc.strategies.fedrnc.sums.blur import Blur
from fedrnc.strategies.fedrnc.sums.calibration import SHARPNESSES, Calibration
from fedrnc.strategies.fedrnc.sums.folds import FOLDS, PAIRS
from fedrnc.strategies.fedrnc.sums.inputs import (
    features_of,
    gram_of,
    logits_of,
    shelved,
    sums_of,
    with_ones,
)
from fedrnc.strategies.fedrnc.sums.noise import (
    FIRST_BELIEF,
    Labels,
    first_guess,
    normalized,
)
from fedrnc.strategies.fedrnc.sums.options import SumsOptions, mark_of
from fedrnc.strategies.fedrnc.sums.verdicts import cautious_verdicts
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.shared.class_means import least_samples

LEAST_WEIGHT = 0.003  # so that a class which only a bad site has is still learned


def send_moments(site: Site) -> Reply:
    """Fix the samples, labels and folds of this fit, and forget all of the last one."""
    samples.restore_labels(site)
    rows = samples.rows_to_fit(site)
    labels, features = site.ledger.label[rows], features_of(site, rows)
    copies, groups = folds.near_copies(features, labels, site.groups(rows))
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
    site.stored["fit"]["weight"] = _weight(_screened(site)[0]).astype("f4")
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
    rows, votes = np.flatnonzero(own["testable"]), _labels(own).votes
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


def _screened(site: Site) -> tuple[Array, Array]:
    """The site's reliability, and its own factor on the federation's sharpness."""
    own, fit = site.stored["fit"], site.received["fit"]
    if "leeway" not in own:  # once its sums count less, any site's images look strange
        far = learning.strangeness.distances(own["measures"][own["rows"]], fit["usual"])
        own["leeway"] = np.array(calibration.leeway(far))
    chosen = int(fit["chosen"])
    place = calibration.own_sharpness(
        own["likelihoods"], own["reliabilities"], chosen, int(own["leeway"])
    )
    factor = SHARPNESSES[place] / SHARPNESSES[chosen]
    return np.array(own["reliabilities"][place]), np.array(factor)


def _calibration(site: Site) -> Calibration:
    shared = Calibration(**site.received["calibration"])
    return replace(shared, sharpness=shared.sharpness * site.stored["fit"]["factor"])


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
    return _reply(site, *_judged(site, options, site.stored["fit"]["logits"]))


def soft_labels(own: Arrays, places: Index) -> Array:
    """(places, classes): the last soft labels of some of the samples in `fit`."""
    return normalized(own["prior"][places] * own["evidence"][places])


def _judged(site: Site, options: SumsOptions, logits: Rows) -> tuple[Records, Records]:
    """Make the soft labels and verdicts. Returns sums over samples, and over sites."""
    own, fit = site.stored["fit"], site.received["fit"]
    reliability, own["factor"] = _screened(site)
    scale, given, classes = _calibration(site), own["given"], len(own["classes"])
    parts, mends = blocks(len(given), classes), options.mend and len(given)
    rate = max(1 - float(reliability), 0.1)

    def start(part: slice) -> Array:
        if not mends:
            return one_hot(given[part], classes)
        if "prior" in own:
            return soft_labels(own, part)
        return first_guess(scale.probabilities(logits[part]) + 1e-12, given[part], rate)

    def looks(part: slice) -> Array:
        return scale.evidence(
            logits[part], fit["known"][own["folds"][part]], given[part]
        )

    prior = stacked(start, parts)
    for key in ("prior", "priors", "evidence"):  # to make room
        own.pop(key, None)
    evidence = stacked(looks, parts)
    filed, decided = _as_filed(site), site.ledger.decided[own["rows"]]
    belief = {key: np.zeros_like(value) for key, value in FIRST_BELIEF.items()}
    # To the noise model, an image looks like the class that a person has seen in it.
    unaided, evidence[decided] = (
        evidence[decided],
        one_hot(given[decided], classes) + 1e-12,
    )
    if mends:
        prior, belief = filed.priors(prior, evidence, fit)
        sure = decided | ~own["testable"]
        prior[sure] = one_hot(given[sure], classes)
    confusions = filed.table(evidence) * (1 - np.eye(classes, dtype="f4"))
    evidence[decided] = unaided

    found, own["scores"] = cautious_verdicts(prior, evidence, given, options.confidence)
    own |= {"prior": shelved(prior), "evidence": shelved(evidence), "verdicts": found}
    own |= {"usual": fit["usual"], "counts": scale.counts}
    site.ledger.enter(
        own["rows"], np.where(found == NO_CLASS, NO_CLASS, own["classes"][found])
    )

    votes, untested = _labels(own).votes, ~own["testable"]
    soft = Lazy(lambda part: normalized(prior[part] * evidence[part]), len(given))
    derivatives = scale.derivatives(logits, soft, votes * own["testable"])
    for key in ("counts", "predicted"):
        derivatives[key] += votes[untested] @ soft[untested]
    sums = {"confusions": {"counts": confusions}, "calibration": derivatives}
    return sums, {"belief": belief}


def send_fold_targets(site: Site) -> Reply:
    """The class sums for each fold's head, under soft labels that owe it nothing.

    They come from the heads that saw neither that fold nor the sample's own.
    """
    own, pairs, scale = site.stored["fit"], site.received["pairs"], _calibration(site)
    sums = np.zeros((FOLDS, FOLDS, *pairs["heads"].shape[1:]))  # by the samples' fold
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
        sums[ours] += sums_of(shares, features)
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
    sums, belief = _judged(site, options, logits)
    proposals.propose(site, heads.mean(axis=0), _calibration(site))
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


def _labels(own: Arrays) -> Labels:
    return Labels(own["given"], own["copies"], own["kin"], len(own["classes"]))


def _as_filed(site: Site) -> Labels:
    """The labels as they were before people's decisions, if the fit has their class.

    People see the doubtful ones first. Taken as corrected, those would make the site
    look cleaner than the rest of its labels is.
    """
    own = site.stored["fit"]
    ledger, rows = site.ledger, own["rows"]
    filed = np.where(ledger.decided[rows], ledger.given[rows], own["labels"])
    places = np.searchsorted(own["classes"], filed)
    given = np.where(np.isin(filed, own["classes"]), places, own["given"])
    return replace(_labels(own), given=given)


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
