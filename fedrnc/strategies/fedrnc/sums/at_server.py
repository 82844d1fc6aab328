"""The server's half of each exchange: from its records and the totals, new records."""

import math
from enum import IntEnum

import numpy as np

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.class_sums import ClassSums
from fedrnc.maths.head import NEVER
from fedrnc.protocol.events import warn
from fedrnc.settings.architecture import FEATURE_LENGTH
from fedrnc.strategies.fedrnc.sums.blur import least_stiffness
from fedrnc.strategies.fedrnc.sums.calibration import (
    SHARPNESSES,
    USUAL_SHARPNESS,
    Calibration,
    likeliest_sharpness,
)
from fedrnc.strategies.fedrnc.sums.folds import FOLDS, PAIRS, SINGLES
from fedrnc.strategies.fedrnc.sums.noise import FIRST_BELIEF, RATES
from fedrnc.strategies.fedrnc.sums.proposals import nudged
from fedrnc.strategies.fedrnc.sums.regression import Problem, Search
from fedrnc.strategies.fedrnc.sums.ridge import Grams, Scaling
from fedrnc.strategies.interface.records import like_head
from fedrnc.strategies.interface.sums import Totals

MAX_CLASSES = 2000
WORTH_REWEIGHING = 1.2  # times the effective number of labels
# A softmax learns from its unsure samples alone, so it needs more of ridge's penalty.
PENALTY_FACTOR = 12
TOLERANCE = 1e-3  # a descent ends when the loss per sample can fall by less
SOME = 1e-3  # a count above this is not rounding


class Stage(IntEnum):
    """The parts of a fit that may end before their last round."""

    NONE, SCREENING, CALIBRATION, FOLDS, ALL = range(5)

    def is_over(self, records: Records) -> bool:
        return bool(records["fit"]["over"] >= self)

    def over_if(self, condition: bool) -> Arrays:
        return {"over": np.array(self if condition else max(self - 1, 0), int)}


def begin_fit(records: Records, totals: Totals) -> Records:
    """Fix the fit's classes, and fit the first heads."""
    counts = totals.sums["labelled"]["sums"][..., -1].sum(axis=0)
    classes = np.flatnonzero(counts > SOME)
    _check_classes(totals.classes, classes)
    confusions = np.zeros((len(classes), len(classes)), "f4")
    fit = {"classes": classes, "confusions": confusions, **FIRST_BELIEF}
    if len(classes) > 1:
        return fit_ridge(records | {"fit": fit}, totals)
    head = np.zeros((len(classes), like_head(records).shape[1] + 1))
    return {  # a later task may bring more
        "fit": fit | Stage.ALL.over_if(True),
        "strangeness": {},
        "prototypes": {},
        "classifier": _classifier(records, classes, head),
    }


def _check_classes(names: list[str], classes: Array) -> None:
    """Name the classes that the model will lack."""
    if len(classes) > MAX_CLASSES:
        raise UserError(f"method: fedrnc-sums has a limit of {MAX_CLASSES:,} classes")
    if lacking := [names[c] for c in np.setdiff1d(np.arange(len(names)), classes)]:
        warn(
            f"the model will never predict {abridged(map(repr, lacking), 10)}: "
            "each site that has such a class is away, or has fewer images of it than "
            "fedrnc.min-samples"
        )


def fit_ridge(records: Records, totals: Totals) -> Records:
    """Fit a head without each fold, and one without each pair, to the given labels."""
    fit, plain = records["fit"], totals.sums["labelled"]["sums"]
    grams, scaling = Grams.of(totals.sums["gram"]["triangles"], plain)
    tested, outs = scaling.of_sums(plain[:, fit["classes"]]), [*SINGLES, *PAIRS]
    whole = tested.sum(axis=0)
    trained = np.stack([whole - tested[[*out]].sum(axis=0) for out in outs])
    penalty = grams.best_penalty(trained[:FOLDS], tested)
    heads = scaling.undo(grams.heads(trained, outs, tested, penalty))
    known = trained[..., -1] > 0.5  # which an unreliable site's few labels do not reach
    sums = plain.sum(axis=0)
    counts = np.maximum(whole[:, -1], 0.1)
    scale = Calibration(np.array(USUAL_SHARPNESS), np.zeros(len(whole)), counts)
    return {
        "fit": fit | {"known": known[:FOLDS]} | Stage.SCREENING.over_if(False),
        "grams": vars(grams),
        "scaling": vars(scaling),
        "trial": {"heads": heads[:FOLDS]},
        "pairs": {"heads": heads[FOLDS:], "known": known[FOLDS:]},
        "calibration": vars(scale),
        "strangeness": learning.strangeness.arrays_for(
            whole, grams.matrices.sum(axis=0), scaling.centre, scaling.spread
        ),
        "prototypes": ClassSums(sums[:, :-1] / FEATURE_LENGTH, sums[:, -1]).record(),
        "classifier": _calibrated(records, heads[:FOLDS], scale),
    }


def screen(records: Records, totals: Totals) -> Records:
    """Choose the first sharpness, and whether unreliable sites should count less."""
    sums = totals.sums["reliability"]
    chosen = likeliest_sharpness(sums["likelihoods"])
    now, then = sums["signal"][:, chosen] ** 2 / np.maximum(
        sums["noise"][:, chosen], SOME
    )
    usual = learning.strangeness.usual_of(totals.sums["strangeness"]["sums"])
    fit = {"chosen": np.array(chosen), "usual": usual}
    scale = records["calibration"] | {"sharpness": np.array(SHARPNESSES[chosen])}
    return {
        "fit": records["fit"]
        | fit
        | Stage.SCREENING.over_if(then <= WORTH_REWEIGHING * now),
        "calibration": scale,
        "blur": {"sites": np.maximum(sums["sites"], 0)},
        "strangeness": records["strangeness"] | {"usual": usual},
        "classifier": _calibrated(
            records, records["trial"]["heads"], Calibration(**scale)
        ),
    }


def calibrate(records: Records, totals: Totals) -> Records:
    """Take one step of the calibration, and of what is usual among the sites' noise."""
    update, steady = _calibration_step(records, totals)
    update["fit"] |= Stage.CALIBRATION.over_if(steady)
    heads, scale = records["trial"]["heads"], Calibration(**update["calibration"])
    return update | {"classifier": _calibrated(records, heads, scale)}


def _calibration_step(records: Records, totals: Totals) -> tuple[Records, bool]:
    sums, old = totals.sums["calibration"], Calibration(**records["calibration"])
    new = old.improved(sums)
    beliefs = totals.sums["belief"].items()  # the first belief counts as three sites
    fit = {
        key: np.maximum(summed, 0) + 3 * FIRST_BELIEF[key] for key, summed in beliefs
    }
    fit["confusions"] = np.maximum(totals.sums["confusions"]["counts"], 0).astype("f4")
    fit["curvature"] = np.array(sums["curvature"].mean() / new.counts.sum())
    before, after = (
        np.average(RATES, weights=f["rates"]) for f in (records["fit"], fit)
    )
    steady = math.isclose(new.sharpness, old.sharpness, rel_tol=0.01)
    steady &= math.isclose(before, after, abs_tol=0.001)
    return {"fit": records["fit"] | fit, "calibration": vars(new)}, steady


def begin_folds(records: Records, totals: Totals) -> Records:
    """Choose the whitening and penalty, and start each fold's head from ridge's."""
    grams, scaling = Grams(**records["grams"]), Scaling(**records["scaling"])
    labelled = totals.sums["labelled"]
    trained, tested = (scaling.of_sums(labelled[key]) for key in ("trained", "tested"))
    penalty = grams.best_penalty(trained, tested)
    heads = grams.heads(trained, SINGLES, tested, penalty)
    heads *= records["calibration"]["sharpness"] / USUAL_SHARPNESS
    scale = records["calibration"] | {"sharpness": np.array(USUAL_SHARPNESS)}
    stiffness = np.maximum(records["fit"]["curvature"], 0.02 / heads.shape[1])
    penalty *= PENALTY_FACTOR
    if grams.blurred:  # a higher penalty would do too, but it would undo the whitening
        least = least_stiffness(heads.shape[2], float(records["blur"]["sites"]))
        stiffness = np.maximum(stiffness, least / penalty)
    lowers = [
        grams.factor(out, penalty, sums)
        for out, sums in zip(
            [*SINGLES, ()], [*trained, tested.sum(axis=0)], strict=True
        )
    ]
    problem = Problem(np.stack(lowers[:FOLDS]), trained, np.array(stiffness))
    problem = problem.sparing(heads)
    return _posed(records, problem, heads) | {
        "fit": records["fit"] | Stage.FOLDS.over_if(False),
        "calibration": scale,
        "last": {"lowers": lowers[-1][None]},
        "grams": {},
        "pairs": {},
        "classifier": _calibrated(records, scaling.undo(heads), Calibration(**scale)),
    }


def descend_folds(records: Records, totals: Totals) -> Records:
    """Take one step of each fold's head, and of the calibration."""
    update, steady = _calibration_step(records, totals)
    step, settled = _descent_step(records | update, totals)
    update["fit"] |= Stage.FOLDS.over_if(steady and settled)
    return update | step


def begin_final(records: Records, totals: Totals) -> Records:
    """Start the head of all folds from the mean of theirs."""
    folds, scaling = Problem(**records["problem"]), Scaling(**records["scaling"])
    head = folds.unwhitened(records["search"]["head"]).mean(axis=0, keepdims=True)
    sums = scaling.of_sums(
        nudged(totals.sums["labelled"]["sums"], totals.sums["proposed"])
    )
    problem = Problem(records["last"]["lowers"], sums, folds.stiffness)
    return _posed(records, problem, head) | {"last": {}}


def descend(records: Records, totals: Totals) -> Records:
    """Take one step of the final head."""
    step, settled = _descent_step(records, totals)
    if settled:
        step |= {"problem": {}, "search": {}, "tried": {}}
    return step | {"fit": records["fit"] | Stage.ALL.over_if(settled)}


def _posed(records: Records, problem: Problem, heads: Array) -> Records:
    """Set up a descent that begins by trying these heads, which are for scaled inputs.

    Each head's own class counts are set apart as offsets. Otherwise it would speak
    against the very classes that are common in the fold that it never saw.
    """
    counts = np.maximum(problem.sums[..., -1], 0.1)
    plain = Scaling(**records["scaling"]).undo(heads)
    return {
        "problem": vars(problem),
        "search": {},
        "tried": {"head": heads @ problem.lowers},
        "trial": {"heads": plain, "offsets": np.log(counts, dtype="f4")},
    }


def _descent_step(records: Records, totals: Totals) -> tuple[Records, bool]:
    problem, scaling = Problem(**records["problem"]), Scaling(**records["scaling"])
    curvature, predicted = totals.sums["curvature"], totals.sums["predicted"]["sums"]
    point = problem.point(
        records["tried"]["head"], curvature["partition"], scaling.of_sums(predicted)
    )
    earlier = records["search"]
    search = (
        Search(**earlier).having_tried(point) if earlier else Search.starting_at(point)
    )
    head, gain = search.propose(problem, curvature["sums"])
    best, trial = (scaling.undo(problem.unwhitened(h)) for h in (search.head, head))
    return {
        "search": vars(search),
        "tried": {"head": head},
        "trial": records["trial"] | {"heads": trial},
        "classifier": _calibrated(records, best, Calibration(**records["calibration"])),
    }, gain < TOLERANCE


def _calibrated(records: Records, heads: Array, scale: Calibration) -> Arrays:
    """The model if the fit ends here: the heads' mean, with all classes alike."""
    head = scale.sharpness * heads.mean(axis=0)
    head[:, -1] += scale.bias
    return _classifier(records, records["fit"]["classes"], head)


def _classifier(records: Records, classes: Array, head: Array) -> Arrays:
    weight = like_head(records)
    bias = np.full(len(weight), NEVER, "f4")
    weight[classes], bias[classes] = head[:, :-1], head[:, -1]
    return {"head.weight": weight, "head.bias": bias}
