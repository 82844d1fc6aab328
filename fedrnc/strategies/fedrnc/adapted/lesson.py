"""Which images taught the adapter, and whether it may serve another fit.

The record `lesson` outlasts a fit. At the server it holds the adapter, a mark that
tells it from any other, and how many images had a say in it. At a site it holds that
mark, a key for each of those images, and the adapted features.
"""

import hashlib

import numpy as np

from fedrnc.maths import Array, Arrays
from fedrnc.maths.blocks import blocks, stacked
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.fedrnc.sums import sums
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import Totals

HELD_OUT = 0  # the fold that a new adapter never sees
COUNTS = {"lesson": sums.small(held="", taught="", new="")}


def keys_of(site: Site, rows: Array) -> Array:
    """A number for each row's feature, (rows,), which it keeps under any name."""

    def of(part: slice) -> Array:
        digests = (
            hashlib.sha256(one.data).digest()[:8] for one in site.inputs(rows[part])
        )
        return np.frombuffer(b"".join(digests), np.int64)

    return stacked(of, blocks(len(rows)))


def send_counts(site: Site) -> Reply:
    """Count the adapter's images that are still here, and those that are new to it.

    An image is also new once a person has decided on it.
    """
    mark = site.received.get("lesson", {}).get("mark", np.zeros(1, np.int64))
    if not np.array_equal(site.stored.get("lesson", {}).get("mark", ()), mark):
        begin(site, mark, site.ledger.clean[:0], np.zeros(0, bool))
    own, rows = site.stored["lesson"], site.stored["fit"]["rows"]
    keys = keys_of(site, np.arange(len(site.ledger.given)))
    known = np.isin(keys[rows], own["taught"])
    known &= np.isin(keys[rows], own["decided"]) == site.ledger.decided[rows]
    counts = {
        "held": np.isin(own["keys"], keys).sum(),
        "taught": known.sum(),
        "new": (~known).sum(),
    }
    return Reply({"lesson": {k: np.array(n, "f8") for k, n in counts.items()}})


def begin(site: Site, mark: Array, rows: Array, taught: Array) -> None:
    """Note that all these rows have a say in an adapter, which sees the `taught`."""
    keys = keys_of(site, rows)
    site.stored["lesson"] = {
        "mark": mark,
        "keys": keys,
        "taught": keys[taught],
        "decided": keys[site.ledger.decided[rows]],
    }


def reason_to_adapt(lesson: Arrays, totals: Totals) -> str | None:
    """Say why the last adapter will not do, or None if it will."""
    counts = totals.sums["lesson"]
    if "images" not in lesson:
        return "there is no adapter yet"
    if counts["held"] < lesson["images"] - 0.5:
        return "files have been deleted, or a site is missing"
    if counts["new"] > counts["taught"]:
        return "most images are new to the last adapter"
    return None


def taught_rows(site: Site) -> Array:
    """Mark the rows, (all rows,), that the adapter saw, and those of their groups."""
    fit, everything = site.stored["fit"], np.arange(len(site.ledger.given))
    seen = np.isin(keys_of(site, everything), site.stored["lesson"]["taught"])
    seen[fit["rows"]] = _spread(seen[fit["rows"]], fit["kin"])
    return _spread(seen, site.groups(everything))


def _spread(marked: Array, groups: Array) -> Array:
    return np.isin(groups, groups[marked])
