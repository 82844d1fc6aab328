"""The one-task methods, in whole runs on the direct grid."""

import pytest

from fedrnc.base.errors import UserError
from fedrnc.review.verdicts import StoredSite
from fedrnc.runs.job import Job
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.values import read_values
from fedrnc.strategies.catalogue import build_method
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.one_task.fedcorr.method import FedCorr
from tests import farm
from tests.grid import (
    STATIC,
    DirectGrid,
    request_in,
    run,
)
from tests.secure import SECURE, assert_close
from tests.strategies.cases import ONE_TASK_CASES, choice_of


def checked_images(folder):
    for colour in ("red", "green", "blue", "grey"):
        farm.add(folder / "checked" / colour, colour)
    return folder / "checked"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"method": "FedDiv", "tasks": 2}, "has no meaning over several"),
        ({"noise.kind": "client", "tasks": 2}, "tasks: client noise is for one task"),
        ({"noise.kind": "client", "split.class-share": 0.5}, "split.alpha with it"),
        ({"method": "feddiv+fedrnc"}, "cannot be combined with a denoiser"),
    ],
)
def test_what_has_no_meaning_is_refused_at_once(tmp_path, values, message):
    with pytest.raises(UserError, match=message):
        Job(values=values, out=tmp_path).check()


@pytest.mark.parametrize(
    "method", ["cores2", "rofl", "jointopt", "dividemix", "mr", "fedbeat"]
)
def test_those_that_only_add_up_go_with_secure_sums(tmp_path, frozen, method):
    values = STATIC | frozen | {"method": method, "train.rounds": 2, "train.lr": 0.002}
    plain, secure = run(tmp_path / "a", values), run(tmp_path / "b", values | SECURE)
    assert secure["work"] == plain["work"]
    assert_close(tmp_path / "a", tmp_path / "b", 1e-3)


def test_fedcorr_visits_each_site_alone_and_then_skips_the_noisy(tmp_path):
    grid = DirectGrid.simulating()
    run(tmp_path, STATIC | {"method": "fedcorr"}, grid)
    rounds = {}
    for message in grid.sent:
        if order := request_in(message):
            key = order.phase, order.round
            rounds.setdefault(key, []).append(message.metadata.dst_node_id)
    assert sorted(rounds["visit-1", i] for i in range(3)) == [
        [n] for n in sorted(grid.nodes)
    ]
    assert len(rounds["clean-sites", 0]) < len(rounds["corrected", 0]) == 3


def test_fedcorr_goes_on_without_a_site_that_fails(tmp_path, monkeypatch):
    visit = FedCorr.visit
    monkeypatch.setattr(
        FedCorr,
        "visit",
        lambda self, site: 1 / (site.name != "site-2") and visit(self, site),
    )
    assert run(tmp_path, STATIC | {"method": "fedcorr"})["left_out"] == {"site-2": 1}


def test_a_site_that_comes_after_the_task_is_named_and_opens_no_other(tmp_path, caplog):
    farm.first_task(tmp_path / "sites")
    values = {"method": "feddiv", "train.rounds": 1}
    first = farm.train(tmp_path, values)
    farm.add(tmp_path / "sites/west/1/grey", "grey")
    again = farm.train(tmp_path, values, resume=True)
    assert again["weights_sha256"] == first["weights_sha256"]
    assert "west joined after the only task began" in caplog.text


@pytest.mark.parametrize("case", ONE_TASK_CASES)
def test_on_own_folders_it_feeds_the_review_and_refuses_a_second_task(tmp_path, case):
    ours = choice_of(case)
    farm.first_task(tmp_path / "sites")
    farm.add(tmp_path / "sites/west/1/blue", "blue", 40)
    farm.add(tmp_path / "sites/west/1/grey", "grey")
    values = ours | {"fedfixer.steps": 1, "fedclean.epochs": 4, "fedcorr.iterations": 1}
    values |= {"fedbeat.transition-rounds": 2}
    if ours["method"] == "mr":
        values["data.clean"] = str(checked_images(tmp_path))
    farm.train(tmp_path, values | {"train.rounds": 8})
    verdicts = StoredSite(tmp_path / "run/sites/north").verdicts()
    worst = {v.file for v in sorted(verdicts, key=lambda v: -v.score)[:4]}
    # Where sites hold other classes, DivideMix takes a whole class for the noise.
    assert worst == {*farm.PLANTED} or ours["method"] == "dividemix"

    farm.add(tmp_path / "sites/north/2/grey", "grey")
    with pytest.raises(UserError, match="has no meaning over several"):
        farm.train(tmp_path, values | {"train.rounds": 8}, resume=True)


@pytest.mark.parametrize(
    ("preset", "rounds"),
    [
        ("feddiv-cifar10", [50, 950]),
        ("feddiv-cifar100", [100, 900]),
        ("fedclean-cifar10", [100, 1, 150, 1, 150]),
        ("fedcorr-cifar10", [*[100, 1] * 5, 500, 1, 450]),
        ("fedcorr-cifar100", [*[50, 1] * 10, 450, 1, 450]),
    ],
)
def test_the_presets_have_the_published_schedules(preset, rounds):
    settings = build_settings(read_values(preset))
    phases = build_method(settings, Architecture.of(settings)).phases()
    assert [phase.rounds for phase in phases] == rounds
