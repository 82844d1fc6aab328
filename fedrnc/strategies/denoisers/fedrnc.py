"""FedRNC (Huang et al., AAAI 2026): filter by loss, then relabel by prototypes.

docs/method.md says how we read the points that the paper leaves open.
"""

from dataclasses import replace

import numpy as np

from fedrnc.learning import training
from fedrnc.maths import Array, prototypes
from fedrnc.maths.exemplars import balanced_choice
from fedrnc.maths.mixture import looks_clean
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.interface.class_means import PROTOTYPES
from fedrnc.strategies.interface.method import Denoiser, Phase
from fedrnc.strategies.interface.site import Site


class FedRNC(Denoiser):
    def denoising(self) -> list[Phase]:
        rounds = self.settings.train.rounds
        if not self.settings.fedrnc.prototypes:
            return [self.learner.training("filtered", rounds)]
        warm_up = int(rounds * self.settings.fedrnc.warm_up)
        corrected = self.learner.training("corrected", rounds - warm_up)

        def relabel_then_train(site: Site) -> Reply:
            if site.memo.get("relabelled") != site.task:
                site.memo["relabelled"] = site.task
                relabel_buffers(site)
            return corrected.step(site)

        return [
            self.learner.training("warm-up", warm_up),
            PROTOTYPES,
            replace(
                corrected,
                step=relabel_then_train,
                receives=(*corrected.receives, "prototypes"),
            ),
        ]

    def begin_task(self, site: Site, rows: Array) -> None:
        if len(rows) and self.settings.fedrnc.loss_filter:
            site.ledger.doubt(rows[~looks_clean(stage_1_losses(site, rows))])
        super().begin_task(site, rows)

    def remember(self, site: Site, size: int) -> Array:
        """Both buffers share one budget. The learner gets what the noisy one leaves."""
        ours, noisy = self.settings.fedrnc, site.ledger.noisy
        of_use = ours.prototypes and ours.reuse_noisy and ours.correct_labels
        quota = int(size * ours.noisy_share) if of_use else 0
        noisy = noisy[balanced_choice(site.ledger.label[noisy], quota, site.rng)]
        return np.append(noisy, super().remember(site, size - len(noisy)))


def stage_1_losses(site: Site, rows: Array) -> Array:
    """Eq. 2, under a throw-away model that learns the task alone."""
    ours = site.settings.fedrnc
    classes, labels = np.unique(site.ledger.given[rows], return_inverse=True)
    model = site.global_model(classes)
    changes = {"epochs": ours.filter_epochs, "lr": ours.filter_lr}
    site.fit(model, rows, labels, training.plain_loss, logit_adjust=False, **changes)
    return training.losses(model, site.inputs(rows), labels)


def relabel_buffers(site: Site) -> None:
    """Eq. 6-9 on each buffer by itself, once for each of the site's tasks so far.

    Samples are grouped by the label they were given, so one that went to a wrong
    class can move on when its own class gets a prototype.
    """
    ledger, ours = site.ledger, site.settings.fedrnc
    model, shared = site.global_model(), site.received["prototypes"]
    for buffer in (ledger.clean, ledger.noisy)[: 1 + ours.reuse_noisy]:
        features = site.features(model, buffer)
        distance = prototypes.distances(features, shared["means"], shared["present"])
        for task in np.unique(ledger.task[buffer]):
            within = ledger.task[buffer] == task
            rows = buffer[within]
            targets = prototypes.relabel(
                distance[within],
                ledger.given[rows],
                ledger.labels_of(task),
                by_task=ours.task_similarity,
            )
            changed = targets != prototypes.UNCHANGED
            if ours.correct_labels:
                ledger.correct(rows[changed], targets[changed])
            else:
                ledger.doubt(rows[changed])
