"""FedRNC (Huang et al., AAAI 2026): filter by loss, then relabel by prototypes.

docs/method.md says how we read the points that the paper leaves open.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fedrnc.learning import training
from fedrnc.maths import Array, Arrays, Records, prototypes
from fedrnc.maths.exemplars import balanced_choice
from fedrnc.maths.mixture import looks_clean
from fedrnc.protocol import Reply
from fedrnc.sites.site import Site
from fedrnc.strategies.method import Denoiser, Phase


class FedRNC(Denoiser):
    def phases(self) -> list[Phase]:
        rounds = self.settings.train.rounds
        warm_up = int(rounds * self.settings.fedrnc.warm_up)
        corrected = self.learner.training("corrected", rounds - warm_up)

        def relabel_then_train(site: Site) -> Reply:
            if site.memo.get("relabelled") != site.task:
                site.memo["relabelled"] = site.task
                relabel_buffers(site)
            return corrected.step(site)

        return [
            self.learner.training("warm-up", warm_up),
            Phase(
                "prototypes",
                rounds=1,
                step=send_prototypes,
                sends={"prototypes": prototype_form},
                combine=average_prototypes,
            ),
            replace(
                corrected,
                step=relabel_then_train,
                receives=(*corrected.receives, "prototypes"),
            ),
        ]

    def begin_task(self, site: Site, rows: Array) -> None:
        """Stage 1: a throw-away model learns the task alone; high losses are noisy."""
        if len(rows) == 0:
            return
        ours = self.settings.fedrnc
        classes, labels = np.unique(site.ledger.given[rows], return_inverse=True)
        model = site.global_model(classes)
        site.fit(
            model,
            rows,
            labels,
            epochs=ours.filter_epochs,
            lr=ours.filter_lr,
            logit_adjust=False,
        )
        losses = training.losses(model, site.images(rows), labels)
        site.ledger.doubt(rows[~looks_clean(losses)])
        self.learner.begin_task(site, rows)

    def remember(self, site: Site, size: int) -> Array:
        """Both buffers share one budget. The learner gets what the noisy one leaves."""
        noisy = site.ledger.noisy
        quota = int(size * self.settings.fedrnc.noisy_share)
        noisy = noisy[balanced_choice(site.ledger.label[noisy], quota, site.rng)]
        return np.append(noisy, self.learner.remember(site, size - len(noisy)))


def prototype_form(kept: Records) -> Arrays:
    head = kept["weights"]["head.weight"]
    return {"means": np.zeros_like(head), "present": np.zeros(len(head), bool)}


def send_prototypes(site: Site) -> Reply:
    """Eq. 3-4, over the clean buffer."""
    rows = site.ledger.clean
    if site.private:  # the mean of very few images would describe those images
        labels = site.ledger.label[rows]
        rows = rows[np.bincount(labels)[labels] >= site.settings.fedrnc.min_samples]
    features = training.features(site.global_model(), site.images(rows))
    labels = site.ledger.label[rows]
    means, present = prototypes.local_prototypes(features, labels, site.classes)
    return Reply({"prototypes": {"means": means, "present": present}})


def average_prototypes(kept: Records, replies: Iterable[Reply]) -> Records:
    """Eq. 5."""
    sent = (reply.records["prototypes"] for reply in replies)
    means, present = prototypes.global_prototypes(
        ((one["means"], one["present"]) for one in sent),
        kept["weights"]["head.weight"].shape,
    )
    return {"prototypes": {"means": means, "present": present}}


def relabel_buffers(site: Site) -> None:
    """Eq. 6-9 on each buffer by itself, once for each of the site's tasks so far.

    Samples are grouped by the label they were given, so one that went to a wrong
    class can move on when its own class gets a prototype.
    """
    ledger, model, shared = (
        site.ledger,
        site.global_model(),
        site.received["prototypes"],
    )
    for buffer in (ledger.clean, ledger.noisy):
        features = training.features(model, site.images(buffer))
        distance = prototypes.distances(features, shared["means"], shared["present"])
        for task in np.unique(ledger.task[buffer]):
            ours = ledger.task[buffer] == task
            rows = buffer[ours]
            targets = prototypes.relabel(
                distance[ours], ledger.given[rows], ledger.labels_of(task)
            )
            changed = targets != prototypes.UNCHANGED
            ledger.correct(rows[changed], targets[changed])
