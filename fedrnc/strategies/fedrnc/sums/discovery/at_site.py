"""A site's half of each exchange. Between them it keeps its record `search`.

The records `known` and `centres` hold the classes' and the clusters' means.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrnc.maths import Array, Arrays
from fedrnc.maths.blocks import Lazy, blocks, stacked, summed, sums_by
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
from fedrnc.strategies.fedrnc.sums.discovery.view import (
    View,
    shrinking,
    squared_lengths,
)
from fedrnc.strategies.fedrnc.sums.inputs import features_of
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
    features, marks = features_of(site, fitted), ledger.label[fitted]
    sums = sums_by(marks, site.classes, features).astype("f4")
    sizes, noise = np.bincount(marks, minlength=site.classes), np.zeros(site.classes)

    def squares(part: slice) -> Array:
        some = features[part]
        return np.asarray(np.einsum("ij,ij->i", some, some).sum(dtype="f8"))

    if blur := samples.blur_of(site, fitted):
        sums += blur.given().sum(axis=0)[:, :-1]
        noise = blur.present * blur.power(KINDS["given"])
    images = len(rows) * (len(rows) >= least_samples(site))
    counts = {
        "named": np.bincount(marks, site.relabelled(fitted), site.classes),
        "noise": noise,
        "squares": summed(squares, blocks(len(fitted))),
        "images": images,
        "sites": bool(images),
    }
    records = {
        "labelled": {"sums": np.column_stack([sums, sizes.astype("f4")])[None]},
        "naming": {key: np.asarray(count, "f8") for key, count in counts.items()},
    }
    return Reply(records, Summary(samples=images))


def send_seeds(site: Site) -> Reply:
    """Send the sums of a few small sets of like images that no class describes.

    A seed's slot follows from its direction, so that like ones tend to meet.
    """
    own, usual = site.stored["search"], site.received["usual"]
    known, labels = Means(**site.received["known"]), own["labels"]
    given = labels[labels != NO_CLASS]
    means = known.sums / np.maximum(known.sizes, 1)[:, None]
    ours = sums_by(labels, site.classes, features_of(site, own["rows"])).sum(axis=0)
    theirs = np.bincount(given, minlength=len(means)) @ (means + usual["centre"])
    shift = (ours - theirs) / (len(given) + 10)
    own["centre"] = (usual["centre"] + shift).astype("f4")
    search = _Search(site)
    own["directions"] = shrinking(search.centred)

    cosines = search.view.cosines(known, labels)
    cosines[:, known.sizes < 0.5] = -1
    count = np.clip(SEEDS // max(round(float(usual["sites"])), 1), 2, SEEDS // 2)
    marks = Lazy(lambda some: one_hot(labels[some], site.classes), len(labels))
    free = np.flatnonzero(~search.decided)
    compass = np.random.default_rng(0).standard_normal((SLOTS, len(shift)), "f4")
    places = np.full(len(labels), -1)
    for seed in search.view.seeds(free, cosines.max(axis=1), marks, count):
        bearings = compass @ search.view.points(seed).sum(axis=0)
        bearings[places[places >= 0]] = -np.inf
        places[seed] = bearings.argmax()
    right = np.count_nonzero(cosines.argmax(axis=1) == labels)
    return search.reply(places, SLOTS, {"right": np.array(right, "f8")})


def send_clusters(site: Site) -> Reply:
    """Give each image to a cluster or to the known classes, and send the clusters."""
    search = _Search(site)
    places, gains, leads = search.assigned()
    names = site.received["centres"]["names"]
    members = search.shareable(places) + 1
    values = {"gains": gains, "leads": leads, "named": gains * (search.founded >= 0)}
    sums = {k: np.bincount(members, a, len(names) + 1)[1:] for k, a in values.items()}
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
        own = self.own
        groups = np.unique(self.site.groups(own["rows"]), return_inverse=True)[1]
        if "squares" not in own:
            own["squares"] = squared_lengths(self.centred, own["directions"])
        return View(self.centred, groups, own["directions"], own["squares"])

    @property
    def centred(self) -> Lazy:
        features, centre = features_of(self.site, self.own["rows"]), self.own["centre"]
        return Lazy(lambda part: features[part] - centre, len(features))

    @property
    def blur(self) -> Blur:
        """The noise on its clusters, which is drawn up once for the whole search."""
        site, own = self.site, self.own
        if "key" not in own:
            secret, features = (
                site.secret + b" clusters",
                features_of(site, own["rows"]),
            )
            own.update(
                vars(Blur.of(secret, features, own["labels"] + 1, site.classes + 1))
            )
        return Blur(own["key"], own["spread"], own["present"])

    @property
    def decided(self) -> Array:
        mask: Array = self.site.ledger.decided[self.own["rows"]]
        return mask

    @cached_property
    def founded(self) -> Array:
        """The first cluster whose name is an image's label, or -1."""
        names = self.site.received["centres"]["names"]
        named = np.flatnonzero(names != NO_CLASS)[::-1]
        places = np.full(self.site.classes + 1, -1)  # the last is for NO_CLASS
        places[names[named]] = named
        found: Array = places[self.own["labels"]]
        return found

    @cached_property
    def last_places(self) -> Array:
        """The cluster whose sum has each image, or -1."""
        received = self.site.received
        places = np.append(received["usual"]["moves"], -1)[self.own["places"]]
        return np.where(self.founded >= 0, self.founded, places)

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

        count, decided, filed = self.site.classes, self.decided, centres.filed
        sizes = np.log(np.minimum((centres.sizes + GROWTH) / usual["size"], 1))
        # What a label adds to the odds. The last row is for NO_CLASS.
        theirs = TEMPERATURE * np.log(RIGHT * np.eye(count) + (1 - RIGHT) / count)
        ours, without = (  # the second, for the cluster that has the image itself
            TEMPERATURE
            * np.log((alike.clip(min=0) + 0.6 / count) / (filed.sum(axis=1) + 0.6))
            for alike in (filed.T, filed.T - 1)
        )
        theirs, ours, without = (
            (np.pad(table, [(0, 1), (0, 0)]) + TEMPERATURE * more).astype("f4")
            for table, more in ((theirs, 0), (ours, sizes), (without, sizes))
        )

        def of(part: slice) -> Array:
            given, founded, near = labels[part], self.founded[part], classes[part]
            each, odds = np.arange(len(given)), ours[given]
            inside = np.flatnonzero(last[part] >= 0)
            odds[inside, last[part][inside]] = without[
                given[inside], last[part][inside]
            ]
            odds += clusters[part]
            places = np.where(founded >= 0, founded, odds.argmax(axis=1))
            like, best = (
                clusters[part][each, places],
                (near + theirs[given]).max(axis=1),
            )
            gains = like - near.max(axis=1)
            leads = np.where(given != NO_CLASS, like - near[each, given], gains)
            members = (founded >= 0) | (odds[each, places] > best) & ~decided[part]
            return np.column_stack([np.where(members, places, -1), gains, leads])

        places, gains, leads = stacked(of, blocks(len(labels), count)).T
        return places.astype(int), gains, leads

    def shareable(self, places: Array) -> Array:
        """The places, less the clusters that have too few images here to be sent."""
        sizes = np.bincount(places + 1)[places + 1]
        return np.where(sizes >= least_samples(self.site), places, -1)

    def reply(self, places: Array, count: int, more: Arrays) -> Reply:
        """Send the sums of so many clusters, each under noise of its own."""
        site, own, classes = self.site, self.own, self.site.classes
        own["places"] = places = self.shareable(places)
        sums = sums_by(places, count, self.centred).astype("f4")
        sizes = np.bincount(places + 1, minlength=count + 1)[1:].astype("f8")
        squares = self.view.squares[:, 0].sum(dtype="f8")
        chance = UNRELATED * sizes * squares / max(len(places), 1)
        labels = np.zeros((count + 1, classes + 1))  # the last of each is for -1
        np.add.at(labels, (places, own["labels"]), 1)
        if site.settings.privacy.blur:
            blur = self.blur
            for place in np.flatnonzero(sizes):
                members = features_of(site, own["rows"][places == place])
                sums[place] += blur.on_set(members)
            chance += sizes * blur.power(EACH_IMAGE) + (sizes > 0) * blur.power(
                EACH_SET
            )
        counts = {
            "labels": labels[:-1, :-1].copy(),
            "chance": chance,
            "sizes": sizes,
            "sites": (sizes > 0).astype("f8"),
        }
        records = {"clusters": {"sums": sums}, "members": counts | more}
        images = len(places) * (len(places) >= least_samples(site))
        return Reply(records, Summary(samples=images))
