"""FedCorr (Xu et al., CVPR 2022): find noisy sites, learn from the rest, relabel."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import scipy

from fedrnc.learning.losses import anchored
from fedrnc.learning.models import weights_of
from fedrnc.maths import Arrays, Records
from fedrnc.maths.dimension import mean_dimension
from fedrnc.maths.mixture import fit_mixture, is_low, looks_clean
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.interface.method import Phase
from fedrnc.strategies.interface.sampling import Draw, at_random, in_turn
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.one_task.static import (
    Static,
    at_all_sites,
    average_and_list,
    confident,
    global_view,
    losses_of,
    relabel_worst,
)

CLEAN_SITE = 0.1  # the highest noise level of a site that takes part in Stage 2
MOST_POINTS = 2000  # behind a site's LID, whose cost grows with their square


class FedCorr(Static):
    def phases(self) -> list[Phase]:
        ours, rounds = self.settings.fedcorr, self.settings.train.rounds
        assert self.settings.clients
        phases = []
        for iteration in range(1, ours.iterations + 1):
            phases += [
                Phase(
                    f"visit-{iteration}",
                    rounds=self.settings.clients,
                    step=self.visit,
                    sends={"weights": lambda kept: kept["weights"], "lid": one_number},
                    combine=note_dimensions,
                    choose=lambda draw: in_turn(replace(draw, count=1)),
                    optional=True,  # or one absent site would end the run
                ),
                replace(
                    at_all_sites(f"estimate-{iteration}", self.estimate),
                    sends={"level": one_number},
                    combine=note_levels,
                    receives=("lid-mixture",),
                ),
            ]
        tuning = int(rounds * ours.clean_rounds)
        return [
            *phases,
            replace(self.training("clean-sites", tuning), choose=among_clean_sites),
            at_all_sites("relabel", self.relabel),
            self.training("corrected", rounds - tuning),
        ]

    def visit(self, site: Site) -> Reply:
        """Stage 1: train with MixUp, held back by the site's noise level, and probe."""
        ours, model = self.settings.fedcorr, site.global_model()
        rows = site.ledger.clean
        notes, labels = notes_of(site), site.ledger.label[rows]
        pull = 2 * ours.proximal * float(notes["level"])
        near = anchored(site.received["weights"], pull, site.device)
        loss = site.fit(model, rows, labels, near, ours.mixup)
        local = scipy.special.log_softmax(site.logits(model, rows), axis=1)
        points = site.rng.permutation(np.exp(local))[:MOST_POINTS]
        notes["lids"] = np.append(notes["lids"], mean_dimension(points))
        notes["losses"][rows] += losses_of(local, labels)
        lid = np.array(notes["lids"].mean())
        records = {"weights": weights_of(model), "lid": {"value": lid}}
        return Reply(records, Summary(samples=len(rows), loss=loss))

    def estimate(self, site: Site) -> Reply:
        """A site in the group of high LIDs estimates its noise, and relabels some."""
        ours, notes, rows = self.settings.fedcorr, notes_of(site), site.ledger.clean
        groups, level = site.received.get("lid-mixture"), 0.0
        visited = len(rows) and len(notes["lids"])
        if groups and visited and not is_low(groups, notes["lids"].mean()[None])[0]:
            flagged = ~looks_clean(notes["losses"][rows])
            level, view = flagged.mean(), global_view(site, rows)
            relabel_worst(
                site, rows, view, flagged, ours.relabel_share, ours.confidence
            )
        notes["level"] = np.array(level)
        return Reply({"level": {"value": notes["level"]}})

    def relabel(self, site: Site) -> Reply:
        """After Stage 2, noisy sites adopt every confident prediction."""
        if notes_of(site)["level"] > CLEAN_SITE:
            rows = site.ledger.clean
            view = global_view(site, rows)
            sure = confident(view, self.settings.fedcorr.confidence)
            site.ledger.correct(rows[sure], view[sure].argmax(axis=1))
        return Reply()


def notes_of(site: Site) -> Arrays:
    """The noise level, the LID at each visit, and the losses summed over them."""
    losses = np.zeros(len(site.ledger.given))
    first = {"level": np.zeros(()), "lids": np.zeros(0), "losses": losses}
    return site.stored.setdefault("fedcorr", first)


def one_number(kept: Records) -> Arrays:
    return {"value": np.zeros(())}


def note_dimensions(kept: Records, replies: Iterable[Reply]) -> Records:
    """Sites get the two groups of LIDs, and so learn no other site's verdict."""
    records, rest = average_and_list(kept, replies)
    new = {reply.site: reply.records["lid"]["value"] for reply in rest}
    lids = records["lids"] = kept.get("lids", {}) | new
    values = np.array([lids[site] for site in sorted(lids) if lids[site] > 0])
    groups = fit_mixture(values) if len(values) > 1 else None
    return records | ({"lid-mixture": groups} if groups else {})


def note_levels(kept: Records, replies: Iterable[Reply]) -> Records:
    return {"levels": {one.site: one.records["level"]["value"] for one in replies}}


def among_clean_sites(draw: Draw) -> list[str]:
    levels = draw.kept.get("levels", {})
    clean = [site for site in draw.sites if levels.get(site, 1) <= CLEAN_SITE]
    return at_random(replace(draw, sites=clean or draw.sites))
