"""Estimate a fitted run's accuracy as its sites and server do, and find the truth."""

from types import SimpleNamespace

import numpy as np

from fedrnc.maths import Array, Arrays, intervals
from fedrnc.maths.class_sums import one_hot
from fedrnc.settings.values import read_values
from fedrnc.site.client.examining import SiteTest
from fedrnc.site.store.ledger import Ledger
from fedrnc.strategies.checks import build_settings

SETTINGS = build_settings(read_values("photos"))


def scored(run: Arrays, seed: int, *, check: bool) -> dict[str, float]:
    """With `check`, a person gives the true class of each image that is asked for."""
    classes, luck = run["unseen"].shape[1], np.random.default_rng(seed)
    tally, labelled = np.zeros((classes, intervals.COLUMNS)), np.zeros((classes, 2))
    figures = {"images": len(run["given"]), "checked": 0}
    for name in np.unique(run["site"]):
        here = run["site"] == name
        test = _test(run, here, luck.random(here.sum()), check)
        counts = test.counts()
        tally += counts["tally"]
        labelled += counts["held_out"]
        figures["checked"] += counts["checks"].checked
        if name == run["gainer"]:
            gain = test.gain(run["alone"][test.rows])

    truth = _accuracy(run, run["test_predicted"])
    figures |= {"truth": truth.value, "test reach": (truth.high - truth.low) / 2}
    figures["wrong"] = 100 * np.mean(run["given"] != run["truth"])
    if (present := intervals.present(tally, labelled[:, 1])).any():
        figures |= intervals.accuracy(tally[present])._asdict()
        right, images = labelled[labelled[:, 1] > 0].T
        figures["as labelled"] = 100 * np.mean(right / images)
    ours, alone = (
        _accuracy(run, run[key], run["test_like_its_own"]).value
        for key in ("test_predicted", "test_alone")
    )
    figures["true gain"] = ours - alone
    if gain.gain is not None:
        low, high = gain.gain_interval
        figures |= {"gain": gain.gain, "gain low": low, "gain high": high}
    return figures


def _test(run: Arrays, here: Array, luck: Array, check: bool) -> SiteTest:
    ledger, unseen = Ledger(), run["unseen"][here]
    ledger.append(0, run["given"][here])
    site = SimpleNamespace(
        ledger=ledger,
        classes=unseen.shape[1],
        settings=SETTINGS,
        groups=run["groups"][here].take,
    )
    rows = np.flatnonzero(~np.isnan(unseen[:, 0]))
    test = SiteTest(site, rows, unseen[rows], luck[rows])
    if check:
        test.ask()
        asked = np.flatnonzero(ledger.asked)
        ledger.decide(asked, run["truth"][here][asked])
        test = SiteTest(site, rows, unseen[rows], luck[rows])
    return test


def _accuracy(
    run: Arrays, predicted: Array, rows: Array | slice = slice(None)
) -> intervals.Estimate:
    truth, classes = run["test_truth"][rows], run["unseen"].shape[1]
    tally = intervals.tally(
        one_hot(truth, classes),
        one_hot(predicted[rows], classes),
        run["test_groups"][rows],
    )
    return intervals.accuracy(tally[np.unique(truth)])
