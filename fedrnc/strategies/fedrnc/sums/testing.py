"""What a fit leaves a site to test the model with, although it trained on all."""

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.head import NEVER
from fedrnc.strategies.interface.site import Site


def out_of_sample(site: Site, rows: Array, probabilities: Array) -> Array:
    """(rows, classes): each sample's probabilities by the head that lacked its fold.

    A sample outside the fit keeps the final model's `probabilities`, unless its group
    is in the fit. It gets NaN then, as does one whose class no other fold has.
    """
    if np.count_nonzero(site.received["classifier"]["head.bias"] != NEVER) == 1:
        return probabilities  # no image has a say in them
    own, groups = site.stored["fit"], site.groups(np.arange(len(site.ledger.given)))
    seen = np.isin(groups[rows], groups[own["rows"]])
    found = np.where(seen[:, None], np.nan, probabilities)
    if "evidence" in own:  # the shortest fits have none
        tested = np.flatnonzero(np.isin(rows, own["rows"][own["testable"]]))
        places = np.searchsorted(own["rows"], rows[tested])
        found[tested] = 0
        found[tested[:, None], own["classes"]] = own["evidence"][places]
    return found
