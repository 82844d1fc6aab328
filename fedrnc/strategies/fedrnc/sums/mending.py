"""From a site's held-out logits to the soft labels and verdicts in `fit`."""

from dataclasses import replace

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.blocks import (
    Index,
    Lazy,
    Rows,
    blocks,
    stacked,
)
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.fedrnc.sums import calibration
from fedrnc.strategies.fedrnc.sums.calibration import SHARPNESSES, Calibration
from fedrnc.strategies.fedrnc.sums.inputs import (
    shelved,
)
from fedrnc.strategies.fedrnc.sums.noise import (
    FIRST_BELIEF,
    Labels,
    first_guess,
    normalized,
)
from fedrnc.strategies.fedrnc.sums.options import SumsOptions
from fedrnc.strategies.fedrnc.sums.verdicts import cautious_verdicts
from fedrnc.strategies.interface.site import Site


def screened(site: Site) -> tuple[Array, Array]:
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


def scale_of(site: Site) -> Calibration:
    """The federation's calibration, with the site's own sharpness."""
    shared = Calibration(**site.received["calibration"])
    return replace(shared, sharpness=shared.sharpness * site.stored["fit"]["factor"])


def soft_labels(own: Arrays, places: Index) -> Array:
    """(places, classes): the last soft labels of some of the samples in `fit`."""
    return normalized(own["prior"][places] * own["evidence"][places])


def judged(site: Site, options: SumsOptions, logits: Rows) -> tuple[Records, Records]:
    """Make the soft labels and verdicts. Returns sums over samples, and over sites."""
    own, fit = site.stored["fit"], site.received["fit"]
    reliability, own["factor"] = screened(site)
    scale, given, classes = scale_of(site), own["given"], len(own["classes"])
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

    votes, untested = labels_of(own).votes, ~own["testable"]
    soft = Lazy(lambda part: normalized(prior[part] * evidence[part]), len(given))
    derivatives = scale.derivatives(logits, soft, votes * own["testable"])
    for key in ("counts", "predicted"):
        derivatives[key] += votes[untested] @ soft[untested]
    sums = {"confusions": {"counts": confusions}, "calibration": derivatives}
    return sums, {"belief": belief}


def labels_of(own: Arrays) -> Labels:
    """The labels that the fit takes."""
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
    return replace(labels_of(own), given=given)
