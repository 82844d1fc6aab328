"""FedRNC (Huang et al., AAAI 2026): filter by loss, then relabel by prototypes.

docs/reference/fedrnc.md says how we read the points that the paper leaves open.
"""

from dataclasses import replace

import numpy as np
from pydantic import Field, PositiveInt

from fedrnc import learning
from fedrnc.maths import Array, prototypes
from fedrnc.maths.exemplars import balanced_choice
from fedrnc.maths.mixture import looks_clean
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Positive, Rate
from fedrnc.strategies.interface.method import Denoiser
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.shared.class_means import PROTOTYPES, prototype_template
from fedrnc.strategies.shared.warm_up import warmed_up


class FedRNCOptions(Options):
    filter_epochs: PositiveInt = 6
    """Epochs of Stage 1's throw-away model."""
    filter_lr: Positive = 0.01
    """Its learning rate."""
    warm_up: Rate = 0.5
    """The share of a task's rounds before the relabelling."""
    noisy_share: float = Field(default=0.2, ge=0, le=0.2)
    """The most of `buffer.size` that the noisy buffer takes; at most 0.2."""
    min_samples: PositiveInt = 5
    """On own data, the fewest images behind a prototype that a site sends. It holds
    for the other methods too."""
    loss_filter: bool = True
    """`false` skips Stage 1, as in the paper's row *w/o LF*."""
    prototypes: bool = True
    """`false` skips Stage 2 (*w/o PF*)."""
    task_similarity: bool = True
    """`false` puts each label's own similarity in place of Eq. 8 (*w/o PF-TS*)."""
    reuse_noisy: bool = True
    """`false` never takes a sample back from the noisy buffer (*w/o PF-NR*)."""
    correct_labels: bool = True
    """`false` drops the samples that Stage 2 selects (*w/o PF-LC*)."""


class FedRNC(Denoiser):
    """FedRNC: filters by loss (Stage 1), and relabels by prototypes (Stage 2).

    Stage 1 runs as a site begins a task, and Stage 2 once, after the warm-up.
    """

    spec = Spec(
        name="fedrnc",
        summary="The paper's method: filters by loss, then relabels by prototypes.",
        options=FedRNCOptions,
        sends={"prototypes": "the mean feature of each class, once per task"},
    )
    options: FedRNCOptions

    def denoising(self) -> list[Phase]:
        """Warm up, exchange prototypes, then relabel and train the remaining rounds."""
        rounds = self.settings.train.rounds
        if not self.options.prototypes:
            return [self.learner.training("filtered", rounds)]
        warm_up = int(rounds * self.options.warm_up)
        corrected = self.learner.training("corrected", rounds - warm_up)

        def relabel_then_train(site: Site) -> Reply:
            if site.counters.get("relabelled") != site.task:
                site.counters["relabelled"] = site.task
                relabel_buffers(site, self.options)
            return corrected.step(site)

        return [
            self.learner.training("warm-up", warm_up),
            PROTOTYPES,
            replace(
                corrected,
                step=relabel_then_train,
                receives=(*corrected.receives, "prototypes"),
                expects={**corrected.expects, "prototypes": prototype_template},
            ),
        ]

    def begin_task(self, site: Site, rows: Array) -> None:
        """Set aside the new samples whose losses fall in the high group (Stage 1)."""
        if len(rows) and self.options.loss_filter:
            losses = stage_1_losses(site, rows, self.options)
            site.ledger.doubt(rows[~looks_clean(losses)])
        super().begin_task(site, rows)

    def remember(self, site: Site, size: int) -> Array:
        """Choose the rows that the noisy and the clean buffer keep.

        Both buffers share one budget. The learner gets what the noisy one leaves.
        """
        ours, noisy = self.options, site.ledger.noisy
        of_use = ours.prototypes and ours.reuse_noisy and ours.correct_labels
        quota = int(size * ours.noisy_share) if of_use else 0
        noisy = noisy[balanced_choice(site.ledger.label[noisy], quota, site.rng)]
        return np.append(noisy, super().remember(site, size - len(noisy)))


def stage_1_losses(site: Site, rows: Array, ours: FedRNCOptions) -> Array:
    """Return Eq. 2's losses, under a throw-away model that learns the task alone."""
    model, labels = warmed_up(site, rows, ours.filter_epochs, ours.filter_lr)
    return learning.training.losses(model, site.inputs(rows), labels)


def relabel_buffers(site: Site, ours: FedRNCOptions) -> None:
    """Relabel each buffer by itself (Eq. 6-9), once for each of the site's tasks.

    Samples are grouped by the label they were given, so one that went to a wrong
    class can move on when its own class gets a prototype.
    """
    ledger = site.ledger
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
