"""The ways in which a set's training images are dealt to sites and mislabelled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fedrnc.maths import Array, Rng
from fedrnc.maths.verdicts import NO_CLASS

SITES = 3
BURSTS, SHOTS = 12, 8


@dataclass(frozen=True)
class Images:
    """A set as a model takes it: `inputs` are features or pixels, by the first axis."""

    inputs: Array
    truth: Array
    test: Array  # a mask
    sketches: Array | None = None  # by which a site finds shots of one scene
    said: Array | None = None  # people's labels
    cameras: Array | None = None  # `inputs` again, each through its site's camera
    camera: Array | None = None  # which one that is
    shots: Array | None = None  # (BURSTS, SHOTS, ...): near-copies of `burst_rows`
    shot_sketches: Array | None = None
    twin: Array | None = None  # for each class, the one that looks most like it
    scenes: Array | None = None  # a scene's images go to one site

    @property
    def classes(self) -> int:
        return int(self.truth.max()) + 1


@dataclass(frozen=True)
class Case:
    """One federation's training images, and the images to test it on."""

    inputs: Array
    truth: Array
    given: Array  # NO_CLASS where an image is unlabelled
    site: Array
    test_inputs: Array
    test_truth: Array
    sketches: Array | None = None
    owners: Array | None = None  # the groups that the sites declare, from 1
    decided: Array | None = None  # a mask of those that a person gave their true label

    @property
    def wrong(self) -> Array:
        return (self.given != self.truth) & (self.given != NO_CLASS)

    def only(self, rows: Array) -> "Case":
        names = "inputs", "truth", "given", "site", "sketches", "owners", "decided"
        columns = {name: getattr(self, name) for name in names}
        return replace(
            self, **{n: c[rows] for n, c in columns.items() if c is not None}
        )


def burst_rows(test: Array) -> Array:
    """The training images that have near-copies. They are the same for every seed."""
    return np.random.default_rng(0).choice(np.flatnonzero(~test), BURSTS, False)


def nearest_classes(features: Array, truth: Array) -> Array:
    """For each class, the other one with the nearest mean feature."""
    means = np.stack([features[truth == c].mean(0) for c in range(truth.max() + 1)])
    apart = np.square(means[:, None] - means).sum(axis=2)
    return (apart + np.diag(np.full(len(means), np.inf))).argmin(axis=1)


def clean(images: Images, rng: Rng) -> Case:
    inputs, truth, test = images.inputs, images.truth, images.test
    scenes = _scenes(images)
    site = rng.permutation(scenes.max() + 1)[scenes] % SITES
    given = truth[~test]
    sketches = None if images.sketches is None else images.sketches[~test]
    return Case(inputs[~test], given, given, site, inputs[test], truth[test], sketches)


def _scenes(images: Images) -> Array:
    """Number the training images' scenes from 0."""
    if images.scenes is None:
        return np.arange((~images.test).sum())
    return np.unique(images.scenes[~images.test], return_inverse=True)[1]


def _other(images: Images, labels: Array, rng: Rng) -> Array:
    return (labels + rng.integers(1, images.classes, len(labels))) % images.classes


def _flipped(case: Case, rate: float, to: Array, rng: Rng) -> Case:
    return replace(case, given=np.where(rng.random(len(to)) < rate, to, case.given))


def random(rate: float, images: Images, rng: Rng) -> Case:
    case = clean(images, rng)
    return _flipped(case, rate, _other(images, case.truth, rng), rng)


def lookalikes(images: Images, rng: Rng) -> Case:
    """A fifth of the images get the label of the most similar class."""
    case = clean(images, rng)
    return _flipped(case, 0.2, images.twin[case.truth], rng)


def misfiled(images: Images, rng: Rng) -> Case:
    """The first site files all images of one class as the most similar one."""
    case = clean(images, rng)
    moved = (case.site == 0) & (case.truth == rng.integers(images.classes))
    return replace(case, given=np.where(moved, images.twin[case.truth], case.truth))


def bad_site(share: float, images: Images, rng: Rng) -> Case:
    """A further site has this share of all images, under labels drawn at random."""
    case, scenes = clean(images, rng), _scenes(images)
    bad = rng.random(scenes.max() + 1)[scenes] < share
    given = np.where(bad, rng.integers(images.classes, size=len(bad)), case.truth)
    return replace(case, given=given, site=np.where(bad, SITES, case.site))


def tail(images: Images, rng: Rng) -> Case:
    """The commonest class has 20 times the rarest's images, and a tenth are wrong."""
    case = random(0.1, images, rng)
    counts = np.bincount(case.truth, minlength=images.classes)
    order = np.lexsort((rng.random(len(counts)), -counts))
    wanted = counts.max() * np.geomspace(1, 1 / 20, len(counts))
    kept = [
        rng.permutation(np.flatnonzero(case.truth == c))[: int(np.ceil(count))]
        for c, count in zip(order, wanted, strict=True)
    ]
    return case.only(np.sort(np.concatenate(kept)))


def bursts(images: Images, rng: Rng) -> Case | None:
    """A few images come with near-copies, all under one wrong label."""
    if images.shots is None:
        return None
    case, rows = clean(images, rng), burst_rows(images.test)
    places = np.cumsum(~images.test)[rows] - 1
    given = case.given.copy()
    given[places] = _other(images, given[places], rng)
    each = np.append(np.arange(len(given)), places.repeat(SHOTS))
    inputs = np.concatenate([case.inputs, *images.shots])
    case = replace(case, given=given).only(each)
    if case.sketches is not None:  # the copies' own, which may not show them to be such
        case.sketches[len(given) :] = np.concatenate(images.shot_sketches)
    return replace(case, inputs=inputs)


def cameras(images: Images, rng: Rng) -> Case | None:
    """Each site has a camera of its own, and a tenth of the labels are wrong."""
    if images.cameras is None:
        return None
    case = random(0.1, replace(images, inputs=images.cameras), rng)
    return replace(case, site=images.camera[~images.test])


def people(images: Images, rng: Rng) -> Case | None:
    if images.said is None:
        return None
    return replace(clean(images, rng), given=images.said[~images.test])


CONDITIONS: dict[str, Callable[[Images, Rng], Case | None]] = {
    "clean": clean,
    "10% random": partial(random, 0.1),
    "20% random": partial(random, 0.2),
    "40% random": partial(random, 0.4),
    "look-alikes": lookalikes,
    "misfiled class": misfiled,
    "small bad site": partial(bad_site, 0.1),
    "large bad site": partial(bad_site, 0.8),
    "tail": tail,
    "bursts": bursts,
    "cameras": cameras,
    "people": people,
}
