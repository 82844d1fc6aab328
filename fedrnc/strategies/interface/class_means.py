"""Class prototypes on the wire: each site's mean features up, and their means kept."""

from collections.abc import Iterable

import numpy as np

from fedrnc.maths import Array, Arrays, Records, prototypes
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.interface.method import Phase
from fedrnc.strategies.interface.site import Site


def prototype_form(kept: Records) -> Arrays:
    head = kept["weights"]["head.weight"]
    return {"means": np.zeros_like(head), "present": np.zeros(len(head), bool)}


def least_samples(site: Site) -> int:
    """On own data, the mean of very few images would describe those images."""
    return site.settings.fedrnc.min_samples if site.private else 1


def shareable(site: Site, rows: Array) -> Array:
    labels = site.ledger.label[rows]
    return rows[np.bincount(labels)[labels] >= least_samples(site)]


def prototype_reply(site: Site, rows: Array, features: Array) -> Reply:
    labels = site.ledger.label[rows]
    means, present = prototypes.local_prototypes(features, labels, site.classes)
    return Reply({"prototypes": {"means": means, "present": present}})


def send_prototypes(site: Site) -> Reply:
    """FedRNC's Eq. 3-4, over the clean buffer."""
    rows = shareable(site, site.ledger.clean)
    return prototype_reply(site, rows, site.features(site.global_model(), rows))


def average_prototypes(kept: Records, replies: Iterable[Reply]) -> Records:
    """FedRNC's Eq. 5."""
    sent = (reply.records["prototypes"] for reply in replies)
    means, present = prototypes.global_prototypes(
        ((one["means"], one["present"]) for one in sent),
        kept["weights"]["head.weight"].shape,
    )
    return {"prototypes": {"means": means, "present": present}}


PROTOTYPES = Phase(
    "prototypes",
    rounds=1,
    step=send_prototypes,
    sends={"prototypes": prototype_form},
    combine=average_prototypes,
)
