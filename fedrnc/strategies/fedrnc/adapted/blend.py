"""Blend the frozen head with the adapted one, by images that neither has seen.

A blend's logits are a factor times the frozen head's, plus another times the adapted
head's. Its merit is the likelihood of the given labels, which allows for wrong ones.
"""

from itertools import product

import numpy as np

from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.head import ADAPTER, NEVER
from fedrnc.maths.softmax import softmax
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.fedrnc.adapted import lesson
from fedrnc.strategies.fedrnc.sums import sums
from fedrnc.strategies.fedrnc.sums.inputs import logits_of, shelved
from fedrnc.strategies.fedrnc.sums.mending import labels_of
from fedrnc.strategies.fedrnc.sums.noise import normalized
from fedrnc.strategies.fedrnc.sums.verdicts import cautious_verdicts
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.shared.class_means import least_samples

# The factors on the frozen and the adapted logits. The first is the frozen head alone.
BLENDS = np.array([*product((1, 0.7, 0.45, 0.2, 0), [0, *np.geomspace(0.4, 25, 13)])])
MARGIN, MARGIN_EACH = 2, 0.002  # in log-likelihood: in all, and for each image
SURPRISE = 1e-3  # the least likelihood of a label, so that no one image decides
MERITS = {"blends": sums.small(merits=str(len(BLENDS)), images="")}


def send_merits(site: Site) -> Reply:
    """Tell how well each blend explains the labels that taught no adapter."""
    fit, heads = site.stored["fit"], site.received["adapted"]["heads"]
    taught = lesson.taught_rows(site)
    places = np.flatnonzero(~taught[fit["rows"]] & fit["testable"])
    if len(places) < least_samples(site):  # too few for a sum that leaves the site
        places = places[:0]
    features = site.stored["lesson"]["features"][fit["rows"][places]]
    logits = logits_of(features, heads)[np.arange(len(places)), fit["folds"][places]]
    own = site.stored["blend"] = {"taught": taught, "places": places, "logits": logits}

    votes = fit["weight"] * labels_of(fit).votes[places].astype("f8")
    told = {"merits": votes @ _merits(fit, own), "images": np.array(len(places), "f8")}
    return Reply({"blends": told}, Summary(samples=len(places)))


def _merits(fit: Arrays, own: Arrays) -> Array:
    """The log-likelihood of each tested label under each blend, (samples, blends)."""
    prior = fit["prior"][:]
    # How likely an image of each class is to have got this label.
    chances = normalized(prior[own["places"]] / (prior.sum(axis=0) + 1))
    beliefs = (normalized(_evidence(fit, own, one) * fit["counts"]) for one in BLENDS)
    likelihoods = np.column_stack([(one * chances).sum(axis=1) for one in beliefs])
    merits: Array = np.log(likelihoods + SURPRISE)
    return merits


def _evidence(fit: Arrays, own: Arrays, blend: Array) -> Array:
    """A blend's probabilities for the tested samples, with all classes alike."""
    frozen, adapted = blend.astype("f4")
    logits = frozen * np.log(fit["evidence"][own["places"]]) + adapted * own["logits"]
    return softmax(logits) + 1e-12


def choose(records: Records, totals: Totals) -> Records:
    """Take the best blend if it beats the frozen head alone by a margin."""
    told = totals.sums["blends"]
    merits, best = told["merits"], int(told["merits"].argmax())
    lead = merits[best] - merits[BLENDS[:, 1] == 0].max()
    kept = lead > MARGIN + MARGIN_EACH * told["images"]
    blend = BLENDS[best if kept else 0]
    update: Records = {
        "adapted": {},
        "blend": {"factors": blend, "images": told["images"]},
    }
    if kept:
        head = records["adapted"]["heads"].mean(axis=0)
        update["classifier"] = _classifier(records, head, *blend)
    return update


def _classifier(records: Records, head: Array, frozen: float, adapted: float) -> Arrays:
    """The adapter, under one head for the frozen feature and the adapted one."""
    old, classes = records["classifier"], records["fit"]["classes"]
    weight = np.pad(frozen * old["head.weight"], [(0, 0), (0, head.shape[1] - 1)])
    weight[classes, old["head.weight"].shape[1] :] = adapted * head[:, :-1]
    bias = np.full(len(weight), NEVER)
    bias[classes] = frozen * old["head.bias"][classes] + adapted * head[:, -1]
    adapter = {k: a for k, a in records["lesson"].items() if k.startswith(ADAPTER)}
    return adapter | {
        "head.weight": weight.astype("f4"),
        "head.bias": bias.astype("f4"),
    }


def judge_again(site: Site, confidence: float) -> Reply:
    """Judge the labels that the adapter never saw by the chosen blend.

    All others keep the frozen heads' verdicts: the adapter may have learned them.
    """
    fit, own = site.stored["fit"], site.stored["blend"]
    evidence = fit["evidence"][:].copy()
    evidence[own["places"]] = _evidence(fit, own, site.received["blend"]["factors"])
    found, fit["scores"] = cautious_verdicts(
        fit["prior"][:], evidence, fit["given"], confidence
    )
    fit |= {"evidence": shelved(evidence), "verdicts": found}
    site.ledger.enter(
        fit["rows"], np.where(found == NO_CLASS, NO_CLASS, fit["classes"][found])
    )
    return Reply()
