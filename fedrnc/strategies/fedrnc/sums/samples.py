"""Which of a site's samples a fit takes, under which labels, and with which blur."""

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.fedrnc.sums.blur import Blur
from fedrnc.strategies.fedrnc.sums.folds import near_copies
from fedrnc.strategies.fedrnc.sums.inputs import features_of, shelved
from fedrnc.strategies.interface.site import MEMO, Site
from fedrnc.strategies.shared.class_means import shareable


def names_of(site: Site, rows: Array) -> Array:
    """For each of `rows`, the name that it has from its cluster, or NO_CLASS."""
    names = np.full(len(site.ledger.given), NO_CLASS)
    if named := site.stored.get("named"):
        names[named["rows"]] = named["names"]
    found: Array = names[rows]
    return found


def in_fit(site: Site, rows: Array) -> tuple[Array, Array]:
    """Mark those of `rows` that the fit has, and find their places in it."""
    ours = site.stored["fit"]["rows"]
    places = np.searchsorted(ours, rows)
    fitted = places < np.searchsorted(ours, rows, side="right")
    return fitted, places[fitted]


def restore_labels(site: Site) -> None:
    """Undo the last fit's verdicts. A cluster's name stands in for the given label."""
    ledger, rows = site.ledger, np.flatnonzero(~site.ledger.held_out)
    names = names_of(site, rows)
    ledger.correct(rows, np.where(names == NO_CLASS, ledger.given[rows], names))


def rows_to_fit(site: Site) -> Array:
    """The rows that nobody has excluded, of the classes that have enough of them."""
    return shareable(site, np.flatnonzero(site.ledger.trusted & ~site.ledger.held_out))


def copies_among(site: Site, rows: Array, labels: Array) -> tuple[Array, Array]:
    """Find the `near_copies`, unless the last fit has for the same rows and labels."""
    asked = np.stack([rows, labels, site.groups(rows)])
    memo = site.stored.get(MEMO, {})
    if not ("asked" in memo and np.array_equal(memo["asked"][:], asked)):
        found = np.stack(near_copies(features_of(site, rows), *asked[1:]))
        memo = site.stored[MEMO] = {"asked": shelved(asked), "found": shelved(found)}
    copies, groups = np.array(memo["found"][:])
    return copies, groups


def blur_of(site: Site, rows: Array) -> Blur | None:
    """The noise on the sums over these rows. Even a confirmed label changes it."""
    if not site.settings.privacy.blur:
        return None
    ledger, decided = site.ledger, rows[site.ledger.decided[rows]]
    pairs = zip(ledger.given[decided].tolist(), site.inputs(decided), strict=True)
    decisions = b"".join(sorted(b" %d %b" % (given, x.data) for given, x in pairs))
    features = features_of(site, rows)
    return Blur.of(site.secret + decisions, features, ledger.label[rows], site.classes)
