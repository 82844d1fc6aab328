"""A site's half of each exchange. Between them it keeps its record `search`.

The records `known` and `centres` hold the classes' and the clusters' means.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrnc.maths import Array, Arrays
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.site.store.clusters import CLUSTERS, Clusters
from fedrnc.strategies.fedrnc.sums import samples
from fedrnc.strategies.fedrnc.sums.blur import EACH_IMAGE, EACH_SET, KINDS, Blur
from fedrnc.strategies.fedrnc.sums.discovery.centres import (
    UNRELATED,
    Centres,
    Means,
)
from fedrnc.strategies.fedrnc.sums.discovery.view import View, shrinking
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.shared.class_means import least_samples

SLOTS, SEEDS = 192, 48  # in all the federation, but each site has two seeds at least
TEMPERATURE = 0.06  # the cosine that a factor of e in the odds is worth
GROWTH = 20  # images that a cluster is counted to have yet to find
RIGHT = 0.8  # the share of a known class's images that is taken to have its label


def send_classes(site: Site) -> Reply:
    """Send each class's sum, and how many of its images a person has moved there.

    The sums and their noise are those of the fit's first exchange, over all folds. An
    image whose class has too few here to be sent is searched as if it had no label.
    """
    site.stored["named"] = {}
    samples.restore_labels(site)
    ledger, fitted = site.ledger, samples.rows_to_fit(site)
    rows = np.flatnonzero((ledger.trusted | ledger.unlabelled) & ~ledger.held_out)
    labels = np.where(np.isin(rows, fitted), ledger.label[rows], NO_CLASS)
    site.stored["search"] = {"rows": rows, "labels": labels}
    features, marks = site.inputs(fitted), one_hot(ledger.label[fitted], site.classes)
    sums, noise = marks.T @ features, np.zeros(site.classes)
    if blur := samples.blur_of(site, fitted):
        sums += blur.given().sum(axis=0)[:, :-1]
        noise = blur.present * blur.power(KINDS["given"])
    images = len(rows) * (len(rows) >= least_samples(site))
    counts = {
        "named": site.relabelled(fitted) @ marks,
        "noise": noise,
        "squares": np.square(features, dtype="f8").sum(),
        "images": images,
        "sites": bool(images),
    }
    records = {
        "labelled": {"sums": np.column_stack([sums, marks.sum(axis=0)])[None]},
        "naming": {key: np.asarray(count, "f8") for key, count in counts.items()},
    }
    return Reply(records, Summary(samples=images))


def send_seeds(site: Site) -> Reply:
    """Send the sums of a few small sets of like images that no class describes.

    A seed's slot follows from its direction, so that like ones tend to meet.
    """
    own, usual = site.stored["search"], site.received["usual"]
    known, labels = Means(**site.received["known"]), own["labels"]
    features, given = site.inputs(own["rows"]) - usual["centre"], labels != NO_CLASS
    means = known.sums / np.maximum(known.sizes, 1)[:, None]
    shift = (features[given] - means[labels[given]]).sum(axis=0) / (given.sum() + 10)
    own["centre"] = (usual["centre"] + shift).astype("f4")
    own["directions"] = shrinking(features - shift)

    search = _Search(site)
    cosines = search.view.cosines(known, labels)
    cosines[:, known.sizes < 0.5] = -1
    count = np.clip(SEEDS // max(round(float(usual["sites"])), 1), 2, SEEDS // 2)
    marks, free = one_hot(labels, site.classes), np.flatnonzero(~search.decided)
    compass = np.random.default_rng(0).standard_normal((SLOTS, len(shift)), "f4")
    places = np.full(len(labels), -1)
    for seed in search.view.seeds(free, cosines.max(axis=1), marks, count):
        bearings = compass @ search.view.points[seed].sum(axis=0)
        bearings[places[places >= 0]] = -np.inf
        places[seed] = bearings.argmax()
    right = np.count_nonzero(cosines.argmax(axis=1) == labels)
    return search.reply(places, SLOTS, {"right": np.array(right, "f8")})


def send_clusters(site: Site) -> Reply:
    """Give each image to a cluster or to the known classes, and send the clusters."""
    search = _Search(site)
    places, gains, leads = search.assigned()
    names = site.received["centres"]["names"]
    members = one_hot(search.shareable(places), len(names)).T
    sums = {
        "gains": members @ gains,
        "leads": members @ leads,
        "named": members @ (gains * search.founding(names).any(axis=1)),
    }
    return search.reply(
        places, len(names), {k: a.astype("f8") for k, a in sums.items()}
    )


def adopt(site: Site) -> None:
    """Keep the candidates' members for the review, and take up the clusters' names.

    The fit then doubts such a name as it does any label.
    """
    site.stored[CLUSTERS] = vars(Clusters())
    if found := site.received.get("found"):
        search, rows = _Search(site), site.stored["search"]["rows"]
        places, gains, _ = search.assigned()
        order = np.argsort(-gains, kind="stable")
        order = order[(places[order] >= 0) & ~search.decided[order]]
        rows, places = rows[order], places[order]
        ranks, names = found["ranks"][places], found["names"][places]
        ours = np.isin(np.arange(len(found["ranks"])), search.last_places)
        best = np.argsort(found["ranks"])[np.count_nonzero(found["ranks"] < 0) :]
        # Rounded up, since under `federation.max-share` a large site counts for less.
        others = np.ceil(np.maximum(found["sites"] - ours, 0)).astype(int)
        site.stored[CLUSTERS] = vars(
            Clusters(
                rows[ranks >= 0],
                ranks[ranks >= 0],
                found["scattered"][best],
                others[best],
            )
        )
        taken = (names != NO_CLASS) & (names != site.ledger.given[rows])
        site.stored["named"] = {"rows": rows[taken], "names": names[taken]}


@dataclass(frozen=True)
class _Search:
    """A site's part in one exchange. Its arrays are (samples,) of `search`'s rows."""

    site: Site

    @property
    def own(self) -> Arrays:
        return self.site.stored["search"]

    @cached_property
    def view(self) -> View:
        site, own = self.site, self.own
        groups = np.unique(site.groups(own["rows"]), return_inverse=True)[1]
        return View(site.inputs(own["rows"]) - own["centre"], groups, own["directions"])

    @property
    def decided(self) -> Array:
        mask: Array = self.site.ledger.decided[self.own["rows"]]
        return mask

    def founding(self, names: Array) -> Array:
        """(samples, clusters): whether an image's label is the cluster's name."""
        mask: Array = (self.own["labels"][:, None] == names) & (names != NO_CLASS)
        return mask

    @cached_property
    def last_places(self) -> Array:
        """The cluster whose sum has each image, or -1."""
        received = self.site.received
        places = np.append(received["usual"]["moves"], -1)[self.own["places"]]
        founding = self.founding(received["centres"]["names"])
        return np.where(founding.any(axis=1), founding.argmax(axis=1), places)

    def assigned(self) -> tuple[Array, Array, Array]:
        """Each image's likeliest cluster or -1, and how much more like that it is.

        The gain is over the nearest class, and the lead over its label's.
        """
        received, labels, last = (
            self.site.received,
            self.own["labels"],
            self.last_places,
        )
        centres, usual = Centres(**received["centres"]), received["usual"]
        known = Means(**received["known"]).without(centres)
        inside = np.where(last >= 0, -1, labels)
        classes = self.view.cosines(known, inside)
        classes[:, known.sizes < 0.5] = classes[:, centres.names[centres.named]] = -1
        clusters = self.view.cosines(centres, last)

        marks, count = one_hot(labels, self.site.classes), self.site.classes
        given = (labels != NO_CLASS)[:, None]
        theirs = np.log(RIGHT * marks + (1 - RIGHT) / count)
        alike = marks @ centres.filed.T - one_hot(last, len(centres.sizes))
        ours = np.log(
            (alike.clip(min=0) + 0.6 / count) / (centres.filed.sum(axis=1) + 0.6)
        )
        sizes = np.log(np.minimum((centres.sizes + GROWTH) / usual["size"], 1))
        odds = clusters + TEMPERATURE * (given * ours + sizes)
        best = (classes + TEMPERATURE * given * theirs).max(axis=1)
        founding = self.founding(centres.names)
        places = np.where(founding, np.inf, odds).argmax(axis=1)
        each = np.arange(len(places))
        gains = clusters[each, places] - classes.max(axis=1)
        leads = np.where(
            given[:, 0], clusters[each, places] - classes[each, labels], gains
        )
        members = founding.any(axis=1) | (odds.max(axis=1) > best) & ~self.decided
        return np.where(members, places, -1), gains, leads

    def shareable(self, places: Array) -> Array:
        """The places, less the clusters that have too few images here to be sent."""
        sizes = np.bincount(places + 1)[places + 1]
        return np.where(sizes >= least_samples(self.site), places, -1)

    def reply(self, places: Array, count: int, more: Arrays) -> Reply:
        """Send the sums of so many clusters, each under noise of its own."""
        site, own, features = self.site, self.own, self.view.features
        own["places"] = places = self.shareable(places)
        members = one_hot(places, count).T
        sums, sizes = members @ features, members.sum(axis=1, dtype="f8")
        chance = UNRELATED * sizes * np.vdot(features, features) / max(len(places), 1)
        if site.settings.privacy.blur:
            inputs, labels = site.inputs(own["rows"]), own["labels"] + 1
            blur = Blur.of(site.secret + b" clusters", inputs, labels, site.classes + 1)
            for place in np.flatnonzero(sizes):
                sums[place] += blur.on_set(inputs[places == place])
            chance += sizes * blur.power(EACH_IMAGE) + (sizes > 0) * blur.power(
                EACH_SET
            )
        counts = {
            "labels": (members @ one_hot(own["labels"], site.classes)).astype("f8"),
            "chance": chance,
            "sizes": sizes,
            "sites": (sizes > 0).astype("f8"),
        }
        records = {"clusters": {"sums": sums}, "members": counts | more}
        images = len(places) * (len(places) >= least_samples(site))
        return Reply(records, Summary(samples=images))
