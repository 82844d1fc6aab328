"""FedRN (Kim et al., CIKM 2022): other sites' models help a site pick samples."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy
from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.base.seeding import generator
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.averaging import weighted_mean
from fedrnc.maths.mixture import chance_of_clean
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Fraction, Share
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.records import weights_in
from fedrnc.strategies.interface.sampling import in_turn
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.one_task.base import OneTask, afresh, losses_of, view_of


class FedRNOptions(Options):
    warm_up: Share = 0.2
    """The share of the rounds before samples are picked."""
    neighbours: PositiveInt = 2
    """k, the number of other sites' models that a site gets."""
    expertise: Fraction = 0.5
    """The part of a site's accuracy in its score. The rest is for being alike."""


class FedRN(OneTask):
    """FedRN: picks samples with the models of reliable and similar sites.

    The server keeps the latest model of every site, stacked along a first axis.
    """

    spec = Spec(
        name="fedrn",
        summary="Picks samples with the models of reliable and similar sites.",
        options=FedRNOptions,
        sends={
            "profile": "its training accuracy, and its prediction for an image of "
            "random pixels. **Its own model is passed on to other sites**"
        },
        shares_models=True,
        one_task=True,
        takes_denoiser=False,
    )
    options: FedRNOptions

    def phases(self) -> list[Phase]:
        """Warm up, and then train on the picked samples.

        In the warm-up the sites take turns, so that the server gets to know them.
        """
        first, rest = self.divided(self.options.warm_up)
        sends = {"weights": weights_in, "profile": like_profile}
        picked = Phase("picked", rest, self.train, sends, update=keep_models)
        return [
            replace(picked, name="warm-up", rounds=first, choose=in_turn),
            replace(picked, addressed=self.neighbours_of),
        ]

    def neighbours_of(self, records: Records, site: str) -> Records:
        """The best-scoring other models, and the scores of the site's own and those."""
        if "places" not in records:
            return {}
        ours, profiles, places = self.options, records["profiles"], records["places"]
        own = places.get(site)
        alike = np.zeros(len(profiles["accuracy"]))
        if own is not None:
            outputs = profiles["output"].clip(0, 1)
            unit = outputs / np.linalg.norm(outputs, axis=1, keepdims=True).clip(1e-12)
            alike = from_0_to_1(unit @ unit[own])
        scores = ours.expertise * from_0_to_1(profiles["accuracy"].clip(0, 1))
        scores += (1 - ours.expertise) * alike
        barred = [
            places.get(name) for name in (site, *self.settings.federation.removed)
        ]
        ranked = np.argsort(-scores, kind="stable")
        best = [i for i in ranked if i not in barred][: ours.neighbours]
        first = 1 - ours.expertise if own is None else scores[own]
        return {
            "neighbours": {key: a[best] for key, a in records["models"].items()},
            "scores": {"values": np.append(first, scores[best])},
        }

    def train(self, site: Site) -> Reply:
        """Train the global model on the picked samples, and describe the result."""
        rows = afresh(site)
        if "neighbours" in site.received and len(rows):
            site.ledger.doubt(rows[chances_with_neighbours(site, rows) <= 0.5])
        reply = super().train(site)
        site.stored["own"] = reply.records["weights"]
        model, size = site.model(site.stored["own"]), self.settings.data.size
        right = site.logits(model, rows).argmax(axis=1) == site.ledger.label[rows]
        noise = generator(self.settings.seed, "fedrn").integers(
            256, size=(1, size, size, 3), dtype=np.uint8
        )
        [logits] = learning.training.logits(model, site.encode(noise))
        reply.records["profile"] = {
            "accuracy": np.array(right.sum() / max(len(rows), 1)),
            "output": scipy.special.softmax(logits),
        }
        return reply


def chances_with_neighbours(site: Site, rows: Array) -> Array:
    """Return the chance of being clean, (rows,), averaged over the scored models."""
    labels, scores = site.ledger.label[rows], site.received["scores"]["values"]

    def chances_by(model: learning.models.Classifier) -> Array:
        return chance_of_clean(losses_of(view_of(site, model, rows), labels))

    chances = [chances_by(site.model(site.stored.get("own", site.received["weights"])))]
    clean = chances[0] > 0.5
    for i in range(len(scores) - 1):
        model = site.model(
            {k: a[i, ...] for k, a in site.received["neighbours"].items()}
        )
        model.backbone.requires_grad_(False)
        site.fit(model, rows[clean], labels[clean], epochs=1)
        chances.append(chances_by(model))
    mean: Array = np.average(chances, axis=0, weights=scores + 1e-9)
    return mean


def like_profile(records: Records) -> Arrays:
    """The template of a profile: one accuracy, and probabilities of (classes,)."""
    return {
        "accuracy": np.zeros(()),
        "output": np.zeros_like(records["weights"]["head.bias"]),
    }


def keep_models(records: Records, totals: Totals) -> Records:
    """Average as FedAvg does, and replace each site's model and profile."""
    replies = [reply for reply in totals.replies if reply.summary.samples]
    if not replies:
        return {}
    places = dict(records.get("places", {}))
    for reply in replies:
        places.setdefault(reply.site, np.array(len(places)))
    update = {"places": places}
    for name, sent in (("models", "weights"), ("profiles", "profile")):
        update[name] = {}
        for key, like in replies[0].records[sent].items():
            old = records.get(name, {}).get(key, like[None][:0])
            update[name][key] = stack = np.resize(old, (len(places), *like.shape))
            for reply in replies:
                stack[places[reply.site]] = reply.records[sent][key]
    models = [reply.records["weights"] for reply in replies]
    sizes = np.array([reply.summary.samples for reply in replies])
    return update | {"weights": weighted_mean(records["weights"], models, sizes)}


def from_0_to_1(values: Array) -> Array:
    """Rescale (sites,), so that the lowest is 0 and the highest 1."""
    scaled: Array = (values - values.min()) / max(np.ptp(values), 1e-12)
    return scaled
