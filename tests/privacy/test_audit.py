"""A canary audit in one run (Steinke, Nasr and Jagielski, 2023).

Each canary image is at a site or not, by the toss of a coin. The auditor knows every
image, and all totals that the server saw, and guesses each toss. Under ε, a guess is
right with a chance of at most e^ε / (1 + e^ε).
"""

import numpy as np
import pytest
import scipy
from PIL import Image

from fedrnc.learning.backbones.feature_cache import inputs_for
from fedrnc.runs import budget
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.settings.architecture import FEATURE_LENGTH
from fedrnc.site.client import filters
from fedrnc.strategies.fedrnc.sums import private_fit
from fedrnc.strategies.fedrnc.sums.noisy_descent import Descent, census
from tests import farm
from tests.pictures import put

CANARIES, EPSILON = 120, 1
MOST_RIGHT = scipy.stats.binom.isf(1e-4, CANARIES, scipy.special.expit(EPSILON))


def flat(record):
    return np.concatenate([np.ravel(record[key]) for key in sorted(record)])


def right_guesses(folder, values, monkeypatch):
    rng, seen = np.random.default_rng(0), []
    images = rng.integers(0, 256, (3, CANARIES, 16, 16, 3), np.uint8)
    present = rng.random(CANARIES) < 0.5
    for i in range(CANARIES):  # every class is at both sites, with or without a canary
        files = ["north/{}/a.png", "south/{}/a.png", "north/{}/canary.png"]
        for file, image in zip(files[: 2 + present[i]], images[:, i], strict=False):
            put(folder / "sites" / file.format(f"c{i:03}"), Image.fromarray(image))

    def recording(update):
        def record(records, totals):
            [total] = totals.sums.values()
            seen.append((records.get("descent"), flat(total)))
            return update(records, totals)

        return record

    for name in ("_begin", "_descend"):
        monkeypatch.setattr(private_fit, name, recording(getattr(private_fit, name)))
    monkeypatch.setattr(budget, "HOPELESS", 0)  # as a hostile server would
    private = {"method": "fedrnc-sums", "privacy.epsilon": EPSILON}
    farm.train(folder, values | private | {"fedrnc-sums.exchanges": 4})

    architecture, labels = (
        Checkpoint.load(folder / "run").state.architecture,
        np.arange(CANARIES),
    )
    units = [inputs_for(architecture, part, "cpu") / FEATURE_LENGTH for part in images]

    def part(descent, units, labels):
        if descent is None:
            return flat(census(units, labels, CANARIES))
        sure = np.zeros(len(labels), bool)
        return flat(Descent(**descent).gradient(units, labels, sure)[0])

    unexplained = [
        total - part(sent, units[0], labels) - part(sent, units[1], labels)
        for sent, total in seen
    ]
    canaries = [
        np.concatenate([part(sent, units[2][[i]], labels[[i]]) for sent, _ in seen])
        for i in labels
    ]
    shares = np.linalg.lstsq(np.transpose(canaries), np.concatenate(unexplained))[0]
    return ((shares > 0.5) == present).sum()


@pytest.mark.parametrize("secure", [False, True])
def test_the_server_guesses_no_better_than_epsilon_allows(
    tmp_path, frozen, monkeypatch, secure
):
    values = frozen | {"privacy.secure-sum": secure}
    assert right_guesses(tmp_path, values, monkeypatch) <= MOST_RIGHT


@pytest.mark.parametrize("secure", [False, True])
def test_the_audit_fails_without_the_noise(tmp_path, frozen, monkeypatch, secure):
    monkeypatch.setattr(filters, "secret_noise", np.zeros)
    values = frozen | {"privacy.secure-sum": secure}
    assert right_guesses(tmp_path, values, monkeypatch) == CANARIES > MOST_RIGHT
