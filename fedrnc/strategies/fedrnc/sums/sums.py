"""The shapes of the records that a site receives, and of the sums that it sends."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fedrnc.maths import Arrays, Records
from fedrnc.settings.architecture import FEATURE_LENGTH
from fedrnc.strategies.fedrnc.sums.blur import slack
from fedrnc.strategies.fedrnc.sums.calibration import SHARPNESSES
from fedrnc.strategies.fedrnc.sums.folds import FOLDS, PAIRS
from fedrnc.strategies.fedrnc.sums.noise import BLENDS, RATES
from fedrnc.strategies.interface.records import like_head
from fedrnc.strategies.interface.sums import Sum, Template

INPUT = math.hypot(FEATURE_LENGTH, 1)  # the length of a feature with a 1 appended
EVERY_HEAD = math.sqrt(FOLDS)  # a sample is in at most one sum for each


def _zeros(shapes: dict[str, str], dtype: str, records: Records) -> Arrays:
    everything, width = like_head(records).shape
    classes = records.get("fit", {}).get("classes", np.zeros(0)).size
    sizes = {
        "all": everything,
        "classes": min(classes, everything),
        "directions": min(max(classes - 1, 0), width),
        "heads": len(records.get("trial", {}).get("heads", ())),
        "folds": FOLDS,
        "pairs": len(PAIRS),
        "width": width,
        "inputs": width + 1,
        "triangle": (width + 1) * (width + 2) // 2,
        "sharpnesses": len(SHARPNESSES),
        "blends": len(BLENDS),
        "rates": len(RATES),
        "clusters": records.get("centres", {}).get("sizes", np.zeros(0)).size,
        "moves": records.get("usual", {}).get("moves", np.zeros(0)).size,
    }
    return {
        key: np.zeros([sizes[a] if a in sizes else int(a) for a in axes.split()], dtype)
        for key, axes in shapes.items()
    }


def bounded(bound: float, **shapes: str) -> Sum:
    """Declare a sum of large arrays, to whose length a sample adds at most `bound`."""
    return Sum(partial(_zeros, shapes, "f4"), bound=bound)


def small(**shapes: str) -> Sum:
    return Sum(partial(_zeros, shapes, "f8"))


def shaped(**shapes: str) -> Template:
    """Declare a record that a site receives."""
    return partial(_zeros, shapes, "f4")


def expected(heads: int) -> dict[str, Template]:
    """Declare all that a site may receive in a round that tries so many heads."""
    shapes = {
        "fit": {
            **dict.fromkeys(("over", "chosen", "curvature"), ""),
            "classes": "classes",
            "confusions": "classes classes",
            "known": "folds classes",
            "usual": "2 2",
            "blends": "blends",
            "rates": "rates",
        },
        "calibration": {"sharpness": "", "bias": "classes", "counts": "classes"},
        "trial": {"heads": f"{heads} classes inputs", "offsets": f"{heads} classes"},
        "pairs": {"heads": "pairs classes inputs", "known": "pairs classes"},
        "strangeness": {
            "centre": "width",
            "basis": "width directions",
            "between": "directions",
            "means": "classes width",
            "usual": "2 2",
        },
    }
    return {name: shaped(**axes) for name, axes in shapes.items()}


def blurred(sends: dict[str, Sum], width: int) -> dict[str, Sum]:
    """Declare the same records with room for their noise, and with one Gram matrix."""
    if "gram" in sends:
        sends = sends | {"gram": bounded(INPUT**2, triangles="1 triangle")}
    noisy = {*sends} & {"gram", "labelled", "proposed", "predicted", "clusters"}
    return sends | {name: replace(sends[name], blur=slack(width)) for name in noisy}


MOMENTS = {
    "gram": bounded(INPUT**2, triangles="folds triangle"),
    "labelled": bounded(INPUT, sums="folds all inputs"),
}
RELIABILITY = {
    "reliability": small(
        sites="",
        likelihoods="sharpnesses",
        signal="2 sharpnesses",
        noise="2 sharpnesses",
    ),
    "strangeness": small(sums="3 2"),
}
NOISE = {
    "confusions": bounded(1, counts="classes classes"),
    "calibration": small(
        sharpness="3", counts="classes", predicted="classes", curvature="classes"
    ),
    "belief": small(blends="blends", rates="rates"),
}
FOLD_TARGETS = {
    "labelled": bounded(
        INPUT * EVERY_HEAD,
        trained="folds classes inputs",
        tested="folds classes inputs",
    )
}
TARGETS = {
    "labelled": bounded(INPUT, sums="1 classes inputs"),
    "proposed": bounded(2 * INPUT, sums="classes inputs", images=""),
}
GRADIENT = {
    "predicted": bounded(INPUT * EVERY_HEAD, sums="heads classes inputs"),
    "curvature": small(sums="heads classes", partition="heads"),
}
