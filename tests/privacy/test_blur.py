"""The attacks that exact sums allow, and that blur must stop."""

import numpy as np
import pytest
from real import attacks
from real.conditions import Case

from fedrnc.base.errors import UserError
from fedrnc.maths.exemplars import normalize
from fedrnc.protocol import wire
from fedrnc.settings.values import read_values
from fedrnc.strategies.fedrnc.sums.at_site import send_moments, send_targets
from tests import farm
from tests.clouds import clouds, fit, sums_site
from tests.grid import request_in
from tests.privacy.sites import deployed, train

WIDTH, CLASSES = 400, 4


def case_of(size):
    """Features whose spread falls off as a backbone's does, and differs by image."""
    rng, truth = np.random.default_rng(0), np.arange(2 * size) % CLASSES
    spread = np.arange(1, WIDTH + 1) ** -0.6
    turn = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    centres = 0.6 * rng.normal(size=(CLASSES, WIDTH))
    own = rng.normal(size=(2 * size, WIDTH)) * rng.lognormal(0, 0.2, (2 * size, 1))
    features = (centres[truth] + own) * spread @ turn
    features = 10 * normalize(features + 0.1).astype("f4")
    (train, test), labels = np.split(features, 2), truth[:size]
    return Case(train, labels, labels, np.arange(size) % 3, test, truth[size:])


@pytest.fixture(scope="module", params=[False, True], ids=["exact", "blurred"])
def attacked(request):
    case, values = case_of(300), read_values("photos") | {"privacy.blur": request.param}
    return request.param, case, values, *attacks.Transcript.of(case, values)


def test_the_faintest_directions_tell_members_only_from_exact_sums(attacked):
    blurred, case, _, heard, outcome = attacked
    auc = attacks.membership(case, heard, outcome)
    worst = max(auc["site"], auc["server"])
    assert worst <= 0.8 if blurred else worst > 0.99
    assert auc["model"] < 0.57  # chance, and three standard errors
    assert not blurred or auc["model's loss"] <= auc["plain loss"] + 0.03
    assert outcome.accuracy > 95


@pytest.mark.parametrize("label", [0, 1], ids=["right", "wrong"])
def test_two_fits_give_away_an_added_image_only_from_exact_sums(attacked, label):
    blurred, case, values, heard, _ = attacked
    found = attacks.cosines(case, heard, values, row=0, label=label)
    worst = max(found["site"], found["server"])
    # Under a wrong label it is in more sums, which the server can compare.
    assert worst <= (0.55 if label else 0.4) if blurred else worst > 0.9


def sums_sent(folder, values, grid):
    del grid.sent[:], grid.received[:]
    train(folder, values, grid)
    pairs = zip(map(request_in, grid.sent), grid.received, strict=True)
    first = next(reply for request, reply in pairs if request and request.step == 1)
    return wire.read_records(first.content)["labelled"]["sums"].sum(axis=0)


@pytest.fixture
def sums(frozen):
    quick = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 2, "data.hold-out": 0}
    return frozen | quick | {"privacy.secure-sum": False}


def test_a_deployed_sites_noise_follows_its_secret_and_its_data(tmp_path, sums):
    """So the server can neither know it from the seed, nor average it over runs."""
    grid = deployed(tmp_path, f"backbones = ['{sums['model.name']}']")
    first = sums_sent(tmp_path / "a", sums, grid)
    assert (sums_sent(tmp_path / "b", sums | {"seed": 1}, grid) == first).all()
    (tmp_path / "state/north/secret.key").unlink()
    anew = sums_sent(tmp_path / "c", sums, grid)
    assert (anew[:, -1] == first[:, -1]).all() and not np.allclose(anew, first)
    farm.add(tmp_path / "sites/north/1/red", "red", 1, start=500)
    changed = sums_sent(tmp_path / "d", sums, grid)
    untouched = (changed[:, -1] == anew[:, -1]) & (anew[:, -1] > 0)
    assert untouched.any() and not np.allclose(changed[untouched], anew[untouched])


def test_a_site_sends_exact_sums_only_if_its_policy_says_so(tmp_path, sums):
    grid = deployed(tmp_path, f"backbones = ['{sums['model.name']}']")
    with pytest.raises(UserError, match=r"its policy requires privacy\.blur=true"):
        train(tmp_path / "run", sums | {"privacy.blur": False}, grid)


def test_a_new_class_elsewhere_leaves_each_sum_its_own_noise():
    """Or one draw would lie on two sums, and their difference would be exact."""
    labels = np.arange(60) % 3
    few, more = (
        send_moments(sums_site(clouds(labels), labels, classes)).records["labelled"]
        for classes in (3, 4)
    )
    assert more["sums"][:, :3] == pytest.approx(few["sums"], abs=1e-3)


def test_runs_with_and_without_mending_cannot_be_subtracted():
    """On clean labels, their exact sums under the soft labels are all but equal."""
    labels, sent = np.arange(300) % 3, []
    for mend in (True, False):
        values = {"fedrnc-sums.mend": mend}
        fit([site := sums_site(clouds(labels, spread=0.5), labels, 3, values)])
        sent.append(send_targets(site).records["labelled"]["sums"][0, :, :-1])
    distance = np.linalg.norm(site.stored["blur"]["spread"])
    assert np.linalg.norm(sent[0] - sent[1], axis=1).min() > 2.5 * distance
