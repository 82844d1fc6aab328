"""FedRNC-plus: verdicts from a posterior that can abstain. See docs/fedrnc-plus.md."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from fedrnc.learning.losses import rehearsal
from fedrnc.maths import Array, posterior
from fedrnc.maths.class_sums import ClassSums, fair_distances, one_hot, whitening
from fedrnc.maths.exemplars import balanced_choice
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.denoisers import pooled_prototypes as pool
from fedrnc.strategies.interface.method import Denoiser, Phase
from fedrnc.strategies.interface.site import Site

REHEARSED = 0.75  # of each batch
MOST_EPOCHS = 4.5  # of rehearsal per task, where a frozen backbone makes it real work


class FedRNCPlus(Denoiser):
    def denoising(self) -> list[Phase]:
        rounds, looks = self.settings.train.rounds, self.settings.fedrnc_plus.looks
        starts = sorted({rounds * look // looks for look in range(looks + 1)})
        phases = []
        for look, (start, end) in enumerate(pairwise(starts), 1):
            phases += [pool.pooling(look), self._training(look, end - start)]
        return phases

    def _training(self, look: int, rounds: int) -> Phase:
        phase = self.learner.training(f"corrected-{look}", rounds)
        weight, train = self.settings.fedrnc_plus.rehearsal, self.settings.train
        most = MOST_EPOCHS / (train.rounds * train.epochs) if self.design.frozen else 1
        share = min(REHEARSED, most)

        def step(site: Site) -> Reply:
            if site.memo.get("judged") != pool.moment(site, look):
                judge_buffers(site, pool.all_but_held(site, look))
                site.memo["judged"] = pool.moment(site, look)
            known, before = pool.pooled(site), site.work
            if weight and known.counts.any():
                site.penalty = rehearsal(known, weight, share, site.rng, site.device)
            reply = phase.step(site)
            if site.penalty and self.design.frozen:  # the head is then the whole model
                site.work += int(share * (site.work - before))
            return reply

        return replace(phase, step=step, receives=(*phase.receives, "prototypes"))

    def remember(self, site: Site, size: int) -> Array:
        ours, waiting = self.settings.fedrnc_plus, site.ledger.noisy
        quota = int(size * ours.noisy_share)
        waiting = waiting[balanced_choice(site.ledger.task[waiting], quota, site.rng)]
        kept = np.append(waiting, super().remember(site, size - len(waiting)))
        if self.design.frozen and ours.keep_sums:  # other features go out of date
            pool.let_go(site, np.setdiff1d(site.ledger.clean, kept))
        return kept

    def judge(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        ledger, beliefs = site.ledger, np.zeros(probabilities.shape)
        tasks, given = ledger.task[rows], ledger.given[rows]
        for task in np.unique(tasks):
            now = tasks == task
            beliefs[now] = posterior.from_probabilities(probabilities[now], given[now])
        suggested, score = super().judge(site, rows, beliefs)
        # The model must name some class. The prototypes have just said that none fits.
        recent = ledger.held[rows] | (tasks == ledger.task[-1])
        waiting = recent & ~ledger.trusted[rows] & (suggested != given)
        return np.where(waiting, NO_CLASS, suggested), score


def judge_buffers(site: Site, others: ClassSums) -> None:
    """A new verdict on every held sample, task by task, from its given label."""
    ledger, ours = site.ledger, site.settings.fedrnc_plus
    rows = np.union1d(ledger.clean, ledger.noisy)
    features, sure = pool.unit_features(site, rows), pool.confirmed(site, rows)
    labels = ledger.label[rows]
    given = np.where(ledger.decided[rows], labels, ledger.given[rows])
    shares = one_hot(given, site.classes) * sure[:, None]
    if ours.whiten:  # by judged samples only, or it would shrink what reveals the noise
        judged = ledger.buffered[rows] | (
            site.memo.get("judged", 0) > pool.moment(site, 0)
        )
        means = (others + ClassSums.of(features, shares)).means
        matrix = whitening((features - means[labels])[judged & ledger.trusted[rows]])
        features, others = features @ matrix, replace(others, sums=others.sums @ matrix)
    distances = fair_distances(features, given, shares, others)
    power = posterior.sharpness(distances[sure], given[sure])

    for task in np.unique(ledger.task[rows]):
        now = ledger.task[rows] == task
        rest = others + ClassSums.of(features[~now], shares[~now])
        beliefs, distances = posterior.from_prototypes(
            features[now], given[now], sure[now], rest, power
        )
        verdict = posterior.decide(beliefs, given[now], ours.confidence)
        if ours.check_groups:
            moved = np.flatnonzero(verdict != given[now])
            unknown = posterior.strangers(
                features[now][moved], distances[moved], beliefs[moved].argmax(axis=1)
            )
            verdict[moved[unknown]] = NO_CLASS
        waits = verdict == NO_CLASS
        if ours.check_ranks:
            waits |= posterior.outranked(distances, given[now], verdict == given[now])
        ledger.correct(rows[now], np.where(waits, given[now], verdict))
        ledger.doubt(rows[now][waits])
