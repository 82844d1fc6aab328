"""A site's half of each exchange. Between them it keeps its record `fit`."""

from dataclasses import replace

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.groups import with_owners
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.fedrnc.sums import calibration, folds, proposals, ridge, samples
from fedrnc.strategies.fedrnc.sums.blur import Blur
from fedrnc.strategies.fedrnc.sums.calibration import SHARPNESSES, Calibration
from fedrnc.strategies.fedrnc.sums.folds import FOLDS, PAIRS
from fedrnc.strategies.fedrnc.sums.noise import (
    FIRST_BELIEF,
    Labels,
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
    labels, features = site.ledger.label[rows], site.inputs(rows)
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
    own, inputs = site.stored["fit"], _inputs(site)
    sums = _by_fold(own, one_hot(own["labels"], site.classes), inputs)
    if blur := _blur(site):
        sums += blur.given()
        triangles = [
            ridge.triangle(blur.gram(inputs, sums.sum(axis=(0, 1)), site.summands))
        ]
    else:
        parts = (inputs[own["folds"] == fold] for fold in range(FOLDS))
        triangles = [ridge.triangle(part.T @ part) for part in parts]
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
    own["logits"] = _held_out(site, _inputs(site))
    rows, votes = own["testable"], _labels(own).votes
    own["likelihoods"], own["reliabilities"] = calibration.reliability(
        own["logits"][rows], own["given"][rows], votes[rows]
    )
    weights = np.stack(
        np.broadcast_arrays(own["weight"], _weight(own["reliabilities"]))
    )
    everything = site.inputs(np.arange(len(site.ledger.given)))
    own["measures"] = learning.strangeness.measures_of(
        site.received["strangeness"], everything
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
    return _reply(site, *_judged(site, options))


def _judged(site: Site, options: SumsOptions) -> tuple[Records, Records]:
    """Make the soft labels and verdicts. Returns sums over samples, and over sites."""
    own, fit = site.stored["fit"], site.received["fit"]
    reliability, own["factor"] = _screened(site)
    labels, scale = _labels(own), _calibration(site)
    logits, testable, votes = own["logits"], own["testable"], labels.votes
    evidence = scale.evidence(logits, fit["known"][own["folds"]], own["given"])
    filed, decided = _as_filed(site), site.ledger.decided[own["rows"], None]
    seen, prior = np.where(decided, labels.own + 1e-12, evidence), labels.own
    belief = {key: np.zeros_like(value) for key, value in FIRST_BELIEF.items()}
    if options.mend and len(votes):
        if "soft" not in own:
            rate = max(1 - float(reliability), 0.1)
            own["soft"] = labels.first_guess(scale.probabilities(logits) + 1e-12, rate)
        prior, belief = filed.priors(own["soft"], seen, fit)
        prior = np.where(decided | ~testable[:, None], labels.own, prior)
    soft = normalized(prior * evidence)
    found, own["scores"] = cautious_verdicts(
        prior, evidence, own["given"], options.confidence
    )
    own |= {"prior": prior, "soft": soft, "verdicts": found, "usual": fit["usual"]}
    own["evidence"] = evidence
    own["counts"] = scale.counts
    site.ledger.enter(
        own["rows"], np.where(found == NO_CLASS, NO_CLASS, own["classes"][found])
    )

    derivatives = scale.derivatives(logits[testable], soft[testable], votes[testable])
    for key in ("counts", "predicted"):
        derivatives[key] += votes[~testable] @ soft[~testable]
    sums = {
        "confusions": {"counts": filed.table(seen * (1 - filed.own))},
        "calibration": {key: a.astype("f8") for key, a in derivatives.items()},
    }
    return sums, {"belief": belief}


def send_fold_targets(site: Site) -> Reply:
    """The class sums for each fold's head, under soft labels that owe it nothing.

    They come from the heads that saw neither that fold nor the sample's own.
    """
    own, inputs, pairs = site.stored["fit"], _inputs(site), site.received["pairs"]
    scale = _calibration(site)
    trained = np.zeros((FOLDS, *pairs["heads"].shape[1:]), "f4")
    for pair, head, known in zip(PAIRS, pairs["heads"], pairs["known"], strict=True):
        for fold, other in (pair, pair[::-1]):
            rows = own["folds"] == other
            given, part = own["given"][rows], inputs[rows]
            evidence = scale.evidence(part @ head.T, known, given)
            soft = normalized(own["prior"][rows] * evidence)
            soft = np.where(known[given, None], soft, one_hot(given, len(head)))
            trained[fold] += soft.T @ part
    tested = _by_fold(own, own["soft"], inputs)
    trained += _of_other_folds(np.add(*_noise(site, "soft", "trained")))
    tested += np.add(*_noise(site, "soft", "tested"))
    return _reply(site, {"labelled": {"trained": trained, "tested": tested}})


def send_fold_gradients(site: Site, options: SumsOptions) -> Reply:
    """Try each fold's head on the other folds, and judge the fold's labels by it."""
    own, inputs = site.stored["fit"], _inputs(site)
    own["logits"] = _held_out(site, inputs)
    parts = [own["folds"] != fold for fold in range(FOLDS)]
    noise = [*map(_of_other_folds, _noise(site, "predicted"))]
    sums, belief = _judged(site, options)
    heads = site.received["trial"]["heads"]
    proposals.propose(site, heads.mean(axis=0), _calibration(site))
    return _reply(site, sums | _gradients(site, inputs, parts, *noise), belief)


def send_targets(site: Site) -> Reply:
    """The class sums for the final head, under the last soft labels, and its nudge."""
    sums = site.stored["fit"]["soft"].T @ _inputs(site)
    sums += np.sum(_noise(site, "soft"), axis=(0, 1))
    wanted = site.settings.section("fedrnc-sums")["proposals"]
    nudge, images = proposals.nudge(site, wanted=wanted)
    reply = _reply(site, {"labelled": {"sums": sums[None]}, "proposed": nudge})
    return Reply(reply.records, Summary(samples=reply.summary.samples + images))


def send_gradient(site: Site) -> Reply:
    """Try the final head on all samples."""
    inputs = _inputs(site)
    noise = [part.sum(axis=0, keepdims=True) for part in _noise(site, "predicted")]
    return _reply(site, _gradients(site, inputs, [np.ones(len(inputs), bool)], *noise))


def _gradients(
    site: Site, inputs: Array, parts: list[Array], lasting: Array, fresh: Array
) -> Records:
    """For each head on trial, the sums over its part of the samples.

    The `lasting` noise is a linear term of the objective (Chaudhuri et al., 2011).
    """
    trial, found = site.received["trial"], []
    for head, offset, rows in zip(trial["heads"], trial["offsets"], parts, strict=True):
        part = inputs[rows]
        logits = part @ head.T + offset
        shares = calibration.softmax(logits)
        partitions = logits.max(axis=1) - np.log(shares.max(axis=1))
        spread = (shares * (1 - shares)).sum(axis=0, dtype="f8")
        found.append((shares.T @ part, spread, partitions.sum(dtype="f8")))
        site.work += len(part)
    sums, curvature, partition = map(np.stack, zip(*found, strict=True))
    pull = blur.pull(trial["heads"]) if (blur := _blur(site)) else 0
    partition += (trial["heads"] * (lasting + pull / 2)).sum(axis=(1, 2), dtype="f8")
    return {
        "predicted": {"sums": sums + lasting + fresh + pull},
        "curvature": {"sums": curvature, "partition": partition},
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


def _inputs(site: Site) -> Array:
    features = site.inputs(site.stored["fit"]["rows"])
    return np.column_stack([features, np.ones(len(features), "f4")])


def _held_out(site: Site, inputs: Array) -> Array:
    heads = site.received["trial"]["heads"]
    return folds.held_out_logits(heads, inputs, site.stored["fit"]["folds"])


def _by_fold(own: Arrays, shares: Array, inputs: Array) -> Array:
    """(folds, classes, inputs): each fold's class sums, under (samples, classes)."""
    parts = (own["folds"] == fold for fold in range(FOLDS))
    return np.stack([shares[rows].T @ inputs[rows] for rows in parts])


def _reply(site: Site, sums: Records, unweighted: Records | None = None) -> Reply:
    own = site.stored["fit"]
    if own["weight"] != 1:
        sums = {
            name: {k: np.asarray(own["weight"] * a) for k, a in record.items()}
            for name, record in sums.items()
        }
    return Reply(sums | (unweighted or {}), Summary(samples=len(own["rows"])))
