"""Train a new adapter by federated averaging, on the mended labels of four folds."""

import math

import numpy as np

from fedrnc import learning
from fedrnc.base.seeding import generator
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.head import ADAPTER, weights_sha256
from fedrnc.protocol.events import notify
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.protocol.progress import counted
from fedrnc.settings.architecture import Architecture
from fedrnc.strategies.fedrnc.adapted import lesson
from fedrnc.strategies.fedrnc.adapted.options import AdaptedOptions
from fedrnc.strategies.fedrnc.sums import sums
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import SAMPLES, Sum, Totals

LEAST_SHOWN = 32  # images in a round, if the site has so many
SHARPNESS = 3  # the power of a soft label, so that one in doubt teaches little
WARM_UP = 0.1  # of the rounds
DURATIONS = np.geomspace(5, 5 * 2**16, 49)  # in seconds; a site tells only the nearest
ESTIMATES = {"duration": sums.small(sites=str(len(DURATIONS)), images="")}
CHANGES = {"adapter": Sum(lambda records: _like(records["tuning"]), weight=SAMPLES)}


def _like(weights: Arrays) -> Arrays:
    return weights | {"weight": np.zeros((), "f4")}


def decide(
    records: Records,
    totals: Totals,
    architecture: Architecture,
    options: AdaptedOptions,
    seed: int,
) -> Records:
    """Keep the last adapter, or else drop it and begin one from the base."""
    if len(records["fit"]["classes"]) < 2:  # there is nothing to tell apart
        return {"lesson": {}, "tuning": {}}
    if not (reason := lesson.reason_to_adapt(records.get("lesson", {}), totals)):
        notify("the last adapter still serves, so only its head is fitted anew")
        return {"tuning": {}, "first-head": {}}
    notify(f"adapting the backbone from its base, since {reason}")
    blank = learning.backbones.adapter.unchanged(
        architecture, options.rank, generator(seed, "adapter")
    )
    mark = bytes.fromhex(weights_sha256(records["classifier"]))
    return {
        "lesson": {"mark": np.frombuffer(mark, np.int64, 1).copy()},
        "tuning": blank | records["first-head"],
        "first-head": {},
    }


def send_estimate(site: Site, options: AdaptedOptions) -> Reply:
    """Begin a lesson, and tell how long the site will compute for it."""
    fit, sites = site.stored["fit"], np.zeros(len(DURATIONS))
    rows, taught = fit["rows"], fit["folds"] != lesson.HELD_OUT
    lesson.begin(site, site.received["lesson"]["mark"], rows, taught)
    if len(rows):
        some, weights = (
            np.resize(rows, learning.adapting.BATCH),
            site.received["tuning"],
        )
        step, feature = tuner_of(site, weights).seconds(weights, some, site.rng)
        shown = options.rounds * _shown(int(taught.sum()), options)
        seconds = shown * step + len(site.ledger.given) * feature
        sites[np.abs(np.log(DURATIONS / seconds)).argmin()] = 1
    images = np.array(len(site.stored["lesson"]["keys"]), "f8")
    return Reply({"duration": {"sites": sites, "images": images}})


def announce(records: Records, totals: Totals) -> Records:
    """Say how long the lesson will take, and note how many images have a say in it."""
    told = totals.sums["duration"]
    slowest = DURATIONS[told["sites"] > 0.5].max(initial=DURATIONS[0])
    notify(
        f"adapting will take the slowest site about {_spoken(slowest)}, and all sites "
        f"together {_spoken(float(DURATIONS @ told['sites']))}"
    )
    return {
        "progress": {"images": told["images"], "rounds": np.array(0)},
        "velocity": {},
    }


def _spoken(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    return (
        f"{seconds / 60:.0f} minutes"
        if seconds < 7200
        else f"{seconds / 3600:.1f} hours"
    )


def send_changes(site: Site, options: AdaptedOptions) -> Reply:
    """Train on the next part of the site's samples, and send what that has changed."""
    fit, before = site.stored["fit"], site.received["tuning"]
    places = np.flatnonzero(fit["folds"] != lesson.HELD_OUT)
    soft = site.stored["targets"][str(lesson.HELD_OUT)][:] ** SHARPNESS
    parts = batches_of(places, site.round, options, site.settings.seed, site.name)
    after, loss = before, None
    if parts:
        batches = ((fit["rows"][part], soft[part]) for part in parts)
        after, loss = tuner_of(site, before).train(
            before,
            counted(batches, len(parts), "adapting the backbone"),
            np.log1p(soft[places].sum(axis=0)),  # so that a site's classes set no prior
            learning_rate(site.round, options),
            site.rng,
        )
    changes = {key: fit["weight"] * (after[key] - before[key]) for key in before}
    summary = Summary(samples=len(places), loss=site.worked(sum(map(len, parts)), loss))
    return Reply({"adapter": changes | {"weight": fit["weight"]}}, summary)


def _shown(samples: int, options: AdaptedOptions) -> int:
    """Count the images of a round. A change by a few alone would say much of each."""
    share = math.ceil(samples * options.epochs / options.rounds)
    return max(share, min(samples, LEAST_SHOWN))


def learning_rate(number: int, options: AdaptedOptions) -> float:
    """A round's rate, which rises and then falls in straight lines."""
    progress = (number + 0.5) / options.rounds
    return options.lr * min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))


def batches_of(
    places: Array, number: int, options: AdaptedOptions, seed: int, site: str | int
) -> list[Array]:
    """Cut a round's stretch from the epochs, each of which has an order of its own."""
    if not (count := _shown(len(places), options)):
        return []
    first, start = divmod(number * count, len(places))
    epochs = range(first, first + math.ceil((start + count) / len(places)))
    orders = (
        generator(seed, site, "epoch", epoch).permutation(places) for epoch in epochs
    )
    stretch = np.concatenate([*orders])[start : start + count]
    return np.array_split(stretch, math.ceil(count / learning.adapting.BATCH))


def stepped(
    weights: Arrays, velocity: Arrays, mean: Arrays, momentum: float
) -> tuple[Arrays, Arrays]:
    """Return new weights and their velocity, after the sites' `mean` change."""
    velocity = {
        k: (momentum * velocity.get(k, 0) + mean[k]).astype("f4") for k in weights
    }
    return {key: weights[key] + velocity[key] for key in weights}, velocity


def average(records: Records, totals: Totals, options: AdaptedOptions) -> Records:
    """Follow the mean change. After the last round, the adapter is the lesson's."""
    changes, progress = totals.sums["adapter"], records["progress"]
    mean = {key: a / max(float(changes["weight"]), 1e-9) for key, a in changes.items()}
    tuned, velocity = stepped(
        records["tuning"], records.get("velocity", {}), mean, options.momentum
    )
    if (rounds := progress["rounds"] + 1) < options.rounds:
        progress = progress | {"rounds": np.array(rounds)}
        return {"tuning": tuned, "velocity": velocity, "progress": progress}
    adapter = {key: value for key, value in tuned.items() if key.startswith(ADAPTER)}
    learned = records["lesson"] | adapter | {"images": progress["images"]}
    return {"lesson": learned, "tuning": {}, "velocity": {}, "progress": {}}


def tuner_of(site: Site, weights: Arrays) -> "learning.adapting.Tuner":
    """Load the adapter among these weights, for the site's images."""
    return learning.adapting.Tuner.of(
        site.architecture, weights, site.outputs, site.device
    )
