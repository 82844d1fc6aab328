"""FedCorr (Xu et al., CVPR 2022): find noisy sites, learn from the rest, relabel."""

from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.maths import Arrays, Records
from fedrnc.maths.mixture import fit_mixture, is_low, looks_clean
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.sections import Fraction, Rate, Weight
from fedrnc.strategies.interface.method import WEIGHTS, average_weights
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.sampling import Draw, at_random, in_turn
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.one_task.base import (
    OneTask,
    at_all_sites,
    confident,
    global_view,
    losses_of,
    relabel_worst,
    view_of,
)
from fedrnc.strategies.one_task.fedcorr.dimension import mean_dimension

CLEAN_SITE = 0.1  # the highest noise level of a site that takes part in Stage 2
MOST_POINTS = 2000  # behind a site's LID, whose cost grows with their square


class FedCorrOptions(Options):
    iterations: PositiveInt = 5
    """Visits to each site in Stage 1."""
    clean_rounds: Rate = 0.5
    """Stage 2's share of `train.rounds`."""
    proximal: Weight = 5
    """The weight of the squared distance to the global model, times the site's noise
    level."""
    mixup: Weight = 1
    """MixUp's α; 0 turns it off."""
    relabel_share: Fraction = 0.5
    """The share of the flagged samples that Stage 1 may relabel."""
    confidence: Fraction = 0.5
    """The probability at which the global model's label is taken."""


class FedCorr(OneTask):
    """FedCorr: finds the noisy sites, learns from the others, and relabels.

    Stage 1 takes a round per site in each iteration, on top of `train.rounds`.
    """

    spec = Spec(
        name="fedcorr",
        summary="Finds the noisy sites, learns from the others, and relabels.",
        options=FedCorrOptions,
        sends={
            "lid": "one number on the spread of its predictions",
            "level": "its estimated share of wrong labels",
        },
        one_task=True,
        takes_denoiser=False,
        counts_clients=True,
    )
    options: FedCorrOptions

    def phases(self) -> list[Phase]:
        """Visit each site, train on the clean ones, relabel, and train on all."""
        ours, rounds = self.options, self.settings.train.rounds
        assert self.settings.clients
        phases = []
        for iteration in range(1, ours.iterations + 1):
            phases += [
                Phase(
                    f"visit-{iteration}",
                    rounds=self.settings.clients,
                    step=self.visit,
                    sends={**WEIGHTS, "lid": one_number},
                    update=note_dimensions,
                    choose=lambda draw: in_turn(replace(draw, count=1)),
                    optional=True,  # or one absent site would end the run
                ),
                replace(
                    at_all_sites(f"estimate-{iteration}", self.estimate),
                    sends={"level": one_number},
                    update=note_levels,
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
        ours, model = self.options, site.global_model()
        rows = site.ledger.clean
        measured, labels = measurements_of(site), site.ledger.label[rows]
        pull = 2 * ours.proximal * float(measured["level"])
        near = learning.losses.anchored(site.received["weights"], pull, site.device)
        loss = site.fit(model, rows, labels, near, ours.mixup)
        local = view_of(site, model, rows)
        points = site.rng.permutation(np.exp(local))[:MOST_POINTS]
        measured["lids"] = np.append(measured["lids"], mean_dimension(points))
        measured["losses"][rows] += losses_of(local, labels)
        lid = np.array(measured["lids"].mean())
        records = {"weights": learning.models.weights_of(model), "lid": {"value": lid}}
        return Reply(records, Summary(samples=len(rows), loss=loss))

    def estimate(self, site: Site) -> Reply:
        """Estimate the noise and relabel some, at a site in the high LID group."""
        ours, measured, rows = self.options, measurements_of(site), site.ledger.clean
        groups, level = site.received.get("lid-mixture"), 0.0
        visited = len(rows) and len(measured["lids"])
        if groups and visited and not is_low(groups, measured["lids"].mean()[None])[0]:
            flagged = ~looks_clean(measured["losses"][rows])
            level, view = flagged.mean(), global_view(site, rows)
            relabel_worst(
                site, rows, view, flagged, ours.relabel_share, ours.confidence
            )
        measured["level"] = np.array(level)
        return Reply({"level": {"value": measured["level"]}})

    def relabel(self, site: Site) -> Reply:
        """Adopt every confident prediction at a noisy site, after Stage 2."""
        if measurements_of(site)["level"] > CLEAN_SITE:
            rows = site.ledger.clean
            view = global_view(site, rows)
            sure = confident(view, self.options.confidence)
            site.ledger.correct(rows[sure], view[sure].argmax(axis=1))
        return Reply()


def measurements_of(site: Site) -> Arrays:
    """The noise level, the LID at each visit, and the losses summed over them."""
    losses = np.zeros(len(site.ledger.given))
    first = {"level": np.zeros(()), "lids": np.zeros(0), "losses": losses}
    return site.stored.setdefault("fedcorr", first)


def one_number(records: Records) -> Arrays:
    """The template of a record that holds a single value."""
    return {"value": np.zeros(())}


def note_dimensions(records: Records, totals: Totals) -> Records:
    """Average the weights, store each site's LID, and fit two groups to them.

    Sites get the two groups of LIDs, and so learn no other site's verdict.
    """
    new = {reply.site: reply.records["lid"]["value"] for reply in totals.replies}
    lids = records.get("lids", {}) | new
    update = average_weights(records, totals) | {"lids": lids}
    values = np.array([lids[site] for site in sorted(lids) if lids[site] > 0])
    groups = fit_mixture(values) if len(values) > 1 else None
    return update | ({"lid-mixture": groups} if groups else {})


def note_levels(records: Records, totals: Totals) -> Records:
    """Store each site's estimate of its share of wrong labels."""
    sent = totals.replies
    return {"levels": {one.site: one.records["level"]["value"] for one in sent}}


def among_clean_sites(draw: Draw) -> list[str]:
    """Draw Stage 2's sites from those with little noise, if there are any."""
    levels = draw.records.get("levels", {})
    clean = [site for site in draw.sites if levels.get(site, 1) <= CLEAN_SITE]
    return at_random(replace(draw, sites=clean or draw.sites))
