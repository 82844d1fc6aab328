"""Two steps of the frozen fit, which also leave what the adapter begins with.

Both owe nothing to the fold that will test the adapter.
"""

import numpy as np

from fedrnc.maths import Records
from fedrnc.maths.blocks import blocks
from fedrnc.maths.discriminant import discriminant
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.fedrnc.adapted.lesson import HELD_OUT
from fedrnc.strategies.fedrnc.sums import at_server, at_site
from fedrnc.strategies.fedrnc.sums.folds import FOLDS
from fedrnc.strategies.fedrnc.sums.inputs import logits_of, shelved
from fedrnc.strategies.fedrnc.sums.mending import scale_of
from fedrnc.strategies.fedrnc.sums.noise import normalized
from fedrnc.strategies.fedrnc.sums.ridge import Scaling
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import Totals

FIRST_LEAD = 2  # in logits, of a class's mean under the first head


def begin_folds(records: Records, totals: Totals, parts: int) -> Records:
    """Also fit a first head, on the class token: the first of a feature's `parts`."""
    scaling, grams = Scaling(**records["scaling"]), records["grams"]["matrices"]
    trained = scaling.of_sums(totals.sums["labelled"]["trained"][HELD_OUT])
    token = np.arange(len(scaling.centre) // parts)
    inputs = np.append(token, -1)
    head = discriminant(grams.sum(axis=0)[np.ix_(inputs, inputs)], trained[:, inputs])
    head = Scaling(scaling.centre[token], scaling.spread[token]).undo(FIRST_LEAD * head)
    first = {"head.weight": head[:, :-1] / parts**0.5, "head.bias": head[:, -1].copy()}
    return at_server.begin_folds(records, totals) | {"first-head": first}


def send_targets(site: Site) -> Reply:
    """Also keep the mended labels, (samples, classes), by each fold's head.

    The samples of that head's own fold get zeros.
    """
    fit, scale = site.stored["fit"], scale_of(site)
    heads, known = site.received["trial"]["heads"], site.received["fit"]["known"]
    soft = np.zeros((FOLDS, *fit["prior"].shape), "f4")
    for part in blocks(len(fit["rows"])):
        logits = logits_of(site.inputs(fit["rows"][part]), heads)
        for fold in range(FOLDS):
            evidence = scale.evidence(logits[:, fold], known[fold], fit["given"][part])
            soft[fold, part] = normalized(fit["prior"][part] * evidence)
    soft[fit["folds"], np.arange(len(fit["rows"]))] = 0
    site.stored["targets"] = {str(fold): shelved(one) for fold, one in enumerate(soft)}
    return at_site.send_targets(site)
