"""FedRNC-plus: verdicts from a posterior that can abstain."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from pydantic import Field, PositiveInt

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.maths.class_sums import ClassSums, distances_by_owner, one_hot, whitening
from fedrnc.maths.exemplars import balanced_choice
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Fraction, Weight
from fedrnc.strategies.fedrnc.plus import pooled_prototypes as pool
from fedrnc.strategies.fedrnc.plus import posterior
from fedrnc.strategies.interface.method import Denoiser
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec

REHEARSED = 0.75  # of each batch
MOST_EPOCHS = 4.5  # of rehearsal per task, where a frozen backbone makes it real work


class FedRNCPlusOptions(Options):
    looks: PositiveInt = 3
    """Exchanges of prototypes per task, each followed by new verdicts."""
    confidence: Fraction = 0.9
    """The posterior at which another class replaces a label."""
    noisy_share: float = Field(default=0.2, ge=0, le=0.2)
    """The most of `buffer.size` that waiting samples take; at most 0.2."""
    rehearsal: Weight = 4
    """The weight of the rehearsal term; 0 turns it off."""
    check_groups: bool = True
    """`false` also relabels a group that resembles itself more than its new class."""
    check_ranks: bool = True
    """`false` never sets a label aside for being far from the nearest classes."""
    whiten: bool = True
    """`false` measures distances in the features as they are."""
    keep_sums: bool = True
    """`false` forgets the frozen features of samples that leave the buffers."""


class FedRNCPlus(Denoiser):
    """FedRNC-plus: judges labels by a posterior that can abstain.

    Each look judges the held samples anew, so a correction can be undone.
    """

    spec = Spec(
        name="fedrnc-plus",
        summary="Verdicts from a posterior that can abstain, and rehearsal.",
        options=FedRNCPlusOptions,
        sends={"prototypes": "the mean feature and the count of each class"},
    )
    options: FedRNCPlusOptions

    def denoising(self) -> list[Phase]:
        """Divide the rounds among the looks. Each begins by pooling the prototypes."""
        rounds, looks = self.settings.train.rounds, self.options.looks
        starts = sorted({rounds * look // looks for look in range(looks + 1)})
        phases = []
        for look, (start, end) in enumerate(pairwise(starts), 1):
            phases += [pool.pooling(look, looks), self._training(look, start, end)]
        return phases

    def _training(self, look: int, start: int, end: int) -> Phase:
        phase = self.learner.training(f"corrected-{look}", end - start)
        train = self.settings.train
        most = (
            MOST_EPOCHS / (train.rounds * train.epochs)
            if self.architecture.frozen
            else 1
        )
        share = min(REHEARSED, most)

        def step(site: Site) -> Reply:
            number = pool.look_number(site, look, self.options.looks)
            if site.counters.get("judged") != number:
                judge_buffers(site, pool.all_but_held(site, number), self.options)
                site.counters["judged"] = number
            # The learner's own draws, so that only our changes make a difference.
            site.seed(site.task, "train", start + site.round)
            # Slow down at the end, or the last few batches would decide the model.
            pace = 1 - site.round / phase.rounds if end == train.rounds else 1
            paced = train.model_copy(update={"lr": pace * train.lr})
            site.settings = self.settings.model_copy(update={"train": paced})
            known, before = pool.pooled(site), site.work
            if weight := self.options.rehearsal * shortfall(site, known):
                site.penalty = learning.losses.rehearsal(
                    known, weight, share, site.rng, site.device
                )
            reply = phase.step(site)
            if (
                site.penalty and self.architecture.frozen
            ):  # the head is then the whole model
                site.work += int(share * (site.work - before))
            return reply

        return replace(phase, step=step, receives=(*phase.receives, "prototypes"))

    def remember(self, site: Site, size: int) -> Array:
        """Keep some waiting samples, evenly by task. The learner fills the rest."""
        ours, waiting = self.options, site.ledger.noisy
        quota = int(size * ours.noisy_share)
        waiting = waiting[balanced_choice(site.ledger.task[waiting], quota, site.rng)]
        chosen = np.append(waiting, super().remember(site, size - len(waiting)))
        if self.architecture.frozen and ours.keep_sums:  # other features go out of date
            pool.let_go(site, np.setdiff1d(site.ledger.clean, chosen))
        return chosen

    def judge(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        """Judge by each task's posterior, and name no class for a waiting sample."""
        ledger = site.ledger
        tasks, given = ledger.task[rows], ledger.given[rows]
        beliefs = posterior.from_probabilities(probabilities, given, tasks)
        suggested = posterior.decide(beliefs, given, self.options.confidence)
        # A correction that is still being trained on must come before a person.
        in_use = ledger.held[rows] & (ledger.label[rows] != given)
        suggested = np.where(in_use, ledger.label[rows], suggested)
        score = 1 - beliefs[np.arange(len(rows)), given]
        # The model must name some class. The prototypes have just said that none fits.
        recent = ledger.held[rows] | (tasks == ledger.task[-1])
        waiting = recent & ~ledger.trusted[rows] & (suggested != given)
        return np.where(waiting, NO_CLASS, suggested), score


def shortfall(site: Site, known: ClassSums) -> float:
    """How far the site's training is from covering the known classes evenly: 0 to 1."""
    labels = site.ledger.label[site.ledger.clean]
    counts = np.bincount(labels, minlength=site.classes)[known.counts > 0]
    if site.settings.train.logit_adjust:  # it evens out the classes that the site has
        counts = np.sign(counts)
    if not counts.any():
        return 0
    return float(np.abs(counts / counts.sum() - 1 / len(counts)).sum() / 2)


def judge_buffers(site: Site, others: ClassSums, ours: FedRNCPlusOptions) -> None:
    """Judge every held sample anew, from its given label."""
    ledger = site.ledger
    rows = np.union1d(ledger.clean, ledger.noisy)
    if len(rows) == 0:
        return
    units, sure = pool.unit_features(site, rows), pool.confirmed(site, rows)
    labels, tasks = ledger.label[rows], ledger.task[rows]
    given = np.where(ledger.decided[rows], labels, ledger.given[rows])
    own = one_hot(given, site.classes)

    # Whiten by judged samples only, or it would shrink what reveals the noise.
    looked = site.counters.get("judged", 0) > pool.look_number(site, 0, ours.looks)
    used = (ledger.buffered[rows] | looked) & ledger.trusted[rows] & ours.whiten
    means = (others + ClassSums.of(units, own * sure[:, None])).means
    matrix, rebates = whitening((units - means[labels]) * used[:, None])
    features, theirs = units @ matrix, replace(others, sums=others.sums @ matrix)

    owners = site.owners(rows)
    beliefs = posterior.from_prototypes(
        features, rebates, given, tasks, sure, theirs, owners
    )
    verdict = posterior.decide(beliefs, given, ours.confidence)
    distances = distances_by_owner(features, given, beliefs * own, theirs, owners)
    known = theirs + ClassSums.of(features, beliefs * own)
    for task in np.unique(tasks):
        moved = np.flatnonzero((tasks == task) & (verdict != given))
        if ours.check_groups:
            leaning = beliefs[moved].argmax(axis=1)
            unknown = posterior.strangers(features[moved], leaning, known)
            verdict[moved[unknown]] = NO_CLASS
        kept = np.flatnonzero((tasks == task) & (verdict == given))
        if ours.check_ranks and posterior.mostly_wrong(
            units[kept], given[kept], others
        ):
            verdict[kept[posterior.outranked(distances[kept], given[kept])]] = NO_CLASS
    ledger.enter(rows, verdict)
