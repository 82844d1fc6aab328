"""Hide each class in turn, and see whether the federation finds it.

    PYTHONPATH=benchmarks python -m real.hidden DATA --out runs/real

A tenth of all labels are drawn at random too. A set with many classes keeps them all.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from fedrnc.maths import Array, Rng
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.settings.values import read_values
from fedrnc.site.store.clusters import Clusters
from real.conditions import SITES, Case, Images
from real.features import images_of
from real.federation import federate
from real.sets import SETS

WRONG, HOSTS = 0.1, 3


def hidden(
    images: Images,
    which: int,
    rng: Rng,
    hosts: int = HOSTS,
    alike: bool = False,
    count: int | None = None,
    sites: int = SITES,
    cameras: bool = False,
    wrong: float = WRONG,
) -> Case | None:
    """File so many of a class's images under others' labels, or under none.

    The hidden class becomes the last one.
    """
    train, last = ~images.test, images.classes - 1
    if last < max(hosts, 2) or (cameras and images.cameras is None):
        return None
    number = np.append(np.delete(np.arange(last + 1), which), which).argsort()
    inputs, truth = images.cameras if cameras else images.inputs, number[images.truth]
    features, classes = inputs[train], truth[train]
    members = rng.permutation(np.flatnonzero(classes == last))
    if count and len(members) < count:
        return None
    site = rng.permutation(len(classes)) % sites
    site[members] = np.arange(len(members)) % sites
    means = np.stack([features[classes == c].mean(axis=0) for c in range(last + 1)])
    nearest = np.square(means[:-1] - means[-1]).sum(axis=1).argsort()
    labels, given = (
        (nearest if alike else rng.permutation(last))[:hosts],
        classes.copy(),
    )
    given[members] = rng.choice(labels, len(members)) if hosts else NO_CLASS
    drawn = (rng.random(len(given)) < wrong) & (given != NO_CLASS)
    given[drawn] = rng.integers(last, size=drawn.sum())
    if not hosts:
        given[rng.random(len(given)) < 0.5] = NO_CLASS
    site = images.camera[train] if cameras else site
    test = images.test & (truth == last)
    case = Case(
        features,
        classes,
        given,
        site,
        inputs[test],
        truth[test],
        images.sketches[train],
    )
    left_out = members[count:] if count is not None else []
    return case.only(np.delete(np.arange(len(given)), left_out))


Hiding = Callable[[Images, int, Rng], Case | None]
HIDINGS: dict[str, Hiding] = {
    "under 3 labels": hidden,
    "20 images under 3 labels": partial(hidden, count=20),
    "under the 3 most alike": partial(hidden, alike=True),
    "5 at each of 10 sites": partial(hidden, count=50, sites=10),
    "2 or 3 at each of 10 sites": partial(hidden, count=25, sites=10),
    "a camera for each site": partial(hidden, cameras=True),
    "40% wrong": partial(hidden, wrong=0.4),
    "unlabelled, as is half the rest": partial(hidden, hosts=0),
    "under 1 label": partial(hidden, hosts=1),
    "nothing hidden": partial(hidden, count=0),
    "nothing hidden, half unlabelled": partial(hidden, count=0, hosts=0),
}


@dataclass(frozen=True)
class Found:
    """The candidates, best first."""

    members: Array  # (candidates, images)
    scattered: Array


class _SearchOverError(Exception):
    """Stops a fit, with its sites."""


def search(case: Case) -> Found:
    """Run a fit's first phases, up to where each site knows its candidates."""

    def listen(phase: str, sites: list, replies: list) -> None:
        if phase == "moments":
            raise _SearchOverError(*sites)

    try:
        federate(case, read_values("photos"), listen)
    except _SearchOverError as over:
        found = [Clusters.among(site.stored) for site in over.args]
    members = np.zeros((len(found[0].scattered), len(case.given)), bool)
    for name, clusters in zip(np.unique(case.site), found, strict=True):
        members[clusters.places, np.flatnonzero(case.site == name)[clusters.rows]] = (
            True
        )
    return Found(members, found[0].scattered)


def discovery(case: Case, last: int, one_label: bool) -> dict[str, float]:
    """A class is found if it is most of one of the first candidates of its kind."""
    found, wanted = search(case), case.truth == last
    hits = (found.members & wanted).sum(axis=1)
    purity = hits / np.maximum(found.members.sum(axis=1), 1)
    first = np.flatnonzero(found.scattered)[:3]
    first = np.arange(len(hits))[:5] if one_label else first
    figures = {"Candidates": len(hits), "Scattered": found.scattered.sum()}
    if wanted.any():
        first = first[purity[first] > 0.5]
        figures |= {"Found": 100 * bool(len(first)), "80% at 90%": 0}
    if wanted.any() and len(first):
        best = first[hits[first].argmax()]
        recall = hits[best] / wanted.sum()
        figures |= {"Recall": 100 * recall, "Purity": 100 * purity[best]}
        figures["80% at 90%"] = 100 * (recall >= 0.8 and purity[best] >= 0.9)
    return figures


def naming(case: Case, last: int) -> dict[str, float]:
    """A person names the class at the first site, on all of its images there."""
    wanted, values = case.truth == last, read_values("photos")
    named = replace(case, decided=wanted & (case.site == 0))
    after, elsewhere = federate(named, values), case.site != 0
    true = federate(replace(case, given=case.truth), values)
    proposed = (after.suggested == last) & elsewhere
    return {
        "Recall": after.accuracy,
        "On true labels": true.accuracy,
        "Within 5": 100 * (after.accuracy >= true.accuracy - 5),
        "Proposed elsewhere": 100 * proposed[wanted & elsewhere].mean(),
        "Rightly": 100 * wanted[proposed].mean() if proposed.any() else np.nan,
    }


def lines(args: argparse.Namespace, name: str) -> list[dict[str, str]]:
    images, table = images_of(name, "photos", args.data, args.out), []
    step = -(-images.classes // args.classes)
    for hiding in args.hidings:
        runs = []
        for which in range(0, images.classes, step):
            rng = np.random.default_rng([args.seed, which])
            if case := HIDINGS[hiding](images, which, rng):
                last, one = images.classes - 1, hiding == "under 1 label"
                runs += [
                    naming(case, last) if args.name else discovery(case, last, one)
                ]
        if runs:
            row = {"Set": f"`{name}`", "Hidden class": hiding, "Tries": str(len(runs))}
            for key in NAMING if args.name else DISCOVERY:
                values = [run[key] for run in runs if np.isfinite(run.get(key, np.nan))]
                row[key] = f"{np.mean(values):.1f}" if values else ""
            if not args.name:
                row["Most"] = str(max(run["Candidates"] for run in runs))
            table.append(row)
    return table


DISCOVERY = "Found", "80% at 90%", "Recall", "Purity", "Scattered", "Candidates"
NAMING = "Recall", "On true labels", "Within 5", "Proposed elsewhere", "Rightly"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--sets", nargs="+", choices=SETS, default=["steel", "groceries"]
    )
    parser.add_argument("--hidings", nargs="+", choices=HIDINGS, default=[*HIDINGS])
    parser.add_argument("--classes", type=int, default=100, help="the most to hide")
    parser.add_argument("--name", action="store_true", help="then name it, and fit")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    table = [row for name in args.sets for row in lines(args, name)]
    print("|", " | ".join(table[0]), "|\n" + "|---" * len(table[0]) + "|")
    for row in table:
        print("|", " | ".join(row.values()), "|")
