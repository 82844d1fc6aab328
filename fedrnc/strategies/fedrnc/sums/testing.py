"""What a fit leaves a site to test the model with, although it trained on all."""

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.head import NEVER
from fedrnc.strategies.fedrnc.sums.samples import in_fit
from fedrnc.strategies.interface.site import Site


def out_of_sample(site: Site, rows: Array, probabilities: Array) -> Array:
    """(rows, classes): each sample's probabilities by the head that lacked its fold.

    A sample outside the fit keeps the final model's `probabilities`, unless its group
    is in the fit. It gets NaN then, as does one whose class no other fold has.
    """
    if np.count_nonzero(site.received["classifier"]["head.bias"] != NEVER) == 1:
        return probabilities  # no image has a say in them
    own, count = site.stored["fit"], len(site.ledger.given)
    if len(own.get("seen", ())) != count:  # once for all the blocks that are tested
        groups = site.groups(np.arange(count))
        own["seen"] = np.isin(groups, groups[own["rows"]])
    found = np.where(own["seen"][rows, None], np.nan, probabilities)
    if "evidence" in own:  # the shortest fits have none
        fitted, places = in_fit(site, rows)
        testable = own["testable"][places]
        tested, places = np.flatnonzero(fitted)[testable], places[testable]
        found[tested] = 0
        found[tested[:, None], own["classes"]] = own["evidence"][places]
    return found
