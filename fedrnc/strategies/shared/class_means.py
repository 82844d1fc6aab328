"""Class prototypes on the wire: each site's mean features up, and their mean down."""

import numpy as np

from fedrnc.maths import Array, Arrays, Records, prototypes
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.records import like_head
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import Sum, Totals


def prototype_template(records: Records) -> Arrays:
    """The means, (classes, features), and which of them are `present`, (classes,)."""
    means = like_head(records)
    return {"means": means, "present": np.zeros(len(means), bool)}


def least_samples(site: Site) -> int:
    """Return the fewest samples that a prototype may rest on.

    On own data, the mean of very few images would describe those images.
    """
    return site.settings.min_samples if site.own_data else 1


def shareable(site: Site, rows: Array) -> Array:
    """Those of the rows whose class has enough of them for a prototype.

    `rows` is (rows,), and the result is (at most rows,), in the same order.
    """
    labels = site.ledger.label[rows]
    return rows[np.bincount(labels)[labels] >= least_samples(site)]


def prototype_reply(site: Site, rows: Array, features: Array) -> Reply:
    """Reply with the mean of `features`, (rows, features), under each label.

    `rows` is (rows,). The record `prototypes` holds `means`, (classes, features), and
    which of them are `present`, (classes,).
    """
    labels = site.ledger.label[rows]
    means, present = prototypes.local_prototypes(features, labels, site.classes)
    return Reply({"prototypes": {"means": means, "present": present}})


def send_prototypes(site: Site) -> Reply:
    """Send the prototypes of the clean buffer (FedRNC's Eq. 3-4).

    The record `prototypes` holds `means`, (classes, features), and `present`,
    (classes,).
    """
    rows = shareable(site, site.ledger.clean)
    return prototype_reply(site, rows, site.features(site.global_model(), rows))


def average_prototypes(records: Records, totals: Totals) -> Records:
    """FedRNC's Eq. 5: each class's plain mean over the sites that have it.

    The total and the new record `prototypes` both hold `means`, (classes, features),
    and `present`, (classes,). That is a count in the one, and a mask in the other.
    """
    total = totals.sums["prototypes"]
    means, present = prototypes.global_prototypes(total["means"], total["present"])
    return {"prototypes": {"means": means, "present": present}}


PROTOTYPES = Phase(
    "prototypes",
    rounds=1,
    step=send_prototypes,
    sends={"prototypes": Sum(prototype_template)},
    update=average_prototypes,
)
