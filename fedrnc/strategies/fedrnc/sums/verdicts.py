"""From soft labels to what a person is shown: a class and a score for each sample.

`soft` is (samples, classes), and `given` and the results are (samples,).
"""

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.maths.blocks import blocks, stacked, summed, sums_by
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.fedrnc.sums.noise import normalized
from fedrnc.strategies.fedrnc.sums.samples import in_fit, names_of
from fedrnc.strategies.interface.site import Site

LOOK = 0.1  # the chance of a wrong label from which it is worth a look
FAR = 1.75  # the distance from which a doubted sample is of no known class
MARGIN = 0.4  # the share of 1 - confidence that corrections are expected to use up
SURPRISES = 0.12  # the share of two classes' overlap that no confidence rules out


def verdicts(soft: Array, given: Array, confidence: float) -> tuple[Array, Array]:
    """Each sample's class, and the chance that its label is wrong.

    Labels are corrected, surest first, while the corrections as a whole stay well above
    the `confidence`. One that is wrong with that confidence, but of no class with it,
    gets NO_CLASS.
    """
    return ruled(standing(soft, given), given, confidence)


def standing(soft: Array, given: Array) -> Array:
    """(samples, 3): the likeliest class, its chance, and that of a wrong label."""
    rows, best = np.arange(len(given)), soft.argmax(axis=1)
    columns = best.astype(soft.dtype), soft[rows, best], 1 - soft[rows, given]
    return np.column_stack(columns)


def ruled(standings: Array, given: Array, confidence: float) -> tuple[Array, Array]:
    """Return the `verdicts`, from the samples' `standing`."""
    best, sure, doubt = standings[:, 0].astype(int), *standings[:, 1:].T
    verdict = np.where((doubt >= confidence) & (sure < confidence), NO_CLASS, given)
    rows = np.flatnonzero((best != given) & (sure > 0.5))
    rows = rows[np.argsort(-sure[rows], kind="stable")]
    rows = rows[np.cumsum(1 - sure[rows] - MARGIN * (1 - confidence)) <= 0]
    verdict[rows] = best[rows]
    return verdict, doubt


def cautious_verdicts(
    prior: Array, evidence: Array, given: Array, confidence: float
) -> tuple[Array, Array]:
    """Judge as `verdicts` does, but with no correction that overlap would explain.

    A model that often confuses two classes is sometimes sure and wrong about them, and
    that looks just like a few wrong labels. Both arrays are (samples, classes).
    """
    parts = blocks(*prior.shape)
    shares = summed(lambda part: prior[part].sum(axis=0), parts).astype("f4") + 1e-6

    def overlap(part: slice) -> Array:
        looks = normalized(evidence[part] * shares)
        return np.asarray(looks.T @ looks)

    allowances = np.square(SURPRISES * normalized(summed(overlap, parts)), dtype="f4")

    def judged(part: slice) -> Array:
        labels, squares = given[part], np.square(prior[part])
        own, soft = (np.arange(len(labels)), labels), prior[part] * evidence[part]
        soft = normalized(soft)
        kept = soft * squares / (squares + allowances[labels] + 1e-30)
        kept[own] += 1 - np.einsum("ij->i", kept)
        return np.column_stack([standing(kept, labels), 1 - soft[own]])

    found = stacked(judged, parts)
    return ruled(found[:, :3], given, confidence)[0], found[:, 3].copy()


def for_review(
    site: Site, rows: Array, evidence: Array, given: Array, confidence: float
) -> tuple[Array, Array]:
    """The verdicts on any of a site's `rows`, with classes numbered as in its fit.

    Samples outside the fit have only the final model's `evidence`, which never saw
    them. Their prior is the mean of that of the fit's samples under the same label.
    If the fit lacks a sample's label, `given` has its cluster's name, whose chance is
    then its score.
    """
    own, labels = site.stored["fit"], np.eye(evidence.shape[1], dtype="f4")
    if "priors" not in own:  # once for all the blocks that are judged
        own["priors"] = sums_by(own["given"], len(labels), own["prior"]).astype("f4")
    counts = own["priors"]
    rate = max(1 - np.trace(counts) / max(counts.sum(), 1), 0.01)
    prior = normalized(counts + (1 - rate) * labels + rate / len(labels))[given]
    verdict, score = cautious_verdicts(prior, evidence, given, confidence)
    fitted, places = in_fit(site, rows)
    verdict[fitted], score[fitted] = own["verdicts"][places], own["scores"][places]
    # Where a cluster's name stood in for the label, the fit has scored only the name.
    names, chances = names_of(site, rows), evidence[np.arange(len(rows)), given]
    named = np.flatnonzero(names != NO_CLASS)
    if len(named):
        chances[fitted] = own["evidence"][places][np.arange(len(places)), given[fitted]]
    places = np.searchsorted(own["classes"], names[named])
    verdict[named] = np.where(fitted[named], verdict[named], places)
    score[named] = np.where(given[named] == places, chances[named], 1 - chances[named])
    if "usual" in own:  # a class that nobody has named passes for the nearest one
        far = learning.strangeness.distances(own["measures"][rows], own["usual"]) > FAR
        doubted = (score >= LOOK) | (evidence.argmax(axis=1) != given)
        verdict[far & doubted & (names == NO_CLASS)] = NO_CLASS
    return verdict, score


def worth(site: Site, rows: Array, probabilities: Array) -> Array:
    """What a decision on each of `rows` would teach the model, by the ledger's scores.

    That is most where two classes are equally likely, and more for rare ones. The fit
    has already mended a label that is surely wrong, so that one is worth as little as
    one that is surely right. `probabilities` is the final model's, (rows, classes).
    """
    ledger, own = site.ledger, site.stored.get("fit", {})
    scored = np.where(ledger.unlabelled, ledger.suggested, ledger.given)[rows]
    doubt = np.nan_to_num(ledger.score[rows])[:, None]
    label = one_hot(scored.clip(min=0), probabilities.shape[1])
    soft = (1 - doubt) * label + doubt * normalized(
        (probabilities + 1e-12) * (1 - label)
    )
    first = soft.max(axis=1)
    second = np.sort(soft, axis=1)[:, :-1].max(axis=1, initial=0)
    rarity = np.ones(soft.shape[1])
    if "counts" in own:
        rarity[own["classes"]] = (own["counts"].mean() + 1) / (own["counts"] + 1)
    learned = (scored != NO_CLASS) & ~ledger.held_out[rows] & ~ledger.decided[rows]
    found: Array = learned * (1 - first + second) * np.sqrt(soft @ rarity)
    return found
